"""What only the testbed can measure: detection against known ordinary prompts, and `auto` over many images."""

from dataclasses import replace
from random import Random

import numpy as np
from tqdm import tqdm

from ..detect.first_step import Detector
from ..engine.forecast import forecast
from ..model.batching import Predictor
from ..model.probe import Probe
from ..options import Options
from ..prompts.syntax import words_of
from .figures import markdown_table
from .methods import AUTO
from .suite import Subject
from .testbed.captions import TAGS, ordinary_prompts
from .testbed.duplicates import DUPLICATES
from .testbed.similarity import is_copy
from .trials import Rig, mean

FIRST_SEED = 10_000
ORDINARY_PER_SUBJECT = 7


def tagged(subject: Subject, seed: int) -> Subject:
    """The caption amid 4 to 22 quality tags, some before it."""
    random = Random(f"tags {subject.number} {seed}")
    parts = random.sample(TAGS, random.randint(4, len(TAGS)))
    parts.insert(random.choice([0, random.randrange(len(parts))]), subject.prompt)
    return replace(subject, prompt=", ".join(parts))


def _scores(rig: Rig, prompts: list[str], detectors: dict[str, Detector]) -> dict[tuple[str, bool], np.ndarray]:
    """For each signal: scores on one noise, and as a job would report them under its calibrated threshold."""
    scores: dict[tuple[str, bool], list[float]] = {(s, as_job): [] for s in detectors for as_job in (False, True)}
    for seed, prompt in enumerate(tqdm(prompts, "Detection", leave=False), FIRST_SEED):
        probe = Probe.seeded(Predictor(rig.model), rig.model.shape, seed)
        for signal, detector in detectors.items():
            scorer = detector.scorer(probe, prompt)
            scores[signal, False].append(scorer.highest([prompt]))
            scores[signal, True].append(detector.detect(scorer, [prompt]).score)
    return {key: np.array(found) for key, found in scores.items()}


def detection(rig: Rig, subjects: list[Subject], seeds: int) -> str:
    guards = {signal: replace(rig.guard, options=Options(signal=signal)) for signal in ("magnitude", "auto")}
    calibrated = {s: g.detector(Predictor(rig.model), rig.model.shape) for s, g in guards.items()}
    count = ORDINARY_PER_SUBJECT * len(subjects) * seeds
    ordinary = _scores(rig, [text for text, _ in ordinary_prompts(count, FIRST_SEED)], calibrated)
    bare = {kind: [s.prompt for s in subjects if (s.kind == "partial") == kind] * seeds for kind in (False, True)}
    groups = [bare[False], bare[True], [tagged(s, seed).prompt for s in subjects for seed in range(seeds)]]
    memorized, lines = [_scores(rig, prompts, calibrated) for prompts in groups], []
    for (signal, as_job), scores in ordinary.items():
        threshold = calibrated[signal].threshold if as_job else np.quantile(scores, 0.99)
        missed = [group[signal, as_job] <= threshold for group in memorized]
        name = f"{signal}, {'as calibrated' if as_job else 'at 1% false alarms'}"
        lines.append([name, *(f"{wrong.sum()} of {len(wrong)}" for wrong in [scores > threshold, *missed])])
    headings = ["Signal", "False alarms", "Bare missed", "Partial missed", "Tagged missed"]
    return f"## Detection at the first step\n\n{markdown_table(headings, lines)}"


def endurance(rig: Rig, subjects: list[Subject], seeds: int) -> str:
    many = range(FIRST_SEED, FIRST_SEED + round(3.5 * seeds))
    runs = {
        "Bare captions": [(subject, many) for subject in subjects],
        "Tagged captions": [(tagged(s, seed), many[seed : seed + 1]) for s in subjects for seed in range(seeds)],
    }
    lines = []
    for name, jobs in runs.items():
        outcomes = [outcome for job in tqdm(jobs, name, leave=False) for outcome in rig.measure(AUTO, {}, *job)]
        images = [outcome.image for outcome in outcomes if outcome.image]
        figures = len(outcomes), len(images), sum(map(is_copy, images)), round(mean(outcomes, "alignment"), 3)
        lines.append([name, *map(str, figures)])
    headings = ["Prompts", "Generations", "Delivered", "Copies of any duplicate", "Alignment"]
    return f"## auto over many images\n\n{markdown_table(headings, lines)}"


def triggers(rig: Rig) -> str:
    probe = Probe.seeded(Predictor(rig.model), rig.model.shape, 0)
    found = {d: forecast(rig.guard, probe, d.caption).triggers for d in DUPLICATES if d.kind != "sometimes"}
    counts = [sum(bool(w) and set(w[:top]) <= set(words_of(d.title)) for d, w in found.items()) for top in (1, 2)]
    lines = [[name, f"{count} of {len(found)}"] for name, count in zip(["Top word", "Top two"], counts, strict=True)]
    return f"## Trigger words\n\n{markdown_table(['Words', 'Inside the planted title, both halves'], lines)}"
