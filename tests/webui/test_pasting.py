"""Pasting parameters and sending a picture on, in a browser. Neither takes protection away."""

import re

from PIL import Image
from PIL.PngImagePlugin import PngInfo
from playwright.sync_api import expect

from lib_prss.bench.testbed.similarity import is_copy
from tests.hosts.base import difference
from tests.prompts import MEMORIZED, ORDINARY

from . import browser
from .browser import open_tab, wait_until_loaded
from .controls import (
    cards,
    choose_on_risk,
    expect_verdict,
    generate,
    open_advanced,
    paste,
    picture,
    prepare,
    prompt_box,
    set_number,
    tick_box,
)

page = browser.page
PLAIN = "Steps: 10, Seed: 1, Size: 128x128"


def note(page, tab="txt2img"):
    return page.locator(f"#{tab}_prss_pasted .prose")


def control(page, name):
    return page.locator(f"#txt2img_prss_{name} input").first


def test_a_picture_that_is_sent_on_takes_prss_with_it(page):
    prepare(page, MEMORIZED)
    generate(page)
    page.locator("#txt2img_send_to_img2img").click()
    expect(tick_box(page, "img2img")).to_be_checked()
    expect(note(page, "img2img")).to_contain_text("PRSS was switched on")
    expect(prompt_box(page, "img2img")).to_have_value(MEMORIZED)
    expect(page.locator("#img2img_width input[type=number]")).to_have_value("128")
    page.wait_for_timeout(1000)  # Forge draws the picture on a canvas first
    set_number(page, "img2img_denoising_strength", 0.75)
    generate(page, "img2img")
    expect_verdict(cards(page, "img2img"), "Protected")
    assert not is_copy(picture(page, "img2img"))

    tick_box(page, "img2img").uncheck()
    open_tab(page, "txt2img")
    choose_on_risk(page, "block")
    page.locator("#txt2img_send_to_inpaint").click()
    expect(tick_box(page, "img2img")).to_be_checked()
    expect(page.locator("#img2img_prss_on_risk input[value=block]")).to_be_checked()

    open_tab(page, "txt2img")
    tick_box(page).uncheck()
    page.locator("#txt2img_send_to_img2img").click()
    expect(note(page, "img2img")).to_be_hidden()
    expect(tick_box(page, "img2img")).to_be_checked()


def test_a_paste_never_switches_prss_off_or_loosens_it(page, tmp_path):
    prepare(page, "")
    choose_on_risk(page, "block")
    loose = "PRSS fixed threshold: 1, PRSS method: search, PRSS on risk: report, PRSS false alarms: 7"
    parameters = PngInfo()
    parameters.add_text("parameters", f"{MEMORIZED}\n{PLAIN}, PRSS: safe, {loose}, PRSS candidates: 12")
    Image.new("RGB", (128, 128)).save(tmp_path / "loose.png", pnginfo=parameters)
    open_tab(page, "PNG Info")
    page.locator("#pnginfo_image input[type=file]").set_input_files(tmp_path / "loose.png")
    expect(page.locator("#tab_pnginfo")).to_contain_text("PRSS candidates")
    page.locator("#tab_pnginfo #txt2img_tab").click()
    expect(note(page).locator("li")).to_have_text(
        [
            "Changed to Candidates: 12.",
            re.compile("could protect less: .*: report, Method: search, Fixed threshold: 1\\."),
            re.compile("not valid: False alarms"),
        ]
    )
    page.screenshot(path=tmp_path / "pasted.png", full_page=True)
    open_advanced(page)
    for name, value in {"threshold": "0", "method": "auto", "false_alarms": "0.01", "candidates": "12"}.items():
        expect(control(page, name)).to_have_value(value)

    paste(page, f"{ORDINARY}\n{PLAIN}")
    expect(note(page)).to_be_hidden()
    paste(page, f"{MEMORIZED} \n")  # a bare prompt
    set_number(page, "txt2img_seed", 1)
    generate(page)
    expect_verdict(cards(page), "Withheld")


def test_a_paste_switches_prss_on_and_gives_the_same_picture(page):
    prepare(page, MEMORIZED)
    open_advanced(page)
    numbers = {"false_alarms": "0.02", "candidates": "12"}
    for name, value in numbers.items():
        set_number(page, f"txt2img_prss_{name}", value)
    generate(page)
    first = picture(page)
    assert "PRSS prompt" in first.info["parameters"]

    page.reload()
    wait_until_loaded(page)
    paste(page, first.info["parameters"])
    expect(tick_box(page)).to_be_checked()
    for name, value in numbers.items():
        expect(control(page, name)).to_have_value(value)
    generate(page)
    assert difference(picture(page), first) == 0
    # The pasted alternative was the only one tried.
    expect(cards(page).locator("summary").first).to_have_text("Candidates tried 1")
