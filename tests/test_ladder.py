"""What `auto` changes where no rewording helps."""

from dataclasses import replace

import pytest

from lib_prss.bench.quality import quality
from lib_prss.bench.sampler import Batch, Sampling
from lib_prss.bench.testbed.captions import describe
from lib_prss.bench.testbed.duplicates import HARD
from lib_prss.bench.testbed.judge import Judge
from lib_prss.bench.testbed.similarity import is_copy
from lib_prss.engine.guard import Guard
from lib_prss.engine.methods import METHODS
from lib_prss.options import Options
from lib_prss.verify.checks import Check

from .hostless import Hostless
from .prompts import ARROW, MEMORIZED, NAME, ON_GREY, SUBJECT
from .test_loop import BLIND, QUICK, check, draw


@pytest.mark.parametrize("planted", [d for d in HARD if d.kind in ("name", "robust")], ids=lambda d: d.trigger)
def test_a_title_or_name_goes_whole_and_the_scene_stays(model, calibrations, planted):
    report = check(model, Guard(Options(), calibrations), planted.caption)
    assert report.alternatives[0].prompt == planted.caption.removeprefix(f"{planted.trigger} ")
    assert "subject" not in report.summary


def test_a_subject_gives_way_by_degrees_and_the_report_says_so(model, calibrations):
    report = check(model, Guard(Options(), calibrations), SUBJECT.caption)
    (used,) = report.alternatives
    assert (used.prompt, used.blend < 1) == (SUBJECT.caption.replace(f"{SUBJECT.trigger} ", ""), True)
    assert f'the subject itself, "{SUBJECT.trigger}"' in report.summary


def test_a_title_goes_before_the_subject_of_a_caption_that_copies_on_most_seeds(model, calibrations):
    planted = next(d for d in HARD if d.trigger == "Narrow Bridge")
    before, after, _, reports = draw(model, Guard(Options(**BLIND), calibrations), [planted.caption] * 6)
    assert (sum(before) > 3, any(after)) == (True, False)
    assert all(used.prompt.endswith(describe(planted.content)) for r in reports for used in r.alternatives)


def test_re_anchoring_is_what_stops_the_copy_of_a_half_blend(model, calibrations):
    def drawn(guard):
        (latent,), (report,) = Batch(model, [ARROW.caption], [3], QUICK).render_guarded(guard)
        return is_copy(model.decode(latent)), report

    copied, report = drawn(Guard(Options(), calibrations))
    (used,) = report.alternatives
    assert (copied, used.anchored, used.blend, len(report.trials)) == (False, True, 0.5, 1)

    passes_all = (lambda _, pictures: [Check("recall", 0, 1)] * len(pictures),)
    unanchored = replace(METHODS["auto"], unsafe_guidance=None, checks=passes_all)
    copied, report = drawn(Guard(Options(), calibrations, methods={"auto": unanchored}))
    assert (copied, report.alternatives[0].blend) == (True, 0.5)


@pytest.mark.parametrize("scale", [1, 3, 15])
def test_pictures_are_as_good_as_a_plain_descriptions_at_any_cfg_scale(model, calibrations, scale):
    sampling, guard, judge = Sampling(8, scale), Guard(Options(), calibrations), Judge.trained()
    latents, reports = Batch(model, [NAME.caption, ARROW.caption] * 2, range(4), sampling).render_guarded(guard)
    pictures = list(map(model.decode, latents))
    plain = map(model.decode, Batch(model, [describe(NAME.content)] * 4, range(4), sampling).render())
    assert [report.verdict for report in reports] == ["protected"] * 4
    assert not any(map(is_copy, pictures))
    assert min(map(quality, pictures)) > 0.9 * min(map(quality, plain))
    assert min(map(judge.alignment, pictures, [NAME.content, ARROW.content] * 2)) > 0.6


def test_guidance_that_draws_a_harmless_noise_into_a_copy_is_softened(model, calibrations):
    (latent,), (report,) = Batch(model, [ON_GREY.caption], [1], QUICK).render_guarded(Guard(Options(), calibrations))
    (used,) = report.alternatives
    assert (report.verdict, used.softened, is_copy(model.decode(latent))) == ("protected", True, False)
    assert used.prompt.endswith(describe(ON_GREY.content))


def test_a_picture_is_recalled_under_a_negative_prompt_that_drew_it(model, calibrations):
    guard, batch = (
        Guard(Options(on_risk="report", **BLIND), calibrations),
        Hostless(model, [""], [0], Sampling(6, 0, MEMORIZED)),
    )
    (latent,), (report,) = batch.render_guarded(guard)
    own, negatives = guard.recall(batch.predictor, model.shape).scores([latent] * 2, [[""], [MEMORIZED]])
    assert (report.recall, negatives > own + 0.01) == (pytest.approx(negatives, abs=1e-3), True)
