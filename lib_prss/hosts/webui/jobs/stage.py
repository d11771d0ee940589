"""A stretch of sampling under one checkpoint: the first pass, the hires pass, or the refiner's share of either."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import torch
from modules import extra_networks
from torch import Tensor

from ....detect.first_step import distinct_readings
from ....engine.guard import Guard
from ....engine.image import ImageRecord, StageRecord
from ....engine.loop import open_stage
from ....errors import Refused
from ....mitigate.guidance import Guidance, Step, compose
from ....mitigate.plan import Plan, Request, Source
from ....model.batching import Predictor, Text
from ....model.latents import nominal_side
from ....model.probe import Probe, seeded_noise
from ....model.protocol import Condition, latent_shape, length
from ..adapters import adapter
from ..adapters.call import Call
from ..adapters.model import Part, as_condition, native_side, padded, unmarked
from ..neighbours.layout import Layout
from .sources import skipped_size


def batch_prompts(p: Any) -> list[str]:
    """What this pass encodes, with the LoRA tags still in where no script has changed it since."""
    encoded, typed = (p.hr_prompts, p.all_hr_prompts) if p.is_hr_pass else (p.prompts, p.all_prompts)
    tagged = {
        extra_networks.parse_prompt(text)[0]: text for text in typed[p.iteration * p.batch_size :][: p.batch_size]
    }
    return [tagged.get(text, text) for text in encoded]


def _hires_size(p: Any) -> tuple[int, int]:
    return p.hr_upscale_to_x, p.hr_upscale_to_y


def _judged_size(p: Any, layout: Layout) -> tuple[int, int]:
    """No larger than what the U-Net is shown at a time. People tile a frame that does not fit in memory."""
    whole = _forming_size(p)
    return min(whole, layout.tile or whole, key=math.prod)


def _forming_size(p: Any) -> tuple[int, int]:
    """Memorized pictures form near a model's own size. That is the first pass's, unless it is a small draft."""
    first = skipped_size(p) or (p.width, p.height)
    if not p.is_hr_pass:
        return first
    draft, final = (nominal_side(latent_shape(*size)) for size in (first, _hires_size(p)))
    native = native_side() // 8
    return _hires_size(p) if draft < min(native, final) else first


def _source(p: Any, row: int) -> Source | None:
    """img2img's picture, or the one that the hires button took from the gallery."""
    if not (getattr(p, "init_images", None) or getattr(p, "firstpass_image", None)):
        return None
    latents = getattr(p.sampler.model_wrap_cfg, "init_latent", None)
    return None if latents is None else Source(latents[row % len(latents)], p.denoising_strength)


@dataclass(frozen=True)
class Sections:
    """Texts end to end, each in the tokens of the one that it stands in for. A neighbour finds them by position."""

    asked: tuple[str, ...]
    drawn: tuple[Text, ...]

    def condition(self, predictor: Predictor) -> Condition:
        drawn = list(map(padded, predictor.encode(self.drawn), map(length, predictor.encode(self.asked))))
        return {**drawn[0], "crossattn": torch.cat([section["crossattn"] for section in drawn])}


class Stage:
    """`inputs` are what the sampler hands its denoiser."""

    def __init__(
        self, name: str, p: Any, inputs: Mapping[str, Any], layout: Layout, guard: Guard, images: Sequence[ImageRecord]
    ) -> None:
        self.name, self.layout, self.guard, self.images, self.is_open = name, layout, guard, images, False
        cond, regions = inputs["cond"], [layout.regions(image) for image in range(len(images))]
        last_step = cond.batch[0][0].schedules[-1].end_at_step
        steps = (p.firstpass_steps, last_step) if p.is_hr_pass else (last_step, None)
        self.model = adapter().model(p, _judged_size(p, layout), steps)
        self.model.splits_at_break = layout.splits_at_break
        self.model.region_negatives = list(dict.fromkeys(region.negative for own in regions for region in own))
        self.model.networks += layout.networks
        self.prober = self.encoder = Predictor(self.model)
        if self.model.size != (drawn_size := _hires_size(p) if p.is_hr_pass else (p.width, p.height)):
            self.encoder = Predictor(adapter().model(p, drawn_size, steps))
        self.parts_per_image = [len(parts) for parts in cond.batch]

        scale = getattr(p, "hr_cfg", p.cfg_scale) if p.is_hr_pass else p.cfg_scale
        has_source = p.is_hr_pass or bool(getattr(p, "init_images", None))
        negatives = p.hr_negative_prompts if p.is_hr_pass else p.negative_prompts
        self.requests = [
            Request(
                # The regions' prompts are judged and reworded as further parts of the image's own.
                " AND ".join([prompt, *(region.prompt for region in regions[row])]),
                int(seed),
                negative,
                scale * sum(part.weight for part in self.model.parts(prompt)) < 1,
                has_source,
                _source(p, row),
            )
            for row, (prompt, seed, negative) in enumerate(zip(batch_prompts(p), p.seeds, negatives, strict=True))
        ]
        pairs = zip(cond.batch, regions, strict=True)
        encoded = [part for parts, own in pairs for part in chain(parts, *(region.parts for region in own))]
        self._adopt_conditions(encoded, inputs["uncond"])
        # Before the U-Net's first call: where memory is short, the host would move it out to encode a text.
        key = (self.model.identity, self.model.networks, self.model.size, "")
        self.prober.encoded[""] = guard.memory.get(key, lambda: self.model.encode([""])[0])
        for request in self.requests:
            self.prober.encode(distinct_readings(self.model, request.prompt))
            self.prober.encode(distinct_readings(self.model, request.negative, True))

    def _adopt_conditions(self, encoded: Sequence[Any], uncond: Any) -> None:
        """Takes the host's conditions for the user's texts: those are what must be judged, and they cost nothing."""
        if uncond is None:  # at CFG scale 1 the forks have none
            self.requests = [replace(request, negative="") for request in self.requests]
        else:
            self._adopt([self.model.parts(request.negative, True)[0] for request in self.requests], uncond)
        parts = [part for request in self.requests for part in self.model.parts(request.prompt)]
        self._adopt(parts, [part.schedules for part in encoded])

    def _adopt(self, parts: Sequence[Part], encoded: Sequence[Any]) -> None:
        if [len(part.schedule) for part in parts] != list(map(len, encoded)):
            raise Refused("PRSS cannot judge this job: a script replaced the prompt's conditioning.")
        for part, entries in zip(parts, encoded, strict=True):
            for (_, text), entry in zip(part.schedule, entries, strict=True):
                if text:
                    self.encoder.encoded[text] = unmarked(as_condition(entry.cond))

    def open(self, noises: Tensor, call: Call | None) -> None:
        if noises.shape[-2:] != (shape := latent_shape(*self.model.size))[-2:]:
            noises = torch.stack([seeded_noise(r.seed % 2**63, shape, noises.device) for r in self.requests])
        probes = [self._probe(image, noise, call) for image, noise in enumerate(noises)]
        open_stage(self.guard, self.name, self.images, self.requests, probes)
        self.is_open = True

    def _probe(self, image: int, noise: Tensor, call: Call | None) -> Probe:
        """One that starts with what the host's own call has predicted, where that can be read."""
        top, request = Probe.first_step(self.prober, noise), self.requests[image]
        if (
            call is None
            or not self._is_plain(call)
            or self.encoder is not self.prober
            or call.latent(image).shape != noise.shape
        ):
            return top
        if not call.is_at(image, top) and self.guard.signal.is_published:
            return top
        lent = top if call.is_at(image, top) else Probe(self.prober, call.latent(image).clone(), call.level)
        parts = [*self.model.parts(request.prompt), *self.model.parts(request.negative, True)]
        texts = ["", *(part.text_at(call.step) for part in parts)]
        for text, condition in zip(texts, self.prober.encode(texts), strict=True):
            if (answer := call.answer(image, condition)) is not None:
                lent.learn(text, call.as_clean(image, answer.float()))
        return lent if lent.clean else top

    def _is_plain(self, call: Call) -> bool:
        return not self.layout.is_divided and call.is_plain

    def _planned(self) -> list[tuple[int, StageRecord, Plan]]:
        records = [image.stages[self.name] for image in self.images] if self.is_open else []
        return [(image, record, record.plan) for image, record in enumerate(records) if record.plan]

    def _texts(self, prompt: str, plan: Plan, step: int) -> list[Text]:
        pairs = zip(self.model.parts(prompt), self.model.parts(plan.prompt), strict=True)
        return [self._text(plan, asked.text_at(step), own.text_at(step)) for asked, own in pairs]

    def _text(self, plan: Plan, asked: str, own: str) -> Text:
        sections = tuple(self.model.sections(asked))
        drawn = tuple(map(plan.text, sections, self.model.sections(own)))
        return Sections(sections, drawn) if len(sections) > 1 else drawn[0]

    def swap_prompts(self, call: Call) -> None:
        """Before the host predicts: images that have a plan get its texts."""
        for image, record, plan in self._planned():
            rows, conditions = (
                call.rows[image],
                self.encoder.encode(self._texts(record.request.prompt, plan, call.step)),
            )
            negative = self.encoder.encode([""])[0] if plan.drops_negative else None
            call.replace(rows, conditions[: len(rows)])
            self.layout.replace(image, conditions[len(rows) :], negative)
            if negative and call.params.text_uncond is not None:
                call.replace([call.negative_rows[image]], [negative])

    def needs_fresh_start(self, call: Call) -> bool:
        """Whether new rows cannot put the opening call right. A neighbour's hooks may expect the host's whole batch."""
        plans = [plan for *_, plan in self._planned()]
        return any(plan.drops_negative or plan.seed is not None or not self._is_plain(call) for plan in plans)

    def redo(self, call: Call) -> None:
        """The call that opened the stage ran on the user's prompts. Rows that have a plan are made again."""
        self.swap_prompts(call)
        for image, record, plan in () if self.layout.is_divided else self._planned():
            probe, texts = record.scorer.probe, self._texts(record.request.prompt, plan, call.step)
            if call.is_at(image, probe) and all(text in probe.clean for text in texts):
                call.overwrite(image, call.as_output(image, torch.stack([probe.clean[text] for text in texts])))
            else:
                call.overwrite(image, call.predict(image, [call.condition(row) for row in call.rows[image]]))

    def steer(self, call: Call, returned: Tensor) -> None:
        """After the host's own guidance, so that no CFG shortcut can drop the anchor."""
        for image, record, plan in () if self.layout.is_divided else self._planned():
            if guidance := self.guard.method.guidance(plan):
                guided = call.guided(returned, image)
                call.adjust(returned, image, self._steered(call, image, record, guidance, guided) - guided)

    def _steered(self, call: Call, image: int, record: StageRecord, guidance: Guidance, guided: Tensor) -> Tensor:
        parts, rows = self.model.parts(record.request.prompt), call.rows[image]
        negative = call.negative_rows[image]
        compose_parts = partial(compose, weights=[part.weight for part in parts], base=call.output[negative])

        def predicted(texts: Sequence[str], rows: Sequence[int]) -> Tensor:
            conditions = map(call.in_place_of, rows, self.encoder.encode(texts))
            return torch.cat([call.predict(image, [condition]) for condition in conditions])

        def unconditional() -> Tensor:
            answer = call.answer(image, *self.encoder.encode([""]))
            return predicted([""], rows[:1])[0] if answer is None else answer

        unit = call.level if call.output_is_noise else 1
        return guidance(
            Step(
                guided,
                q=compose_parts(call.output[rows]),
                p=lambda: compose_parts(predicted([part.text_at(call.step) for part in parts], rows)),
                u=unconditional,
                scale=call.scale,
                risk=lambda gap: record.risk(unit * gap),
            )
        )
