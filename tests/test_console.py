"""The web console in headless Chromium, whose microphone plays a file."""

import shutil
import subprocess
from contextlib import contextmanager

import pytest
import soundfile
from playwright.sync_api import expect, sync_playwright

from support import CLIPS, COMMAND, at_rate, s16

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
expect.set_options(timeout=60_000)
NAME = "<script>alert(1)</script> =1+1 ../Zoë"


@contextmanager
def browser(url, microphone=None):
    """Fails if the page throws, or asks for anything from elsewhere."""
    flags = ["--disable-gpu", "--disable-quic"]
    if microphone:
        flags += [f"--use-fake-{part}-for-media-stream" for part in ("ui", "device")]
        flags.append(f"--use-file-for-fake-audio-capture={microphone}")
    with sync_playwright() as playwright:
        page, faults = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page(), []
        page.on("pageerror", faults.append)
        page.on("request", lambda request: request.url.startswith(url.partition("#")[0]) or faults.append(request.url))
        page.on(
            "dialog",
            lambda dialog: faults.append(dialog) if dialog.type == "alert" else dialog.accept(dialog.default_value),
        )
        page.goto(url)
        yield page
    assert faults == []


@pytest.fixture
def url(daemon):
    return daemon.run("console", "--no-browser").stdout.strip()


def test_the_demo_opens_with_calls_running():
    with subprocess.Popen([*COMMAND, "demo", "--web", "--no-browser"], stdout=subprocess.PIPE, text=True) as demo:
        try:
            with browser(next(line for line in demo.stdout if line.startswith("http")).strip()) as page:
                expect(page.locator("#calls .row", has_text="owner-calls-1")).to_contain_text("Accepted")
                expect(page.locator("#calls .row", has_text="on-a-watchlist-1")).to_contain_text("Watchlist")
                page.locator("#calls .row", has_text="replayed-1").click()
                expect(page.locator("#call")).to_contain_text("replay of enrolment audio")
                assert "token" not in page.url
        finally:
            demo.terminate()
    assert demo.returncode == 130


def test_signing_in_and_managing_speakers(daemon, client, url):
    with browser(url.partition("#")[0]) as page:
        for token in ("wrong", daemon.token()):
            page.get_by_label("Token").fill(token)
            page.get_by_role("button", name="Sign in").click()
            expect(page.locator("body")).to_contain_text("Refused" if token == "wrong" else "Connected")
        page.get_by_role("link", name="Speakers").click()
        form, row = page.locator("#enrol"), page.locator(".speaker", has_text=NAME)
        form.get_by_label("Name").fill(NAME)
        for file, message in ((__file__, "not an audio file"), (CLIPS["impostor-enrolment"], f"Enrolled {NAME}")):
            form.locator("[name=files]").set_input_files(file)
            form.get_by_role("button", name="Enrol").click()
            expect(form).to_contain_text(message)
        row.get_by_text("Add to watchlist").click()
        expect(row).to_contain_text("fraud")
        assert client.speaker(NAME)["watchlists"] == ["fraud"]
        row.get_by_text("Delete").click()
        expect(page.locator(".speaker")).to_have_count(1)
    assert client.status()["speakers"] == 1


def test_300_calls_are_listed_with_alerts_first(client, clips, url):
    streams = [client.open(16_000, "owner", stream=f"<b>{n}") for n in range(300)]
    streams[200].send(s16(clips["enrolment"]))
    streams[200].sync()
    with browser(url) as page:
        expect(page.locator("#calls .row")).to_have_count(300)
        expect(page.locator("#calls .row").first).to_contain_text("<b>200")
        expect(page.locator("#call .scorer")).to_have_count(len(streams[200].sync().scores))
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        for stream in streams:
            stream.close()
        expect(page.locator("#count-live")).to_have_text("0")


def test_enrolling_and_verifying_from_the_microphone(client, clips, url, tmp_path):
    for clip, button, part, text in (
        ("impostor-enrolment", "Enrol", "#microphone", "Enrolled me"),
        ("impostor", "Verify", "#own-call", "Accepted"),
    ):
        soundfile.write(sound := tmp_path / f"{clip}.wav", *at_rate(clips[clip], 48_000))
        with browser(url, sound) as page:
            page.get_by_role("navigation").get_by_text("Microphone").click()
            page.locator("#microphone").get_by_label("Name").fill("me")
            page.locator("#microphone").get_by_role("button", name=button).click()
            expect(page.locator(part)).to_contain_text(text)
    assert client.speaker("me")["handset"] == "wideband"
    client.delete("me")
