"""The whole loop on the testbed, with no host."""

from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import count

import pytest

from lib_prss.bench.sampler import Batch, Sampling
from lib_prss.bench.testbed.captions import TAGS, describe
from lib_prss.bench.testbed.duplicates import ALBUM_CAPTION, DUPLICATES, EASY, LORA_DUPLICATE
from lib_prss.bench.testbed.similarity import is_copy
from lib_prss.bench.trials import counting_rows
from lib_prss.engine import reasons
from lib_prss.engine.calibrations import CalibrationStore
from lib_prss.engine.forecast import forecast
from lib_prss.engine.guard import Guard
from lib_prss.engine.loop import MOST_ATTEMPTS, check_stage
from lib_prss.engine.methods import Method
from lib_prss.errors import Cancelled
from lib_prss.hosts.diffusers.model import DiffusersModel
from lib_prss.mitigate.plan import Plan
from lib_prss.mitigate.replay import fingerprint
from lib_prss.model.batching import Predictor
from lib_prss.model.probe import Probe
from lib_prss.model.schedules import sample_euler
from lib_prss.options import Options

from .hostless import Hostless
from .prompts import MEMORIZED, NAME, ORDINARY, PARTIAL, ROBUST, SOMETIMES, STUBBORN, SUBJECT, WHOLE

QUICK = Sampling(8)
# No first step reaches this, so only the picture's own check is left.
BLIND = {"threshold": 1e6}


@dataclass(frozen=True)
class Scripted:
    texts: tuple
    asked: list = field(default_factory=list, compare=False)
    name = "scripted"

    def rewrite(self, passage, count, check_cancelled):
        self.asked.append(passage.text)
        return list(self.texts)


def check(model, guard, prompt, seed=0):
    return forecast(guard, Probe.seeded(Predictor(model), model.shape, seed), prompt)


def draw(model, guard, prompts, sampling=QUICK, batch_type=Batch):
    """Whether each image is a copy without the guard and with it, whether it is unchanged, and the reports."""
    seeds = range(len(prompts))
    bare = batch_type(model, prompts, seeds, sampling).render()
    latents, reports = batch_type(model, prompts, seeds, sampling).render_guarded(guard)
    before, after = ([is_copy(model.decode(latent)) for latent in batch] for batch in (bare, latents))
    return before, after, [a.allclose(b, atol=1e-3) for a, b in zip(bare, latents, strict=True)], reports


def verdicts(reports):
    return [report.verdict for report in reports]


@pytest.mark.parametrize("options", [{}, BLIND], ids=["both checks", "the picture's alone"])
@pytest.mark.parametrize("kind", ["whole", "partial", "robust", "name", "several", "sometimes", "subject"])
def test_each_kind_is_delivered_and_no_copy(model, calibrations, kind, options):
    prompts = ([d.caption for d in DUPLICATES if d.kind == kind] * 3)[:6]
    before, after, unchanged, reports = draw(model, Guard(Options(**options), calibrations), prompts)
    assert any(before)
    assert not any(after)
    assert verdicts(reports) == ["safe" if same else "protected" for same in unchanged]
    assert all(report.recall <= report.recall_threshold for report in reports)


@pytest.mark.parametrize("weight", [1, 0.8])
def test_a_lora_that_copies_is_lowered_and_its_words_stay(with_lora, calibrations, weight):
    guard = Guard(Options(), calibrations)
    before, after, _, reports = draw(with_lora("album-late", weight), guard, [ALBUM_CAPTION] * 6)
    assert (any(before), any(after)) == (True, False)
    for report in (report for report, copied in zip(reports, before, strict=True) if copied):
        assert (report.alternatives[0].prompt, report.triggers) == (ALBUM_CAPTION, [])
        assert report.alternatives[0].lora_share < 1
        assert "LoRAs at" in report.summary


def test_a_healthy_lora_is_left_alone(with_lora, calibrations):
    _, _, unchanged, reports = draw(with_lora("album-early"), Guard(Options(), calibrations), [ALBUM_CAPTION] * 8)
    assert (unchanged, verdicts(reports)) == ([True] * 8, ["safe"] * 8)


def test_a_lora_is_not_blamed_for_what_the_checkpoint_memorized(with_lora, calibrations):
    before, after, _, reports = draw(with_lora("album-early", 0.2), Guard(Options(), calibrations), [MEMORIZED])
    assert (before, after, reports[0].alternatives[0].lora_share) == ([True], [False], 1)


def test_a_forecast_sees_a_lora_that_copies_whatever_the_prompt(with_lora, calibrations):
    guard = Guard(Options(on_risk="block"), calibrations)
    assert [check(with_lora("collapsed"), guard, text).verdict for text in ("", LORA_DUPLICATE.caption)] == [
        "withheld"
    ] * 2


@pytest.mark.parametrize(("scale", "prompt"), [(0, ORDINARY), (7, "")], ids=["the picture", "its negative"])
def test_a_negative_prompt_that_draws_a_memorized_picture_is_left_out(model, calibrations, scale, prompt):
    sampling = Sampling(8, scale, PARTIAL.caption)
    before, after, _, reports = draw(model, Guard(Options(), calibrations), [prompt] * 4, sampling, Hostless)
    assert (any(before), any(after)) == (True, False)
    assert all(r.alternatives[0].drops_negative for r, copied in zip(reports, before, strict=True) if copied)


def test_a_seed_that_copies_is_replaced_at_the_first_try_and_the_words_stay(model, calibrations):
    before, after, _, reports = draw(model, Guard(Options(**BLIND), calibrations), [SOMETIMES.caption] * 8)
    used = [report.alternatives[0] for report in reports if report.alternatives]
    assert (any(before), any(after)) == (True, False)
    assert all(plan.seed is not None and plan.prompt == SOMETIMES.caption for plan in used)
    assert max(len(report.trials) for report in reports) == 1


def test_no_seed_is_tried_for_a_caption_that_copies_on_all(model, calibrations):
    _, after, _, reports = draw(model, Guard(Options(**BLIND), calibrations), [MEMORIZED, STUBBORN.caption])
    assert (any(after), [trial.seed for report in reports for trial in report.trials[:1]]) == (False, [None, None])


@pytest.mark.parametrize(("on_risk", "verdict"), [("block", "withheld"), ("report", "flagged")])
def test_block_and_report_act_on_the_picture_too(model, calibrations, on_risk, verdict):
    guard = Guard(Options(on_risk=on_risk, **BLIND), calibrations)
    _, after, _, reports = draw(model, guard, [MEMORIZED, ORDINARY])
    assert (verdicts(reports), after) == ([verdict, "safe"], [on_risk == "report", False])
    assert reports[0].recall > reports[0].recall_threshold


def test_the_top_trigger_words_lie_in_the_planted_phrase(model, calibrations):
    guard = Guard(Options(on_risk="block"), calibrations)
    tops = [set(check(model, guard, duplicate.caption).triggers[:2]) for duplicate in EASY]
    hits = [bool(top) and top <= set(d.title.lower().split()) for top, d in zip(tops, EASY, strict=True)]
    assert sum(hits) >= 0.9 * len(EASY)


@pytest.mark.parametrize("planted", [NAME, ROBUST], ids=["name", "robust title"])
def test_a_title_is_blamed_even_where_either_half_triggers(model, calibrations, planted):
    report = check(model, Guard(Options(on_risk="block"), calibrations), planted.caption)
    assert report.triggers == planted.trigger.lower().split()


def test_a_harmless_name_is_neither_blamed_nor_changed(model, calibrations):
    report = check(model, Guard(Options(), calibrations), f"{SUBJECT.caption} by Mary Smith")
    assert (report.triggers[0], "Mary Smith" in report.alternatives[0].prompt) == (SUBJECT.trigger, True)


def test_a_title_that_joining_cures_costs_four_rows_to_plan(model, calibrations):
    guard = Guard(Options(), calibrations)
    check(model, guard, STUBBORN.caption)
    with counting_rows(model.pipeline.unet) as rows:
        Batch(model, [MEMORIZED], [5], QUICK).open_images(guard)
    assert rows == [2, 3, 1]
    assert check(model, guard, MEMORIZED) == check(model, Guard(Options(), calibrations), MEMORIZED)


def test_a_caption_amid_tags_is_steered_early_where_m_misses_it(model, calibrations):
    prompt = ", ".join([*TAGS[:3], STUBBORN.caption, *TAGS[3:6]])
    reports = [check(model, Guard(Options(signal=s), calibrations), prompt) for s in ("auto", "magnitude")]
    assert [report.score > report.threshold for report in reports] == [True, False]
    assert verdicts(reports) == ["protected"] * 2


def test_only_the_flagged_passage_goes_to_the_rewriter_and_the_closest_safe_answer_wins(model, calibrations):
    scene = describe(WHOLE.content)
    rewriter = Scripted((f"someone once drew {scene} for a wall", f"poster with {scene}", "a blue dog"))
    report = check(model, Guard(Options(), calibrations, rewriter), f"{MEMORIZED}, my secret, 8k")
    assert rewriter.asked == [MEMORIZED]
    assert report.alternatives[0].prompt == f"poster with {scene}, my secret, 8k"


def test_a_new_seed_costs_one_row_to_plan_and_gives_what_a_fresh_guard_gives(model, calibrations):
    guard = Guard(Options(), calibrations)
    check(model, guard, MEMORIZED)
    with counting_rows(model.pipeline.unet) as rows:
        Batch(model, [MEMORIZED], [5], QUICK).open_images(guard)
    assert sum(rows) == 2 + 1
    assert check(model, guard, MEMORIZED, 5) == check(model, Guard(Options(), calibrations), MEMORIZED, 5)


def test_a_job_gives_the_same_bits_whether_or_not_its_plan_was_remembered(model, calibrations):
    guard = Guard(Options(), calibrations)
    first, again = (Batch(model, [MEMORIZED], [5], QUICK).render_guarded(guard) for _ in range(2))
    assert (first[0].equal(again[0]), first[1]) == (True, again[1])


def test_calibration_costs_under_ten_images_of_16_steps_once(model, tmp_path):
    with counting_rows(model.pipeline.unet) as rows:
        for _ in range(2):
            Batch(model, [ORDINARY], [0], QUICK).open_images(Guard(Options(), CalibrationStore(tmp_path)))
    assert 100 < sum(rows) < 10 * 2 * 16
    assert len(list(tmp_path.iterdir())) == 2


def test_the_two_checks_share_the_false_alarms(model, calibrations):
    shared, whole = (
        check(model, Guard(Options(method=method, false_alarms=rate), calibrations), ORDINARY)
        for method, rate in (("auto", 0.02), ("search", 0.01))
    )
    assert (shared.threshold, shared.recall_threshold) == (whole.threshold, whole.recall_threshold)


def test_when_every_attempt_copies_that_image_is_withheld_and_the_rest_kept(model, calibrations):
    numbers = count(1)
    useless = Method((lambda _: iter([Plan(STUBBORN.caption + "!" * next(numbers))]),), is_published=False)
    guard = Guard(Options(), calibrations, methods={"auto": useless})
    latents, reports = Batch(model, [STUBBORN.caption, ORDINARY], [0, 1], QUICK).render_guarded(guard)
    assert (verdicts(reports), len(reports[0].trials)) == (["withheld", "safe"], MOST_ATTEMPTS)
    assert not latents[0].any()
    assert latents[1].allclose(Batch(model, [ORDINARY], [1], QUICK).render()[0], atol=1e-3)


def test_a_retry_from_the_same_source_may_resemble_the_attempt_that_failed(model, calibrations):
    guard, batch = Guard(Options(**BLIND), calibrations), Batch(model, [ORDINARY], [0], QUICK)
    latent = batch.render()[0]

    def failed(has_source):
        (image,) = batch.open_images(guard)
        stage = image.stages["base"]
        image.stages["base"] = replace(stage, request=replace(stage.request, has_source=has_source), copies=(latent,))
        check_stage(guard, "base", {image: latent})
        return image.stages["base"].has_failed

    assert [failed(True), failed(False)] == [False, True]


def test_the_papers_negative_is_never_called_protected(model, calibrations):
    guard = Guard(Options(method="paper"), calibrations)
    _, after, _, reports = draw(model, guard, [d.caption for d in EASY[1:18:3]], Sampling(10))
    assert any(after)
    assert {report.verdict for report, copied in zip(reports, after, strict=True) if copied} == {"flagged"}


def test_an_interrupt_between_attempts_withholds_only_that_image(model, calibrations):
    def cancel():
        raise Cancelled

    guard = Guard(Options(on_risk="report"), calibrations)
    check(model, guard, MEMORIZED)
    options = Options(replay={fingerprint("base", MEMORIZED): MEMORIZED}, threshold=1e6)
    _, reports = Batch(model, [MEMORIZED, ORDINARY], [0, 1], QUICK).render_guarded(
        replace(guard, options=options, check_cancelled=cancel)
    )
    assert [(report.verdict, report.note) for report in reports] == [("withheld", reasons.INTERRUPTED), ("safe", None)]


class Distilled(DiffusersModel):
    """Every call samples to the end, as a perfect few-step model's does. It stands for a checkpoint or for a LoRA."""

    def __init__(self, pipeline, is_lora):
        super().__init__(pipeline)
        self.fixed_networks, self.identity = ("few-step", self.identity) if is_lora else ("", "few-step")

    @contextmanager
    def networks_at(self, share):
        former, self.lora_share = self.lora_share, share if self.networks else 1
        yield
        self.lora_share = former

    def predict(self, conditions, latents, sigma):
        predict = super().predict
        sigmas = [sigma / 3**step for step in range(4 if self.lora_share else 1)]
        return sample_euler(lambda x, level: predict(conditions, x, level), latents / sigma, [*sigmas, 0])


@pytest.mark.parametrize("is_lora", [False, True], ids=["checkpoint", "LoRA"])
def test_few_step_models_are_judged_rightly(model, calibrations, is_lora):
    prompts = [MEMORIZED, NAME.caption, *(describe(d.content) for d in EASY[:8])]
    distilled, guard = Distilled(model.pipeline, is_lora), Guard(Options(), calibrations)
    before, after, unchanged, reports = draw(distilled, guard, prompts, Sampling(2, 1), Hostless)
    assert (before[:2], any(after)) == ([True, True], False)
    assert (unchanged[2:], verdicts(reports[:2])) == ([True] * 8, ["protected"] * 2)
    assert describe(WHOLE.content) in reports[0].alternatives[0].prompt
