"""What a person does on the page."""

from io import BytesIO

from PIL import Image
from playwright.sync_api import expect

from .browser import open_tab


def set_number(page, name, value):
    page.locator(f"#{name} input[type=number]").fill(str(value))


def choose(page, name, *choices):
    for choice in choices:
        page.locator(f"#{name} input:visible").click()
        page.locator(f"#{name} li[aria-label='{choice}' i]").click()
        page.locator(f"#{name} input:visible").blur()
        expect(page.locator(f"#{name} li")).to_have_count(0)


def open_settings(page, section):
    open_tab(page, "Settings")
    open_tab(page, section, "settings")


def apply_settings(page):
    page.locator("#settings_result .prose").evaluate("result => result.replaceChildren()")
    page.locator("#settings_submit").click()
    expect(page.locator("#settings_result .prose")).to_contain_text("settings changed")


def prompt_box(page, tab="txt2img"):
    return page.locator(f"#{tab}_prompt textarea")


def prepare(page, prompt, tab="txt2img", tick=True):
    prompt_box(page, tab).fill(prompt)
    for name, value in {"width": 128, "height": 128, "steps": 10, "seed": 1}.items():
        set_number(page, f"{tab}_{name}", value)
    if tick:
        page.locator(f"#{tab}_prss > .label-wrap").click()
        expect(tick_box(page, tab)).to_be_checked()


def tick_box(page, tab="txt2img"):
    return page.locator(f"#{tab}_prss-visible-checkbox")


def choose_on_risk(page, choice, tab="txt2img"):
    page.locator(f"#{tab}_prss_on_risk").get_by_label(choice).check()


def open_advanced(page):
    page.locator("#txt2img_prss_advanced > .label-wrap").click()


def generate(page, tab="txt2img", button="generate"):
    page.locator(f"#html_log_{tab} .performance").evaluate_all("old => old.forEach(node => node.remove())")
    info = page.locator(f"#generation_info_{tab} textarea")
    former = info.input_value()
    page.locator(f"#{tab}_{button}").click()
    # The log is not drawn again for a job that took as long as the last.
    ended = "([log, info, former]) => document.querySelector(log) || info.value !== former"
    page.wait_for_function(ended, arg=[f"#html_log_{tab} .performance", info.element_handle(), former], polling=100)
    expect(page.locator(f"#{tab}_interrupt")).to_be_hidden()


def cards(page, tab="txt2img"):
    return page.locator(f"#{tab}_prss_cards .prss-card:visible")


def select(page, index, tab="txt2img"):
    page.locator(f"#{tab}_gallery .thumbnail-small").nth(index).click()
    return cards(page, tab)


def expect_verdict(card, verdict):
    # Given a list, Playwright waits while the former card, with its several verdicts, is still in view.
    expect(card.locator(".prss-verdict")).to_have_text(verdict if isinstance(verdict, list) else [verdict])


def check(page, tab="txt2img"):
    page.locator(f"#{tab}_prss_check").click()
    return page.locator(f"#{tab}_prss_checked .prose")


def picture(page, tab="txt2img"):
    address = page.locator(f"#{tab}_gallery [data-testid=detailed-image]").get_attribute("src")
    return Image.open(BytesIO(page.request.get(address).body()))


def paste(page, parameters):
    prompt_box(page).fill(parameters)
    page.locator("#tab_txt2img #paste").click()
    expect(prompt_box(page)).not_to_have_value(parameters)


def plot(page, axis, values):
    choose(page, "tab_txt2img #script_list", "X/Y/Z plot")
    choose(page, "script_txt2img_xyz_plot_x_type", axis)
    page.locator("#script_txt2img_xyz_plot_x_values textarea").fill(values)
    page.locator("#script_txt2img_xyz_plot_include_lone_images input").check()


def progress_texts(page):
    """Starts noting all that a progress bar says. The result reads the notes."""
    page.evaluate("""() => {
        opts.live_preview_refresh_period = 20;
        window.said = "";
        onUiUpdate(() => document.querySelectorAll(".progressDiv").forEach(bar => said += bar.innerText));
    }""")
    return lambda: page.evaluate("said")
