"""A withheld or flagged image's note names what is truly to blame, and a next step."""

from dataclasses import replace

import pytest

from lib_prss.bench.sampler import Batch, Sampling
from lib_prss.bench.testbed.duplicates import ALBUM_CAPTION
from lib_prss.engine.guard import Guard
from lib_prss.engine.loop import check_stage
from lib_prss.engine.reporting import report
from lib_prss.mitigate.plan import Source
from lib_prss.options import Options

from .hostless import Hostless
from .prompts import MEMORIZED, ORDINARY, PARTIAL, WHOLE

QUICK = Sampling(8)
CAUSES = ("source image", "negative prompt brings", "LoRA", "embedding", "The words")
BOTH_CHECKS = pytest.mark.parametrize("threshold", [None, 1e6], ids=["first step", "picture"])


def named(note):
    return [cause for cause in CAUSES if cause in note]


def blocked(model, calibrations, prompt, sampling=QUICK, **options):
    guard = Guard(Options(on_risk="block", **options), calibrations)
    reports = Hostless(model, [prompt] * 2, [0, 1], sampling).render_guarded(guard)[1]
    return next(report for report in reports if report.verdict == "withheld")


@BOTH_CHECKS
def test_the_words_and_not_a_harmless_lora(with_lora, calibrations, threshold):
    found = blocked(with_lora("album-early", 0.2), calibrations, MEMORIZED, threshold=threshold)
    assert named(found.note) == ["The words"]
    assert any(f'"{word}"' in found.note for word in WHOLE.trigger.lower().split())
    assert "choose protect" in found.note


@BOTH_CHECKS
def test_a_lora_and_not_the_words(with_lora, calibrations, threshold):
    found = blocked(with_lora("collapsed"), calibrations, ALBUM_CAPTION, threshold=threshold)
    assert (named(found.note), found.triggers) == (["LoRA"], [])


def test_the_negative_prompt(model, calibrations):
    found = blocked(model, calibrations, ORDINARY, Sampling(8, 0, PARTIAL.caption))
    assert (named(found.note), found.triggers) == (["negative prompt brings"], [])


def test_an_embedding(model, calibrations, monkeypatch):
    monkeypatch.setattr(model, "names", frozenset({WHOLE.trigger.lower()}))
    found = blocked(model, calibrations, MEMORIZED)
    assert (named(found.note), WHOLE.trigger in found.note) == (["embedding"], True)


@pytest.mark.parametrize(("brought", "cause"), [(MEMORIZED, "source image"), (ORDINARY, "The words")])
def test_the_source_only_if_it_is_the_picture(model, calibrations, brought, cause):
    guard = Guard(Options(on_risk="report", threshold=1e6), calibrations)
    source, copy = (
        Batch(model, [prompt], [seed], QUICK).render()[0] for seed, prompt in enumerate([brought, MEMORIZED])
    )
    (image,) = Batch(model, [MEMORIZED], [0], QUICK).open_images(guard)
    stage = image.stages["base"]
    image.stages["base"] = replace(stage, request=replace(stage.request, has_source=True, source=Source(source, 0.3)))
    check_stage(guard, "base", {image: copy})
    note = report(guard, image).note
    assert (named(note), "strength of 0.3" in note) == ([cause], brought == MEMORIZED)
