"""The forms in Settings, and the page of a WebUI started with other flags, in a browser."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from playwright.sync_api import expect

from lib_prss.engine.calibrations import PROMPTS
from tests.chat_server import ChatServer
from tests.prompts import MEMORIZED, ORDINARY

from . import browser
from .browser import open_page
from .controls import cards, check, expect_verdict, generate, open_settings, plot, prepare, set_number
from .test_audit import Tab

page = browser.page
KEY = "sk-page-0123456789abcdef"


def progress_texts(page):
    """Starts noting all that a progress bar says. The result reads the notes."""
    page.evaluate("""() => {
        opts.live_preview_refresh_period = 20;
        window.said = "";
        onUiUpdate(() => document.querySelectorAll(".progressDiv").forEach(bar => said += bar.innerText));
    }""")
    return lambda: page.evaluate("said")


@contextmanager
def queue_held(webui, batches=100):
    """Keeps other work waiting, behind a long job."""
    with ThreadPoolExecutor() as pool:
        job = pool.submit(webui.generate, ORDINARY, prss=None, steps=150, n_iter=batches)
        try:
            while not job.done() and webui.get("/sdapi/v1/progress").json()["state"]["job_count"] != batches:
                time.sleep(0.05)
            yield
        finally:
            webui.post("/sdapi/v1/interrupt", {})


def test_a_stored_key_is_used_and_shown_nowhere(page, webui):
    with ChatServer("a red boat on still water") as server, webui.configured(prss_chat_address="", prss_chat_model=""):
        open_settings(page, "PRSS rewriter")
        status = page.locator("#prss_key_status .prose")
        page.locator("#prss_test_connection").click()
        expect(status).to_contain_text("no chat model is set")
        page.locator("#setting_prss_chat_address textarea").fill(server.address)
        page.locator("#setting_prss_chat_model textarea").fill("page-test")
        page.locator("#prss_key input").fill(KEY)
        page.locator("#settings_submit").click()
        expect(page.locator("#settings_result .prose")).to_contain_text("prss_chat_address")
        page.locator("#prss_store_key").click()
        expect(status).to_contain_text("The key is stored")
        expect(page.locator("#prss_key input")).to_have_value("")
        page.locator("#prss_test_connection").click()
        expect(status).to_have_text("The chat server answered.")
        server.status, server.reply = 401, f"Incorrect API key provided: {KEY}"
        page.locator("#prss_test_connection").click()
        expect(status).to_contain_text("did not accept the API key")
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"
    served = [webui.get(route).text for route in ("/", "/config", "/sdapi/v1/options", "/internal/sysinfo")]
    files = [path.read_text(errors="replace") for path in (webui.log, *webui.data.glob("*.json"))]
    for text in [page.content(), page.evaluate("JSON.stringify([localStorage, opts])"), *served, *files]:
        assert KEY not in text


def test_calibration_shows_its_progress_and_can_be_redone(page, webui):
    before, said = webui.calibrations, progress_texts(page)
    with webui.configured(sdxl_clip_l_skip=True):  # as if it were a new checkpoint
        prepare(page, ORDINARY)
        for side in ("width", "height"):  # at this size, calibration takes some seconds
            set_number(page, f"txt2img_{side}", 512)
        # On a busy machine, the page's redrawing after the click can outlast a calibration.
        with queue_held(webui):
            page.locator("#txt2img_generate").click()
            expect(page.locator("#txt2img_results .progressDiv")).to_contain_text("In queue")
        expect_verdict(cards(page), "Safe")
        assert "PRSS: calibrating" in said()
        built_in = {path: path.read_bytes() for path in webui.calibrations.keys() - before.keys()}

        open_settings(page, "PRSS calibration")
        status, own = page.locator("#prss_calibration_status .prose"), page.locator("#prss_own_prompts textarea")
        for side in ("width", "height"):
            set_number(page, f"prss_{side}", 512)
        own.fill("too few")
        page.locator("#prss_recalibrate").click()
        expect(status).to_contain_text("Calibration takes")

        own.fill("\n".join(PROMPTS * 5))
        page.locator("#prss_recalibrate").click()
        expect(page.locator("#prss_calibration_status .progressDiv")).to_contain_text("PRSS: calibrating")
        page.locator("#prss_stop").click()
        expect(status).to_contain_text("Interrupted")
        assert [path.read_bytes() == content for path, content in built_in.items()] == [True, True]

        own.fill("\n\n".join(PROMPTS[:40]))
        page.locator("#prss_recalibrate").click()
        expect(status).to_contain_text("Calibrated on 40 of your prompts")
        assert [path.read_bytes() == content for path, content in built_in.items()] == [False, False]
    for path in built_in:
        path.unlink()


def test_the_buttons_work_before_any_job(webui, installation):
    with installation.launch(loaded=False) as host, open_page(host.address) as page:
        prepare(page, MEMORIZED)
        expect_verdict(check(page), "Alternative ready")
        open_settings(page, "PRSS calibration")
        for side in ("width", "height"):
            set_number(page, f"prss_{side}", 128)
        page.locator("#prss_recalibrate").click()
        expect(page.locator("#prss_calibration_status .prose")).to_contain_text("built-in prompts")
        tab = Tab(page)
        tab.part("text", "textarea").fill(f"{ORDINARY}\n{MEMORIZED}")
        tab.audit("1 of 2 flagged")


def test_nothing_on_the_page_loosens_a_forced_webui(webui, installation):
    with installation.launch("--prss-force", "--freeze-settings") as host, open_page(host.address) as page:
        prepare(page, MEMORIZED, tick=False)
        expect(page.locator("#txt2img_prss_advanced")).to_be_hidden()
        page.locator("#txt2img_prss_on_risk").get_by_label("report").check()
        expect_verdict(check(page), "Alternative ready")
        page.locator("#txt2img_prss-visible-checkbox").uncheck()
        generate(page)
        expect_verdict(cards(page), "Protected")
        plot(page, "[PRSS] Fixed threshold", "1000")
        generate(page)
        expect(page.locator("#html_log_txt2img .prose")).to_contain_text("a plot cannot vary them")

        before = host.calibrations
        open_settings(page, "PRSS calibration")
        page.locator("#prss_own_prompts textarea").fill(f"{MEMORIZED}\n" * 40)
        page.locator("#prss_recalibrate").click()
        expect(page.locator("#prss_calibration_status .prose")).to_contain_text("has fixed PRSS's settings")
        assert host.calibrations == before
        open_settings(page, "PRSS rewriter")
        page.locator("#prss_store_key").click()
        expect(page.locator("#prss_key_status .prose")).to_have_text("Settings are frozen.")
