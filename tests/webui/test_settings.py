"""The forms in Settings, and the page of a WebUI started with other flags, in a browser."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from playwright.sync_api import expect

from lib_prss.bench.testbed.duplicates import EASY
from lib_prss.engine.calibrations import PROMPTS
from lib_prss.mitigate.rewrite.keys import key_for
from lib_prss.mitigate.rewrite.local import DEFAULT_MEGABYTES
from tests.chat_server import ChatServer
from tests.prompts import MEMORIZED, ORDINARY

from . import browser
from .browser import open_page, wait_until_loaded
from .controls import (
    apply_settings,
    cards,
    check,
    expect_verdict,
    generate,
    open_settings,
    plot,
    prepare,
    progress_texts,
    set_number,
)
from .test_audit import EVERYDAY, Tab

page = browser.page
KEY = "sk-page-0123456789abcdef"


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
        expect(status).to_contain_text("Enter the chat server's address")
        page.locator("#setting_prss_chat_address textarea").fill(server.address)
        page.locator("#setting_prss_chat_model textarea").fill("page-test")
        page.locator("#prss_key input").fill(KEY)
        page.locator("#settings_submit").click()
        expect(page.locator("#settings_result .prose")).to_contain_text("prss_chat_address")
        page.locator("#prss_store_key").click()
        expect(status).to_contain_text("The key is stored")
        expect(page.locator("#prss_key input")).to_have_value("")
        page.locator("#prss_test_connection").click()
        expect(status).to_have_text(f"The chat server at {server.address} answered.")
        server.status, server.reply = 401, f"Incorrect API key provided: {KEY}"
        page.locator("#prss_test_connection").click()
        expect(status).to_contain_text("did not accept the API key")
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"
    served = [webui.get(route).text for route in ("/", "/config", "/sdapi/v1/options", "/internal/sysinfo")]
    files = [path.read_text(errors="replace") for path in (webui.log, *webui.data.glob("*.json"))]
    for text in [page.content(), page.evaluate("JSON.stringify([localStorage, opts])"), *served, *files]:
        assert KEY not in text


def test_a_key_goes_only_to_the_address_on_the_page_and_its_state_is_shown(page, webui, tmp_path):
    with ChatServer() as old, ChatServer() as new, webui.configured(prss_chat_address="", prss_chat_model=""):
        open_settings(page, "PRSS rewriter")
        status, state = page.locator("#prss_key_status .prose"), page.locator("#prss_key_state .prose")
        address, key = page.locator("#setting_prss_chat_address textarea"), page.locator("#prss_key input")
        expect(state).to_have_text("No chat server address is applied.")
        address.fill(old.address)
        apply_settings(page)
        expect(state).to_have_text(f"No key is stored for {old.address}.")

        address.fill(new.address)
        key.fill(KEY)
        page.locator("#prss_store_key").click()
        expect(status).to_contain_text("Press Apply settings first")
        assert key_for(webui.data / ".prss", old.address) == ""
        page.locator("#setting_prss_chat_model textarea").fill("page-test")
        apply_settings(page)
        for outcome in ("The key is stored.", "Enter a key to store. Nothing was changed."):
            page.locator("#prss_store_key").click()
            expect(status).to_have_text(outcome)
            expect(state).to_have_text(f"A key is stored for {new.address}.")
        assert key_for(webui.data / ".prss", new.address) == KEY
        page.screenshot(path=tmp_path / "key.png")

        page.reload()
        wait_until_loaded(page)
        open_settings(page, "PRSS rewriter")
        expect(state).to_have_text(f"A key is stored for {new.address}.")
        expect(address).to_have_value(new.address)
        page.locator("#prss_delete_key").click()
        expect(state).to_have_text(f"No key is stored for {new.address}.")
    assert old.requests == []


def test_an_own_calibration_leaves_out_copies_outlasts_apply_and_can_be_reset(page, webui, tmp_path):
    def threshold():
        return webui.generate(ORDINARY).reports[0]["threshold"]

    # As on a WebUI whose settings were never applied. Setting 6.0 over 6 would count as no change.
    for score in (1, 6.0):
        webui.call("configure", sdxl_refiner_high_aesthetic_score=score)
    built_in, planted = threshold(), [duplicate.caption for duplicate in EASY[:10]]
    prepare(page, "", tick=False)
    open_settings(page, "PRSS calibration")
    expect(page.locator("#prss_width input[type=number]")).to_have_value("128")
    status = page.locator("#prss_calibration_status .prose")
    page.locator("#prss_own_prompts textarea").fill("\n".join([*EVERYDAY[:40], *planted]))
    page.locator("#prss_recalibrate").click()
    expect(status).to_contain_text("Calibrated on 40 of your prompts")
    expect(status.locator("li")).to_have_text(planted)
    page.screenshot(path=tmp_path / "calibration.png")
    own = threshold()
    assert built_in != own < 2 * built_in

    apply_settings(page)
    webui.call("configure", sdxl_refiner_high_aesthetic_score=1)
    webui.call("configure", sdxl_refiner_high_aesthetic_score=6)
    assert threshold() == own
    page.reload()
    wait_until_loaded(page)
    open_settings(page, "PRSS calibration")
    page.locator("#prss_show_calibrations").click()
    expect(status.locator("tr", has_text="40 of your prompts")).to_contain_text([f"{own:.3g}", "Picture"])
    page.locator("#prss_reset").click()
    expect(status).to_contain_text("back on the built-in prompts")
    assert threshold() == built_in


def test_the_local_rewriters_download_gives_its_size_and_its_progress(webui, installation, tmp_path):
    online = {"HF_HUB_OFFLINE": "0", "HF_HUB_CACHE": str(tmp_path / "hub")}
    with (
        installation.launch(environment=online) as host,
        host.configured(prss_rewriter="local", prss_local_model="google/flan-t5-small"),
        open_page(host.address) as page,
    ):
        said = progress_texts(page)
        prepare(page, MEMORIZED)
        generate(page)
        expect_verdict(cards(page), "Protected")
        assert re.search(r"downloading the local rewriter, once \(\d+ of 296 MB\)", said())
        open_settings(page, "PRSS rewriter")
        expect(page.locator("#settings")).to_contain_text(f"{DEFAULT_MEGABYTES} MB")


def test_calibration_shows_its_progress_and_can_be_redone(page, webui):
    before, said = webui.calibrations, progress_texts(page)
    with webui.configured(sdxl_crop_top=8):  # as if it were a new checkpoint
        prepare(page, ORDINARY)
        for side in ("width", "height"):  # at this size, calibration takes some seconds
            set_number(page, f"txt2img_{side}", 256)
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
            set_number(page, f"prss_{side}", 256)
        own.fill("too few")
        page.locator("#prss_recalibrate").click()
        expect(status).to_contain_text("Calibration takes")

        own.fill("\n".join(f"{prompt}, {number}" for prompt in PROMPTS for number in range(5)))
        page.locator("#prss_recalibrate").click()
        expect(page.locator("#prss_calibration_status .progressDiv")).to_contain_text("PRSS: calibrating")
        page.locator("#prss_stop").click()
        expect(status).to_contain_text("Interrupted")
        assert [path.read_bytes() == content for path, content in built_in.items()] == [True, True]

        own.fill("\n\n".join(EVERYDAY[:40]))
        page.locator("#prss_recalibrate").click()
        expect(status).to_contain_text(re.compile(r"Calibrated on \d+ of your prompts"))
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
    # Neo's own presets try to save the settings as its page loads.
    expected = r"500 .*/run/predict" if webui.kind == "neo" else None
    with installation.launch("--prss-force", "--freeze-settings") as host, open_page(host.address, expected) as page:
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
        for button in ("recalibrate", "reset"):
            page.locator("#prss_show_calibrations").click()
            expect(page.locator("#prss_calibration_status .prose")).to_contain_text("In force for")
            page.locator(f"#prss_{button}").click()
            expect(page.locator("#prss_calibration_status .prose")).to_contain_text("has fixed PRSS's settings")
        assert host.calibrations == before
        open_settings(page, "PRSS rewriter")
        page.locator("#prss_delete_key").click()
        expect(page.locator("#prss_key_status .prose")).to_have_text("Settings are frozen.")
