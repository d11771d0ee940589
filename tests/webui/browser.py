"""Headless Chromium on the real WebUI's page. A test module imports the `page` fixture from here."""

import os
import re
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

FLAGS = ["--disable-background-networking", "--disable-component-update", "--no-proxy-server"]
# The bare WebUI asks for a script on the internet, and gradio trips over one of the host's own events.
BARE_WEBUI_ERRORS = re.compile(
    r"^Failed to load resource.* at https://cdnjs\.cloudflare\.com/"
    r"|^TypeError: Cannot read properties of undefined \(reading 'props'\)\s+at \S+/assets/Blocks-"
    # Gradio 4 sometimes logs this as it closes its own stream of events.
    r"|^AbortError: signal is aborted without reason\s+at \S+ \(\S+/assets/index-"
)
PATIENCE = int(os.environ.get("PRSS_PATIENCE", 120)) * 1000


@contextmanager
def open_page(address, expected=None):
    """Yields the loaded page, and fails afterwards if it logged an error that is not `expected`."""
    errors = []

    def note(message):
        if message.type == "error":
            errors.append(f"{message.text} at {message.location['url']}")

    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        # No name resolves, so the page can reach nothing but loopback.
        flags = [*FLAGS, "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=chromium, args=flags)
        page = browser.new_page(viewport={"width": 1400, "height": 1200})
        page.set_default_timeout(PATIENCE)
        page.on("console", note)
        page.on("pageerror", lambda error: errors.append(error.stack or error.message))
        page.goto(address)
        wait_until_loaded(page)
        yield page
    ours = [error for error in errors if not BARE_WEBUI_ERRORS.search(error)]
    assert all(expected and re.search(expected, error) for error in ours), ours


def wait_until_loaded(page):
    page.wait_for_function("typeof opts === 'object' && Object.keys(opts).length > 0 && executedOnLoaded")
    # Forge then applies a preset, over whatever has been entered.
    if height := page.evaluate("opts[`${opts.forge_preset}_t2i_height`]"):
        expect(page.locator("#txt2img_height input[type=number]")).to_have_value(str(height))


def open_tab(page, name, within="tabs"):
    label = re.compile(rf"^\s*{name}\s*$", re.IGNORECASE)  # Forge writes Img2img
    page.locator(f"#{within} > .tab-nav > button", has_text=label).click()


@pytest.fixture
def page(webui):
    with open_page(webui.address) as opened:
        yield opened
    for path in webui.data.glob("outputs/**/*.png"):
        path.unlink()
