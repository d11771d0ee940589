"""The whole method on the testbed, with no host."""

from contextlib import contextmanager
from dataclasses import dataclass, field

import pytest
import torch

from lib_prss.bench.testbed.captions import TAGS, describe
from lib_prss.bench.testbed.duplicates import DUPLICATES
from lib_prss.bench.testbed.similarity import is_copy
from lib_prss.bench.trials import counting_rows
from lib_prss.detection import Detector, views
from lib_prss.dossier import INTERRUPTED, MOST_ATTEMPTS
from lib_prss.errors import Cancelled
from lib_prss.guard import Guard
from lib_prss.model import Predictor
from lib_prss.options import Options
from lib_prss.probe import Probe, seeded_noise
from lib_prss.standalone.runner import Batch, Sampling

from .prompts import CLEARLY_SAFE, MEMORIZED, ORDINARY, STUBBORN, WHOLE


@dataclass(frozen=True)
class Scripted:
    texts: tuple
    asked: list = field(default_factory=list, compare=False)
    name = "scripted"

    def rewrite(self, passage, count, check_cancelled):
        self.asked.append(passage.text)
        return list(self.texts)


def check(model, guard, prompt, seed=0):
    return guard.check(Probe(Predictor(model), seeded_noise(seed, model.shape, model.device)), prompt)


def test_the_top_trigger_words_lie_in_the_planted_phrase(model, calibrations):
    guard = Guard(Options(on_risk="report"), calibrations)
    tops = [set(check(model, guard, duplicate.caption).triggers[:2]) for duplicate in DUPLICATES]
    hits = [bool(top) and top <= set(d.title.lower().split()) for top, d in zip(tops, DUPLICATES, strict=True)]
    assert sum(hits) >= 0.9 * len(DUPLICATES)


def test_a_lower_first_step_settles_only_what_is_clearly_safe(model, calibrations):
    noise, sigma = seeded_noise(1, model.shape, model.device), float(model.sigmas[951])
    predictor = Predictor(model)

    def judged(prompts, **options):
        probes = [Probe(predictor, noise, sigma) for _ in prompts]
        detectors = Guard(Options(**options), calibrations).detectors(prompts, probes)
        return [(d.probe.sigma, d.findings(prompt)[0].score) for d, prompt in zip(detectors, prompts, strict=True)]

    (safe_at, score), (flagged_at, _) = judged([CLEARLY_SAFE, MEMORIZED])
    assert (safe_at, flagged_at) == (sigma, model.sigma_max)
    assert judged([CLEARLY_SAFE], threshold=1.25 * score)[0][0] == model.sigma_max


def test_a_lower_first_step_clears_no_duplicate_that_the_top_would_just_flag(model):
    predictor, sigma = Predictor(model), float(model.sigmas[951])
    for seed, duplicate in enumerate(DUPLICATES):
        noise = seeded_noise(seed, model.shape, model.device)
        (found,) = Detector(Probe(predictor, noise), duplicate.caption, "auto").measure([duplicate.caption])
        lower = Detector(Probe(predictor, noise, sigma), duplicate.caption, "auto", 0.999 * found.score)
        assert lower.settling_probe(duplicate.caption).sigma == model.sigma_max


def test_a_caption_amid_tags_is_found_where_m_misses_it(model, calibrations):
    prompt = ", ".join([*TAGS[:12], MEMORIZED, *TAGS[12:]])
    verdicts = [check(model, Guard(Options(signal=s), calibrations), prompt).verdict for s in ("auto", "magnitude")]
    assert verdicts == ["protected", "safe"]


def test_only_the_flagged_passage_goes_to_the_rewriter_and_the_closest_safe_answer_wins(model, calibrations):
    scene = describe(WHOLE.content)
    rewriter = Scripted((f"someone once drew {scene} for a wall", f"poster with {scene}", "a blue dog"))
    report = check(model, Guard(Options(), calibrations, rewriter), f"{MEMORIZED}, my secret, 8k")
    assert rewriter.asked == [MEMORIZED]
    assert report.alternatives[0].prompt == f"poster with {scene}, my secret, 8k"


def test_a_new_seed_costs_one_row_and_gives_what_a_fresh_guard_gives(model, calibrations):
    guard = Guard(Options(), calibrations)
    check(model, guard, MEMORIZED)
    with counting_rows(model.pipeline.unet) as rows:
        remembered = check(model, guard, MEMORIZED, seed=5)
    assert sum(rows) == 2 + 1
    assert remembered == check(model, Guard(Options(), calibrations), MEMORIZED, seed=5)


def test_when_every_attempt_copies_that_image_is_withheld_and_the_rest_kept(model, calibrations, monkeypatch):
    useless = [f"{STUBBORN.caption}, take {word}" for word in TAGS]
    monkeypatch.setattr("lib_prss.proposals.Proposer.propose", lambda *_: useless)
    batch = Batch(model, [STUBBORN.caption, ORDINARY], [0, 1], Sampling(6))
    renders, render = [], batch.render
    monkeypatch.setattr(batch, "render", lambda cases: renders.append(1) or render(cases))
    latents, reports = batch.render_guarded(Guard(Options(), calibrations))
    assert [report.verdict for report in reports] == ["withheld", "safe"]
    assert len(renders) == MOST_ATTEMPTS
    assert not latents[0].any()
    assert latents[1].allclose(render()[1], atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_the_papers_negative_is_never_called_protected(model, calibrations, seed):
    rewriter = Scripted((describe(STUBBORN.content),))
    batch = Batch(model, [STUBBORN.caption], [seed], Sampling(10))
    (latent,), (report,) = batch.render_guarded(Guard(Options(method="paper"), calibrations, rewriter))
    assert report.verdict == "flagged" or not is_copy(model.decode(latent))
    assert report.resemblance > 0.1


def test_an_interrupt_between_attempts_withholds_only_that_image(model, calibrations):
    guard = Guard(Options(), calibrations)
    replay = {check(model, guard, MEMORIZED).alternatives[0].source: MEMORIZED}

    def cancel():
        raise Cancelled

    guard = Guard(Options(replay=replay), calibrations, memory=guard.memory, check_cancelled=cancel)
    check(model, Guard(Options(on_risk="report"), calibrations, memory=guard.memory), MEMORIZED)
    _, reports = Batch(model, [MEMORIZED, ORDINARY], [0, 1], Sampling(6)).render_guarded(guard)
    assert [(report.verdict, report.note) for report in reports] == [("withheld", INTERRUPTED), ("safe", None)]


class WithFewStepLora:
    """The testbed, with sharp detail at every first step that depends on the noise and the text."""

    def __init__(self, model):
        self.model, self.networks = model, "few-step"

    def __getattr__(self, name):
        return getattr(self.model, name)

    def for_shape(self, shape):
        return self

    @contextmanager
    def without_networks(self):
        self.networks = ""
        yield
        self.networks = "few-step"

    def predict(self, conditions, latents, sigma):
        turns = [int(1000 * condition["crossattn"].abs().sum()) for condition in conditions]
        sharp = torch.stack(
            [latent.flatten().roll(turn).view_as(latent) for latent, turn in zip(latents, turns, strict=True)]
        )
        return self.model.predict(conditions, latents, sigma) + bool(self.networks) * 0.25 * sharp / sigma


def test_a_few_step_lora_flags_only_what_two_noises_agree_on(model, calibrations):
    guard, sharp = Guard(Options(), calibrations), WithFewStepLora(model)
    assert [check(sharp, guard, prompt).verdict for prompt in (ORDINARY, MEMORIZED)] == ["safe", "protected"]


@pytest.mark.parametrize("name", ["Mona Lisa", "蒙娜丽莎的微笑油画"])
def test_a_short_name_is_scored_alone(model, name):
    assert name in views(model, f"{name}, highly detailed oil texture, soft cinematic studio lighting, 8k", "auto")
