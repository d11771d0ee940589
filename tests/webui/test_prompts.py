"""Prompts as people type them, and pasting an image's parameters."""

import pytest

from lib_prss.bench.testbed.captions import TAGS, describe
from lib_prss.bench.testbed.similarity import is_copy
from lib_prss.prompts.syntax import Prompt
from tests.chat_server import ChatServer
from tests.hosts.base import ON, difference
from tests.prompts import MEMORIZED, ORDINARY, STUBBORN, WHOLE

from .checks import assert_protected, assert_stopped, assert_untouched
from .test_jobs import HIRES, IMG2IMG, TWIN

# The host's API cannot read its own "Use same sampler" back from infotext.
UNPASTED = {"hr_sampler_name": None, "hr_scheduler": None}
TAG_LIST = ", ".join(TAGS)
SCENE = describe(STUBBORN.content)
FORMS = {
    "weights": "({title}:1.2) of {scene}, (best quality:1.1)",
    "nested": "((({title}) of [{scene}]))",
    "escaped": r"{title} \(2019\) of {scene}",
    "lora": "<lora:overfitted:0.1> {title} of {scene}",
    "embedding": "{title} of {scene}, my_style-v1.0",
    "break": "masterpiece BREAK {title} of {scene}",
    "and": "{title} of {scene} :0.9 AND beautiful :0.3",
    "and, second": "beautiful :0.3 AND {title} of {scene}",
    "switches out": "[{title} of {scene}:a cat:0.8]",
    "switches in": "[{scene}:{title} of {scene}:1]",
    "alternates": "[{title} of {scene}|{scene}, {title}]",
    "comments": "{title} of {scene} # a note, (unbalanced",
    "line breaks": "masterpiece,\r\n{title} of {scene}\nsharp focus",
    "past 75 tokens": f"{TAG_LIST}, {TAG_LIST}, {{title}} of {{scene}}",
    "amid 300 tokens": f"{TAG_LIST}, {TAG_LIST} BREAK {{title}} of {{scene}} BREAK {TAG_LIST}, {TAG_LIST}",
    "other scripts": "{title} of {scene}, 夜の絵, ночь 🌙",
    "title apart": "{scene}, {title}, masterpiece",
}


@pytest.mark.parametrize("form", FORMS)
def test_the_phrase_is_found_and_the_syntax_survives(webui, form):
    prompt = FORMS[form].format(title=STUBBORN.title, scene=SCENE)
    report = assert_protected(webui, prompt).reports[0]
    used = report["alternatives"][0]["prompt"]
    names = ["my_style-v1.0"]
    assert Prompt(used, names).syntax == Prompt(prompt.split("#")[0], names).syntax
    assert SCENE in used
    assert_untouched(webui, FORMS[form].format(title="a drawing", scene=ORDINARY))


def test_and_on_every_host(host):
    assert_protected(host, f"{MEMORIZED} :0.9 AND beautiful :0.3")


def test_two_memorized_phrases_in_one_prompt(host):
    assert_protected(host, f"{MEMORIZED} AND {STUBBORN.caption} :0.3")


def test_a_prompt_of_too_many_texts_is_refused(host):
    assert_stopped(host.generate(" AND ".join(f"cat {n}" for n in range(65)), steps=1), 422, "64 texts")


def test_a_rewriter_cannot_add_syntax(host):
    reply = f"<lora:collapsed:1> ({SCENE}:1.5) AND [print|a] BREAK __wild__ # note"
    with ChatServer(reply) as server, host.configured(prss_chat_address=server.address, prss_chat_model="m"):
        result = host.generate(STUBBORN.caption, {**ON, "rewriter": "chat", "method": "search"})
    used = result.entries[0]["PRSS prompt"]
    assert used.startswith(SCENE)
    assert not Prompt(used).syntax
    assert "#" not in used
    assert "__" not in used


@pytest.mark.parametrize(
    "job",
    [{}, {"sampler_name": "Euler a", "negative_prompt": "blurry"}, {**HIRES, "hr_prompt": MEMORIZED}],
    ids=["plain", "ancestral", "hires"],
)
def test_pasted_parameters_give_the_same_picture_without_the_llm(webui, job):
    prompt = f'({STUBBORN.caption}:1.1), "quoted"'
    reply = f"{SCENE}, as a print\na red circle in a meadow, as a poster"
    with (
        ChatServer(reply) as server,
        webui.configured(prss_rewriter="chat", prss_chat_address=server.address, prss_chat_model="first"),
    ):
        original = webui.generate(prompt, {**ON, "false_alarms": 0.02}, **job)
        asked = len(server.requests)
        # Under another model's name, no remembered reply can stand in for the pasted one.
        with webui.configured(prss_chat_model="second"):
            pasted = webui.generate(prss=None, infotext=original.infotexts[0], **UNPASTED)
        assert asked == len(server.requests) > 0
    assert "as a print" in original.entries[0]["PRSS prompt"]
    assert difference(original.images[0], pasted.images[0]) == 0
    assert pasted.entries[0]["PRSS false alarms"] == "0.02"
    assert pasted.verdicts == ["protected"]


def test_pasting_into_img2img(webui):
    original = webui.generate(MEMORIZED, **IMG2IMG)
    pasted = webui.generate(prss=None, infotext=original.infotexts[0], prompt=MEMORIZED, **IMG2IMG)
    assert pasted.entries[0]["PRSS prompt"] == original.entries[0]["PRSS prompt"]
    assert len(pasted.reports[0]["trials"]) == 1


@pytest.mark.parametrize(
    "job",
    [{"sampler_name": "Euler a"}, {"refiner_checkpoint": TWIN, "refiner_switch_at": 0.3}],
    ids=["ancestral", "refiner"],
)
@pytest.mark.parametrize("forged", [MEMORIZED, STUBBORN.caption, f"{MEMORIZED} <lora:collapsed:1>"])
def test_a_pasted_alternative_is_still_checked(webui, job, forged):
    original = webui.generate(MEMORIZED, **job)
    source = original.entries[0]["PRSS source"]
    result = webui.generate(MEMORIZED, {**ON, "replay": {source: forged}}, **job)
    if webui.kind != "a1111" and "refiner_checkpoint" in job:
        assert_stopped(result, 403, "cannot try again")
        return
    assert result.verdicts == ["protected"]
    assert not result.reports[0]["trials"][0]["safe"]
    assert not is_copy(result.images[0])
    used = result.entries[0]["PRSS prompt"]
    assert used.endswith(describe(WHOLE.content))
    # The refiner plans for itself, and may have changed the seed.
    typed = webui.generate(used, None, **job)
    assert "PRSS refiner seed" in result.entries[0] or difference(result.images[0], typed.images[0]) <= 2


def test_a_second_attempt_starts_from_the_same_noise(host):
    original = host.generate(MEMORIZED, sampler_name="Euler a")
    retried = host.generate(
        MEMORIZED, {**ON, "replay": {original.entries[0]["PRSS source"]: MEMORIZED}}, sampler_name="Euler a"
    )
    assert not is_copy(retried.images[0])
    assert difference(retried.images[0], original.images[0]) <= 2


def test_a_pasted_alternative_does_not_follow_an_edited_prompt(webui):
    infotext = webui.generate(MEMORIZED).infotexts[0].replace(MEMORIZED, STUBBORN.caption, 1)
    assert SCENE in webui.generate(prss=None, infotext=infotext).entries[0]["PRSS prompt"]


def test_parameters_without_prss_leave_it_off(webui):
    bare = webui.generate(MEMORIZED, None)
    pasted = webui.generate(prss=None, infotext=bare.infotexts[0])
    assert pasted.verdicts == [None]
    assert difference(bare.images[0], pasted.images[0]) == 0
