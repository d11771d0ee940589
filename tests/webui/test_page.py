"""The accordion and the card, in a browser."""

import json
import re

from PIL import Image
from playwright.sync_api import expect

from tests.chat_server import ChatServer
from tests.prompts import MEMORIZED, ORDINARY, REWORDED, WHOLE

from . import browser
from .browser import open_tab, wait_until_loaded
from .controls import (
    cards,
    check,
    choose,
    expect_verdict,
    generate,
    open_advanced,
    plot,
    prepare,
    prompt_box,
    select,
    set_number,
)

page = browser.page
MARKUP = '<img src=x onerror="window.ran=1"> <b>&amp;'


def test_the_card_follows_the_selected_image_and_its_alternative_can_be_reused(page):
    prepare(page, f"small | {MEMORIZED}")
    choose(page, "tab_txt2img #script_list", "Prompt matrix")
    page.locator("#script_txt2img_prompt_matrix_put_at_start input").check()
    generate(page)
    expect_verdict(select(page, 0), ["Safe", "Protected"])
    expect(cards(page)).to_contain_text("A grid has none")
    expect_verdict(select(page, 1), "Safe")
    page.keyboard.press("ArrowRight")
    card = cards(page)
    expect_verdict(card, "Protected")
    assert set(card.locator("mark").all_inner_texts()) & set(WHOLE.trigger.split())
    assert card.locator("del, ins").count() > 0
    assert card.locator("img, canvas").count() == 0
    expect(page.locator("#html_log_txt2img .comments")).to_have_text("")

    for summary, content in (("Candidates tried", "table"), ("Where in the frame", ".prss-heat")):
        expect(card.locator(content)).to_be_hidden()
        card.locator("summary", has_text=summary).press("Enter")
        expect(card.locator(content)).to_be_visible()
    card.get_by_role("button", name="Use as prompt").press("Enter")
    expect(prompt_box(page)).to_be_focused()
    assert prompt_box(page).input_value() in card.locator(".prss-trial").all_inner_texts()
    choose(page, "tab_txt2img #script_list", "None")
    generate(page)
    expect_verdict(cards(page), "Safe")


def test_prompts_from_a_file_each_get_their_own_card(page):
    prepare(page, "")
    choose(page, "tab_txt2img #script_list", "Prompts from file or textbox")
    lines = page.locator("#script_txt2img_prompts_from_file_or_textbox_prompt_txt textarea")
    lines.fill(f"{ORDINARY}\n{MEMORIZED}\n{ORDINARY}, small")
    generate(page)
    for index, verdict in enumerate(["Safe", "Protected", "Safe"]):
        expect_verdict(select(page, index), verdict)
    expect(select(page, 1).locator(".prss-prompt")).to_have_text(MEMORIZED)


def test_the_hires_button_changes_one_card(page):
    prepare(page, MEMORIZED)
    set_number(page, "txt2img_batch_size", 2)
    generate(page)
    expect_verdict(select(page, 1), "Protected")
    page.locator("#txt2img_prss-visible-checkbox").uncheck()
    generate(page, button="upscale")
    expect(page.locator("#txt2img_prss_cards [data-images='1']")).to_have_count(0)
    expect(select(page, 1)).to_have_count(0)
    expect(select(page, 0).locator("mark")).not_to_have_count(0)


def test_withheld_images_and_refusals_are_explained(page):
    prepare(page, MEMORIZED)
    open_advanced(page)
    set_number(page, "txt2img_batch_size", 2)
    page.locator("#txt2img_prss_on_risk").get_by_label("report").check()
    generate(page)
    expect_verdict(select(page, 1), "Flagged")
    prompt_box(page).fill(ORDINARY)
    generate(page)
    expect_verdict(select(page, 1), "Safe")
    info = json.loads(page.locator("#generation_info_txt2img textarea").input_value())
    scores = [report["score"] for report in info["extra_generation_params"]["PRSS reports"]]

    # A threshold between the two seeds' scores blocks one image of the two.
    set_number(page, "txt2img_prss_threshold", sum(scores) / 2)
    page.locator("#txt2img_prss_on_risk").get_by_label("block").check()
    generate(page)
    expect_verdict(cards(page), ["Safe", "Withheld"])
    expect(cards(page).last).to_contain_text(f"Image {scores.index(max(scores)) + 1}")
    expect(cards(page).last).to_contain_text("set to block")

    set_number(page, "txt2img_prss_threshold", 0)
    prompt_box(page).fill(MEMORIZED)
    generate(page)
    expect_verdict(cards(page), "Withheld")
    expect(cards(page)).to_contain_text("Image 1, 2")
    expect_verdict(check(page), "Would be withheld")

    set_number(page, "txt2img_prss_false_alarms", 0.9)
    generate(page)
    expect(page.locator("#html_log_txt2img .prose")).to_contain_text("False alarms must be")
    expect(cards(page)).to_have_count(0)
    expect(check(page)).to_contain_text("False alarms must be")


def test_a_plot_varies_the_settings(page):
    prepare(page, MEMORIZED, tick=False)
    plot(page, "[PRSS] Fixed threshold", "0, -1")
    generate(page)
    expect(page.locator("#html_log_txt2img .prose")).to_contain_text("Fixed threshold must be a positive number or 0")

    page.locator("#script_txt2img_xyz_plot_x_values textarea").fill("0, 1000")
    page.locator("#script_txt2img_xyz_plot_csv_mode input").check()
    choose(page, "script_txt2img_xyz_plot_y_type", "[PRSS] Method")
    expect(page.locator("#xyz_grid_fill_y_tool_button").first).to_be_visible()
    page.locator("#script_txt2img_xyz_plot_y_values textarea").fill("auto, search")
    generate(page)
    expect(select(page, 0).first).to_contain_text("A grid has none")
    for index, verdict in enumerate(["Protected", "Protected", "Protected|Flagged", "Flagged"], 1):
        expect_verdict(select(page, index), re.compile(verdict))
    expect(page.locator("#html_info_txt2img .prose")).to_contain_text("PRSS method: search, PRSS fixed threshold: 1000")


def test_check_prompt_agrees_with_a_job_and_makes_no_image(page, webui):
    prepare(page, f"{ORDINARY} # {MEMORIZED}")
    expect_verdict(check(page), "Looks safe")

    (webui.data / "styles.csv").write_text('name,prompt,negative_prompt\npage-test,"{prompt}, small",\n')
    page.locator("#refresh_txt2img_styles").dispatch_event("click")
    choose(page, "txt2img_styles", "page-test")
    prompt_box(page).fill(MEMORIZED)
    checked = check(page)
    expect_verdict(checked, "Alternative ready")
    expect(checked.locator(".prss-prompt")).to_have_text(f"{MEMORIZED}, small")
    assert list(webui.data.glob("outputs/**/*.png")) == []

    foretold = checked.locator(".prss-gauge").first.text_content()
    checked.get_by_role("button", name="Use as prompt").click()
    assert not prompt_box(page).input_value().endswith(", small")
    prompt_box(page).fill(MEMORIZED)
    generate(page)
    expect(cards(page).locator(".prss-gauge").first).to_have_text(foretold)
    expect(cards(page).locator(".prss-gauge").last).to_contain_text("Picture score")


def test_img2img(page, webui, tmp_path):
    open_tab(page, "img2img")
    Image.new("RGB", (128, 128), "grey").save(tmp_path / "grey.png")
    page.locator("#img2img_image input[type=file]").set_input_files(tmp_path / "grey.png")
    prepare(page, MEMORIZED, "img2img")
    expect_verdict(check(page, "img2img"), "Alternative ready")
    generate(page, "img2img")
    expect_verdict(cards(page, "img2img"), "Protected")
    cards(page, "img2img").get_by_role("button").click()
    expect(prompt_box(page, "img2img")).not_to_have_value(MEMORIZED)
    expect(prompt_box(page)).to_have_value("")

    # Masks in the gallery have no infotext, and must not shift the cards.
    open_tab(page, "Inpaint upload", "mode_img2img")
    for name in ("base", "mask"):
        Image.new("RGB", (128, 128), "white").save(tmp_path / f"{name}.png")
        page.locator(f"#img_inpaint_{name} input[type=file]").set_input_files(tmp_path / f"{name}.png")
    prompt_box(page, "img2img").fill(MEMORIZED)
    set_number(page, "img2img_batch_size", 2)
    with webui.configured(return_mask=True):
        generate(page, "img2img")
        expect_verdict(select(page, 2, "img2img"), "Protected")
        expect(select(page, 1, "img2img")).to_have_count(0)


def test_markup_stays_text(page, webui):
    with (
        ChatServer(f'{REWORDED} &lt;i&gt; "x" {MARKUP} <i') as server,
        webui.configured(prss_rewriter="chat", prss_chat_address=server.address, prss_chat_model="markup-test"),
    ):
        prepare(page, f"{MEMORIZED}, {MARKUP}")
        generate(page)
        for card in (cards(page), check(page)):
            expect(card.locator(".prss-prompt")).to_have_text(f"{MEMORIZED}, {MARKUP}")
            assert card.locator("img, .prss-text :is(b, i)").count() == 0
    assert server.requests
    assert page.evaluate("window.ran") is None


def test_by_keyboard_in_a_narrow_window_in_both_themes(page):
    page.set_viewport_size({"width": 400, "height": 900})
    prepare(page, MEMORIZED, tick=False)
    page.locator("#txt2img_prss > .label-wrap").press("Enter")
    expect(page.locator("#txt2img_prss-visible-checkbox")).to_be_checked()
    for _ in range(5):  # the tick box, the choice of what to do (three stops in gradio 4), the button
        if page.evaluate("document.activeElement.id") != "txt2img_prss_check":
            page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    card = page.locator("#txt2img_prss_checked .prss-card")
    expect_verdict(card, "Alternative ready")
    page.locator("#txt2img_prss_advanced > .label-wrap").press("Space")
    expect(page.locator("#txt2img_prss_method")).to_be_visible()

    assert card.evaluate("card => card.scrollWidth - card.clientWidth") <= 0
    assert card.evaluate("card => card.getBoundingClientRect().right") <= 400
    for dark in (False, True):
        page.evaluate("dark => document.body.classList.toggle('dark', dark)", dark)
        colours = card.evaluate("c => [getComputedStyle(c).backgroundColor, getComputedStyle(c.lastChild).color]")
        paper, ink = (sum(map(int, re.findall(r"\d+", colour)[:3])) / 3 for colour in colours)
        assert (ink - paper if dark else paper - ink) > 150


def test_labels_are_translated_and_prompts_are_not(page):
    words = {"Check prompt": "Prüfen", "Alternative ready": "Bereit", **dict.fromkeys(WHOLE.trigger.split(), "Falsch")}
    script = f"Object.defineProperty(window, 'localization', {{get: () => ({json.dumps(words)}), set() {{}}}})"
    page.add_init_script(script)
    page.reload()
    wait_until_loaded(page)
    prepare(page, MEMORIZED)
    expect(page.locator("#txt2img_prss_check")).to_have_text("Prüfen")
    card = check(page)
    expect_verdict(card, "Bereit")
    expect(card.locator(".prss-prompt")).to_have_text(MEMORIZED)
