"""A card speaks only of what it checked, and every image that is held back gets one. In a browser."""

import re

import pytest
from playwright.sync_api import expect

from lib_prss.bench.testbed.duplicates import ALBUM_CAPTION
from tests.hosts.base import ON, as_base64
from tests.prompts import MEMORIZED, ORDINARY, WHOLE

from . import browser
from .browser import open_tab
from .controls import (
    cards,
    check,
    choose,
    choose_on_risk,
    expect_verdict,
    generate,
    paste,
    plot,
    prepare,
    progress_texts,
    prompt_box,
    select,
    set_number,
    tick_box,
)

page = browser.page


def log(page, tab="txt2img"):
    return page.locator(f"#html_log_{tab} .prose")


def test_looks_safe_goes_when_the_page_changes_or_a_job_starts(page, tmp_path):
    prepare(page, ORDINARY)
    changes = [
        lambda: prompt_box(page).fill(f"{ORDINARY}, small"),
        lambda: set_number(page, "txt2img_seed", 2),
        lambda: generate(page),
        lambda: paste(page, f"{MEMORIZED}\nSteps: 10, Seed: 2, Size: 128x128"),
    ]
    for change in changes:
        checked = check(page)
        expect(checked.locator(".prss-verdict:visible")).to_have_text(["Looks safe"])
        expect(checked.locator(".prss-prompt")).to_have_text(prompt_box(page).input_value())
        page.wait_for_timeout(600)
        expect(checked.locator(".prss-card")).to_be_visible()
        change()
        expect(checked.locator(".prss-card")).to_be_hidden()

    prompt_box(page).fill(f"{ORDINARY} <lora:absent:1>")
    expect(check(page)).to_contain_text('The LoRA "absent" was not found')
    prompt_box(page).fill(ORDINARY)
    tick_box(page).uncheck()
    page.locator("#txt2img_prss_check").dispatch_event("click")
    expect(page.locator("#txt2img_prss_checked .prose")).to_contain_text("PRSS is not ticked")
    page.screenshot(path=tmp_path / "checked.png", full_page=True)


def test_the_last_card_goes_while_the_next_job_runs_and_a_hidden_preview_is_explained(page):
    prepare(page, ORDINARY)
    generate(page)
    expect_verdict(cards(page), "Safe")
    said = progress_texts(page)
    prompt_box(page).fill(MEMORIZED)
    set_number(page, "txt2img_steps", 150)
    page.locator("#txt2img_generate").click()
    expect(page.locator("#txt2img_results .progressDiv")).to_be_attached()
    assert "Safe" not in cards(page).locator(".prss-verdict").all_inner_texts()
    expect_verdict(cards(page), "Protected")
    assert "PRSS: no preview until the picture is checked" in said()


def test_a_plot_of_batches_counts_every_image_and_explains_its_black_cells(page, webui, tmp_path):
    prepare(page, ORDINARY)
    set_number(page, "txt2img_batch_size", 2)
    choose_on_risk(page, "report")
    plot(page, "Prompt S/R", f"{ORDINARY}, {MEMORIZED}")
    with webui.configured(return_grid=True):
        generate(page)
        # The plot, and each cell's grid. reForge gives a cell its first image alone.
        whole, is_gridded = "Safe 2.*Flagged 2", webui.kind != "reforge"
        for index, header in enumerate([whole] * 3 if is_gridded else [whole, "Safe$", "Flagged$"]):
            expect(select(page, index).first.locator("header")).to_contain_text(re.compile(header))
        unseen = "Cell 2 (image 1), 2 (image 2)" if is_gridded else "Cell 2 (image 2)"
        expect(cards(page).last.locator("header")).to_contain_text(unseen)
        page.screenshot(path=tmp_path / "flagged cells.png", full_page=True)

        choose_on_risk(page, "block")
        page.locator("#script_txt2img_xyz_plot_include_lone_images input").uncheck()
        generate(page)
    expect_verdict(cards(page), ["Safe", "Withheld", "Withheld"])
    expect(cards(page).first.locator("header")).to_contain_text(re.compile("Safe 2.*Withheld 2"))
    expect(cards(page).last.locator(".prss-prompt")).to_have_text(MEMORIZED)
    expect(page.locator("#txt2img_prss_cards .prose")).to_contain_text("A cell with no image is black")
    page.screenshot(path=tmp_path / "black cells.png", full_page=True)

    set_number(page, "txt2img_batch_size", 1)
    many = " AND ".join(map(str, range(65)))
    page.locator("#script_txt2img_xyz_plot_x_values textarea").fill(f"{ORDINARY}, {many}")
    generate(page)
    expect_verdict(cards(page), ["Safe", "Refused", "Refused"])
    expect(cards(page).last).to_contain_text("up to 64 texts")


def test_a_withheld_line_of_a_file_gets_its_card(page):
    prepare(page, "")
    choose_on_risk(page, "block")
    choose(page, "tab_txt2img #script_list", "Prompts from file or textbox")
    lines = page.locator("#script_txt2img_prompts_from_file_or_textbox_prompt_txt textarea")
    lines.fill(f"{ORDINARY}\n{MEMORIZED}\n{ORDINARY}, small")
    generate(page)
    expect_verdict(select(page, 1), ["Safe", "Withheld"])
    expect(cards(page).last.locator("header")).to_contain_text("Job 2")
    expect(cards(page).last.locator(".prss-prompt")).to_have_text(MEMORIZED)


def test_a_memorized_hires_prompt_is_blamed_and_replaced_alone(page, tmp_path):
    prepare(page, ORDINARY)
    hires = f"Denoising strength: 0.9, Hires upscale: 1, Hires upscaler: None, Hires prompt: {MEMORIZED}"
    paste(page, f"{ORDINARY}\nSteps: 10, Seed: 1, Size: 128x128, {hires}, Hires CFG Scale: 7")
    box = page.locator("#hires_prompt textarea")
    expect(box).to_have_value(MEMORIZED)
    expect(page.locator("#txt2img_hr-visible-checkbox")).to_be_checked()
    checked = check(page)
    expect_verdict(checked, "Alternative ready")
    expect(checked.get_by_role("button")).to_have_text("Use as hires prompt")

    generate(page)
    card = cards(page)
    expect_verdict(card, "Protected")
    main, own = card.locator(".prss-prompt").all()
    assert (main.inner_text(), main.locator("mark").count(), own.inner_text()) == (ORDINARY, 0, MEMORIZED)
    assert own.locator("mark").count() > 0
    page.screenshot(path=tmp_path / "hires.png", full_page=True)
    card.get_by_role("button", name="Use as hires prompt").click()
    expect(box).not_to_have_value(MEMORIZED)
    expect(prompt_box(page)).to_have_value(ORDINARY)


def test_use_as_prompt_keeps_comments(page):
    prepare(page, f"# first\n{MEMORIZED},  # second\nsmall\n# third")
    generate(page)
    cards(page).get_by_role("button", name="Use as prompt").click()
    expect(prompt_box(page)).to_have_value(re.compile(r"^# first\n[^#\n]+,  # second\nsmall\n# third$"))
    assert MEMORIZED not in prompt_box(page).input_value()


@pytest.mark.parametrize("cause", ["words", "LoRA", "source"])
def test_a_job_that_is_wholly_withheld_gets_a_card_with_the_cause_that_the_api_gives(page, webui, tmp_path, cause):
    prompt, tab, job, named = {
        "words": (MEMORIZED, "txt2img", {}, "The words of the prompt"),
        "LoRA": (f"{ALBUM_CAPTION} <lora:collapsed:1>", "txt2img", {}, 'The LoRA "collapsed"'),
        "source": (
            MEMORIZED,
            "img2img",
            {"init_images": [as_base64(WHOLE.picture)], "denoising_strength": 0.01},
            "The source image is that picture, and a denoising strength of 0.01",
        ),
    }[cause]
    if job:
        open_tab(page, "img2img")
        WHOLE.picture.save(tmp_path / "source.png")
        page.locator("#img2img_image input[type=file]").set_input_files(tmp_path / "source.png")
        set_number(page, "img2img_denoising_strength", job["denoising_strength"])
    prepare(page, prompt, tab)
    choose_on_risk(page, on_risk := "protect" if job else "block", tab)
    for _ in range(2):  # the second error changes nothing but the log
        generate(page, tab)
        expect_verdict(cards(page, tab), "Withheld")
        expect(log(page, tab).locator(".error")).to_have_count(0)
    page.screenshot(path=tmp_path / "withheld.png", full_page=True)
    note = cards(page, tab).locator("p").first.inner_text()
    assert named in note
    assert ("The words" in note) == (cards(page, tab).locator("mark").count() > 0) == (cause == "words")
    answer = webui.generate(prompt, {**ON, "on_risk": on_risk}, **job)
    assert (answer.status, named in answer.error, "ithheld" in answer.error) == (403, True, False)
