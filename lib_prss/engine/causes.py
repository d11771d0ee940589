"""Finds what brings a memorized picture into an image: its source, the negative prompt, a LoRA, or the prompt."""

from contextlib import suppress
from dataclasses import replace

from torch import Tensor

from ..detect.first_step import SECOND_SEED
from ..errors import Cancelled
from ..model.probe import Probe
from ..prompts.syntax import Prompt
from ..verify.trace import SAME_PICTURE, resemblance
from .guard import Guard
from .image import StageRecord
from .planning import blamed, problem_of
from .reasons import Causes

NETWORK_TAGS = ("<lora:", "<lyco:", "<hypernet:")


def _source_strength(stage: StageRecord, copy: Tensor | None) -> float | None:
    source, pictures = stage.request.source, stage.detection.traces if copy is None else [copy]
    return source.strength if source and resemblance(source.latent, pictures) > SAME_PICTURE else None


def _is_the_negatives(stage: StageRecord, copy: Tensor | None) -> bool:
    request = stage.request
    if copy is None or not request.negative.strip() or (stage.plan and stage.plan.drops_negative):
        return False
    is_drawn_towards = request.negative_attracts and not stage.detection.flagged
    return is_drawn_towards or resemblance(copy, stage.negative_traces) > SAME_PICTURE


def _is_the_loras(stage: StageRecord, copy: Tensor | None) -> bool:
    """Whether the bare checkpoint passes the test that the stage failed."""
    detector, recall, prompt = stage.detector, stage.recall, stage.request.prompt
    if not detector.model.networks or (stage.plan and not stage.plan.lora_share):
        return False
    readings = detector.model.readings(prompt)
    recall.predictor.encode(readings)
    with detector.model.networks_at(0):
        if copy is not None and not stage.detection.flagged:
            return recall.scores([copy], [readings])[0] <= recall.threshold
        probe = Probe.seeded(recall.predictor, recall.shape, SECOND_SEED)
        return detector.scorer(probe, prompt).highest(readings) <= detector.threshold


def _embeddings(guard: Guard, stage: StageRecord, prompt: Prompt) -> tuple[str, ...]:
    """Those that the prompt names, if it is safe without them."""
    names = tuple(dict.fromkeys(text for text in prompt.syntax if text.lower() in prompt.names))
    return names if names and problem_of(guard, stage).own_tracer.is_safe(prompt.without_names()) else ()


def _causes(guard: Guard, stage: StageRecord, copy: Tensor | None) -> Causes:
    # Other words would only hide such a source from the check.
    if (strength := _source_strength(stage, copy)) is not None:
        return Causes(source_strength=strength)
    if stage.matches_only_a_reference:
        return Causes(reference=True)
    found = Causes(negative=_is_the_negatives(stage, copy))
    if found.negative and not stage.detection.flagged:
        return found
    prompt = Prompt(stage.request.prompt, stage.detector.model.names)
    if _is_the_loras(stage, copy):
        tags = (text for text in prompt.syntax if text.startswith(NETWORK_TAGS))
        return replace(found, loras=tuple(dict.fromkeys(tag[1:-1].split(":")[1] for tag in tags)))
    if embeddings := _embeddings(guard, stage, prompt):
        return replace(found, embeddings=embeddings)
    return replace(found, words=True, seed=not stage.detection.flagged)


def diagnosed(guard: Guard, stage: StageRecord, copy: Tensor | None = None) -> StageRecord:
    """The stage with the causes of its flagged first step, or of `copy`. Its checkpoint must be the one loaded."""
    shown = stage if copy is None or stage.traces else replace(stage, copies=(copy.float().cpu(),))
    with suppress(Cancelled):
        stage = replace(stage, causes=_causes(guard, shown, copy))
        # Where PRSS protects, the search for the next plan finds the words.
        if stage.causes and stage.causes.words and guard.options.on_risk != "protect":
            stage = replace(stage, triggers=blamed(guard, shown).triggers)
    return stage
