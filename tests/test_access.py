"""Who is let in: keys on ZeroMQ, tokens and origins on HTTP."""

import json
import socket
from contextlib import suppress

import pytest
import zmq
from websockets import InvalidStatus
from websockets.sync.client import connect

from speakerd.ingest.addresses import Address
from speakerd_client import Client, DaemonError, NoDaemonError
from support import CLIPS, Daemon, assert_error, http, run, s16, until_end, wait_for

ON_TCP = [part for name in ("events", "control", "audio") for part in (f"--{name}", "tcp://127.0.0.1:*")]


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """A daemon with CURVE, and a key file for each role."""
    folder = tmp_path_factory.mktemp("curve")
    assert (
        run("keys", "add", "admin", folder / "admin", "--role", "admin", "--data-dir", folder / "data").returncode == 0
    )
    with Daemon(folder / "data", *ON_TCP, "--curve") as daemon, daemon.client() as local:
        for role in ("subscribe", "send"):
            assert daemon.run("keys", "add", role, folder / role, "--role", role).returncode == 0
        daemon.urls, daemon.keys = local.status()["listening"], folder
        daemon.as_key = lambda name: Client(daemon.urls["control"], key=folder / name)
        local.enrol("owner", files=[CLIPS["enrolment"]])
        yield daemon


def subscriber(context, url, keys):
    listener = context.socket(zmq.SUB)
    if keys:
        listener.curve_publickey, listener.curve_secretkey = keys["public"].encode(), keys["secret"].encode()
        listener.curve_serverkey = keys["server"].encode()
    listener.subscribe(b"")
    listener.connect(url)
    return listener


def test_each_key_may_do_what_its_role_allows_and_no_more(guarded, clips):
    with guarded.as_key("subscribe") as watcher, guarded.as_key("send") as sender, guarded.as_key("admin") as admin:
        events, stream = watcher.subscribe(), sender.open(16_000, "owner")
        stream.send(s16(clips["owner"]))
        for refused in (
            watcher.speakers,
            sender.snapshot,
            lambda: sender.end(stream.id),
            lambda: watcher.recordings("owner"),
        ):
            with pytest.raises(DaemonError, match="needs a key with the role"):
                refused()
        with pytest.raises(NoDaemonError):
            watcher.open(8_000)
        assert stream.close() == until_end(events)[-1]
        admin.set_listed("fraud", "owner")
        assert [each["by"] for each in admin.request("audit")["entries"] if each["action"] == "listed"] == ["key admin"]
    listed = run("keys", "list", "--control", guarded.urls["control"], "--key", guarded.keys / "admin").stdout
    assert [line.split()[0] for line in listed.splitlines()] == ["admin", "subscribe", "send"]
    assert (guarded.keys / "send").stat().st_mode & 0o077 == 0
    assert_error(guarded.run("keys", "add", "send", guarded.keys / "again"), "already listed")
    assert not (guarded.keys / "again").exists()


def test_an_unlisted_key_gets_nothing(guarded):
    sending, listed = (json.loads((guarded.keys / role).read_text()) for role in ("send", "subscribe"))
    stranger = listed | dict(zip(("public", "secret"), map(bytes.decode, zmq.curve_keypair()), strict=True))
    (guarded.keys / "stranger").write_text(json.dumps(stranger))
    with zmq.Context() as context, guarded.client() as local:
        *shut_out, welcome = (
            subscriber(context, guarded.urls["events"], keys) for keys in (stranger, None, sending, listed)
        )
        for client in (guarded.as_key("stranger"), Client(guarded.urls["control"])):
            with client, pytest.raises(NoDaemonError, match="check the address and the key"):
                client.status()
        local.open(8_000).close()
        assert welcome.poll(30_000)
        assert [each.poll(200) for each in shut_out] == [0, 0, 0]
        context.destroy(0)


def test_a_revoked_key_loses_the_connections_that_it_has(guarded):
    guarded.run("keys", "add", "leaver", guarded.keys / "leaver", "--role", "subscribe,send")
    with guarded.as_key("leaver") as leaver, guarded.as_key("subscribe") as stayer, guarded.client() as local:
        gone, kept, stream = leaver.subscribe(), stayer.subscribe(), leaver.open(8_000)
        assert guarded.run("keys", "revoke", "leaver").returncode == 0
        for refused in (leaver.status, stream.sync):
            with pytest.raises(DaemonError, match="needs a key"):
                refused()
        wait_for(lambda: not local.snapshot())
        local.open(8_000, stream="afterwards")
        wait_for(lambda: "afterwards" in {event.stream for event in kept.waiting()})
        local.end("afterwards")
        assert "afterwards" not in {event.stream for event in gone.waiting()}


def test_a_browsers_request_does_not_pass_for_zeromq(data_dir):
    """In ZMTP 1.0 a frame is a length and flags, so `POST` would begin a valid one."""
    with Daemon(data_dir, *ON_TCP) as daemon, daemon.client() as client:
        request = b"\x82\xa2op\xa4open\xa4rate\xcd\x1f\x40"
        with socket.create_connection(Address.parse(client.status()["audio"].removeprefix("tcp://")), 30) as browser:
            browser.sendall(b"POST / HTTP/1.1\r\n".ljust(1 + ord("P"), b"x") + bytes([len(request) + 1, 0]) + request)
            with suppress(ConnectionResetError):
                while browser.recv(100):
                    pass
        assert client.snapshot() == []
        assert client.open(8_000).close().reason == "closed"


def test_the_page_is_open_and_its_data_needs_the_consoles_token(daemon):
    request = {"op": "list"}
    assert [http(daemon, path)[0] for path in ("/", "/main.js", "/healthz", "/readyz", "/absent")] == [200] * 4 + [404]
    assert [http(daemon, path)[0] for path in ("/metrics", "/api/events", "/api/audio")] == [403] * 3
    assert [http(daemon, "/api/control", token, request)[0] for token in (None, "wrong", daemon.token("http"))] == [
        403
    ] * 3
    status, text = http(daemon, "/api/control", daemon.token(), request)
    assert (status, json.loads(text)["speakers"][0]["name"]) == (200, "owner")
    assert daemon.token() not in daemon.log.read_text()


@pytest.mark.parametrize("origin", ["https://example.com", "null", "http://127.0.0.1:1"])
def test_a_page_from_another_origin_is_refused_even_with_the_token(daemon, client, origin):
    assert http(daemon, "/api/control", daemon.token(), {"op": "list"}, Origin=origin)[0] == 403
    paths = {"api/events": "console", "api/audio": "console"} | ({} if "127" in origin else {"asterisk": "http"})
    for path, token in paths.items():
        url = f"ws://{client.status()['http']}/{path}?token={daemon.token(token)}"
        with pytest.raises(InvalidStatus, match="403"):
            connect(url, origin=origin, proxy=None)
        with connect(url, origin=f"http://{client.status()['http']}", proxy=None) as own:
            assert own.ping().wait(30)
