"""Take the picture of the console that the README shows. Needs Chromium and the `test` extra."""

import shutil
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

command = [sys.executable, "-m", "speakerd", "demo", "--web", "--no-browser"]
with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo, sync_playwright() as playwright:
    try:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1200, "height": 760})
        page.goto(next(line for line in demo.stdout if line.startswith("http")).strip())
        page.locator("#calls .row", has_text="taken-over-1").click()
        page.locator("#calls .row", has_text="taken-over-1").filter(has_text="Rejected").wait_for(timeout=90_000)
        page.mouse.move(0, 0)
        page.wait_for_timeout(3_000)
        page.screenshot(path=Path(__file__).parents[1] / "docs/console.png")
    finally:
        demo.terminate()
