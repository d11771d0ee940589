"""The card's HTML, and which report goes with which picture."""

from dataclasses import asdict, replace
from html.parser import HTMLParser

import pytest

from lib_prss.hosts.webui import infotext
from lib_prss.hosts.webui.outcome import Outcome
from lib_prss.hosts.webui.page import card, results, unseen
from lib_prss.report import Alternative, Report, Trial

SAFE = Report("safe", "a boat", 0.1, 0.2, 1.0)
PROTECTED = Report(
    "protected",
    "(Blue Lagoon:1.2) poster <lora:lagoon:1>",
    0.6,
    0.2,
    3.0,
    alternatives=[Alternative("base", "(Blue Bay:1.2) poster <lora:lagoon:1>", 0.1, False, "abc")],
    triggers=["lagoon", "blue", "poster"],
    trials=[Trial("Lagoon, blue", 0.5, False), Trial("Blue Bay", 0.1, True)],
    heat=[[0.1, 0.2, 1.0], [0.0, 0.3, 0.2], [0.0, 0.0, 0.1]],
)
WITHHELD = replace(PROTECTED, verdict="withheld", note="Every attempt was a copy.")


class Page(HTMLParser):
    """The text directly inside each kind of tag, and every tag's attributes."""

    def __init__(self, html):
        super().__init__()
        self.open, self.texts, self.attributes = [], {}, {}
        self.feed(html)
        assert self.open == []

    def handle_starttag(self, tag, attributes):
        self.open.append(tag)
        self.attributes.setdefault(tag, []).append(dict(attributes))

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        self.texts.setdefault(self.open[-1], []).append(data)


def test_a_protected_card_shows_the_triggers_the_change_and_the_trials():
    page = Page(card.render(PROTECTED))
    assert (page.texts["mark"], page.texts["del"], page.texts["ins"]) == (["Blue", "Lagoon"], ["Lagoon"], ["Bay"])
    assert page.attributes["button"][0]["data-prompt"] == PROTECTED.alternatives[0].prompt
    assert page.texts["td"] == ["0.5", "Failed", "0.1", "Passed"]
    assert {"0.6", "0.2", "top right"} <= set(page.texts["b"])
    assert page.attributes["details"] == [{}, {}]


def test_the_pictures_own_result_is_on_the_card_and_in_infotext():
    report = replace(SAFE, recall=0.04, recall_threshold=0.25)
    assert {"0.04", "0.25"} <= set(Page(card.render(report)).texts["b"])
    assert read([report]).images == {0: report}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"blend": 0.65}, "65%"),
        ({"lora_share": 0.5}, "50%"),
        ({"softened": True}, "lower CFG scale"),
        ({"drops_negative": True}, "negative prompt"),
        ({"seed": 2**32 - 1}, "another"),
    ],
    ids=str,
)
def test_every_change_is_told_and_survives_infotext(change, words):
    report = replace(PROTECTED, alternatives=[replace(PROTECTED.alternatives[0], **change)])
    for told in (report, read([report]).images[0]):
        assert words in card.render(told)
        assert words in told.summary
    assert words not in card.render(PROTECTED)


def test_a_hires_prompt_is_blamed_and_replaced_alone():
    used = replace(PROTECTED.alternatives[0], stage="hires")
    report = replace(PROTECTED, prompt="a blue boat", hires_prompt=PROTECTED.prompt, stage="hires", alternatives=[used])
    page = Page(card.render(report))
    assert (page.texts["mark"], page.texts["del"]) == (["Blue", "Lagoon"], ["Lagoon"])
    assert (page.texts["button"], "data-hires" in page.attributes["button"][0]) == (["Use as hires prompt"], True)


def test_a_safe_card_is_brief():
    assert not {"details", "button", "mark"} & Page(card.render(SAFE)).attributes.keys()


def test_a_withheld_card_gives_the_reason_and_offers_no_alternative():
    page = Page(card.render(WITHHELD))
    assert WITHHELD.note in page.texts["p"]
    assert "button" not in page.attributes


def test_an_image_interrupted_before_its_check_has_no_gauge():
    assert "score" not in card.render(Report("withheld", "a boat", note="Interrupted."))


def test_a_changed_embedding_offers_nothing_to_reuse():
    report = replace(PROTECTED, alternatives=[Alternative("base", PROTECTED.prompt, 0.1, False, "abc")])
    assert "button" not in Page(card.render(report)).attributes


def test_an_anchored_alternative_comes_with_a_warning():
    report = replace(PROTECTED, alternatives=[replace(PROTECTED.alternatives[0], anchored=True)])
    assert ["may not be safe" in card.render(each) for each in (report, PROTECTED)] == [True, False]


@pytest.mark.parametrize("verdict", card.FOR_CHECK)
def test_a_check_never_speaks_of_an_image_drawn(verdict):
    texts = Page(card.render(replace(PROTECTED, verdict=verdict), checked=True)).texts
    assert texts["strong"] != [verdict.capitalize()]
    assert not any("was drawn" in text or "The image" in text for text in texts["p"])


def test_markup_stays_text_everywhere():
    markup = '"><script>x</script><img src=x> &amp;'
    report = replace(
        PROTECTED,
        prompt=f"script {markup}",
        triggers=["script"],
        note=markup,
        alternatives=[Alternative("base", f"{markup} {markup}", 0.1, False, "abc")],
        trials=[Trial(markup, 0.1, True)],
    )
    page = Page(card.render(report) + card.message(markup) + card.listing("", [markup]) + card.refusal(markup, []))
    assert not {"script", "img"} & page.attributes.keys()
    assert page.attributes["button"][0]["data-prompt"] == report.alternatives[0].prompt
    assert page.texts["p"].count(markup) == 3


def read(shown, reports=(), first=0, outcomes=(), count=None):
    """`shown` has a report for each picture: None for a grid, and text for one that PRSS never saw."""
    params = {}

    def write(report):
        if isinstance(report, str):
            return report
        entries = {key: value for key, value in infotext.entries(report).items() if value}
        text = f"{report.prompt if report else ''}\nNegative prompt: blurry\nSteps: 20, {entries}"
        params[text] = entries
        return text

    extra = {infotext.REPORTS: [asdict(report) for report in reports]} if reports else {}
    info = {"infotexts": [write(r) for r in shown], "index_of_first_image": first, "extra_generation_params": extra}
    return results.read(info, lambda text: params.get(text, {}), outcomes, count)


def test_withheld_images_do_not_shift_the_others():
    outcomes = [Outcome(report) for report in (WITHHELD, PROTECTED, SAFE)]
    found = read([None, PROTECTED, SAFE], first=1, outcomes=outcomes)
    assert found == results.Results({1: PROTECTED, 2: SAFE}, [0], outcomes[:1])


@pytest.mark.parametrize(("texts", "count"), [([None] * 3, 3), ([None, SAFE, WITHHELD], 1)])
def test_images_that_are_only_in_a_plot_are_all_counted(texts, count):
    outcomes = [Outcome(report, cell, image) for cell, report in enumerate([SAFE, WITHHELD], 1) for image in (1, 2)]
    found = read(texts, [SAFE, SAFE], 1, outcomes, count)
    assert (found.images, found.unseen) == ({}, outcomes)
    page = Page("".join(unseen.cards(found.unseen, True, True, card.render)))
    assert (page.texts["strong"], page.texts["b"][0]) == (["Withheld"], "2 (image 1), 2 (image 2)")


def test_a_grid_with_an_images_infotext_has_no_verdict():
    assert read([SAFE, SAFE, PROTECTED], [SAFE, PROTECTED], first=1).grids == [0]


def test_a_script_of_many_jobs_falls_back_on_infotext():
    found = read([None, SAFE, PROTECTED, ""], [WITHHELD, SAFE], first=1)
    assert (found.images[1], found.unseen, list(found.images)) == (SAFE, [], [1, 2])
    assert (found.images[2].summary, found.images[2].prompt) == (PROTECTED.summary, PROTECTED.prompt)
    assert Page(card.render(found.images[2])).texts["ins"] == ["Bay"]


def test_a_replaced_picture_does_not_keep_the_old_report():
    assert read([SAFE, "a PRSS fan\nSteps: 20", PROTECTED], [PROTECTED] * 3).images == {0: SAFE, 2: PROTECTED}


def test_one_infotext_copied_to_every_picture_describes_none():
    assert read([SAFE, SAFE, SAFE]).images == {}
