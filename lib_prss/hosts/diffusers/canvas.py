"""A pipeline's own sampling as the loop's canvas: it opens the stage at its first step, and steers every step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...engine import reasons
from ...engine.early_stop import Watch
from ...engine.guard import Guard
from ...engine.image import ImageRecord
from ...engine.loop import Drawing, must_stay_unseen, open_stage
from ...errors import Cancelled, Refused
from ...mitigate.plan import Request
from ...model.batching import Predictor
from ...model.generators import bookmark
from ...model.probe import Probe
from .call_model import CallModel
from .callbacks import screened_callbacks
from .loras import describe_loras, networks_of
from .start import Start, listed
from .steering import steered
from .unet_call import UNetCall
from .views import Intercepted, with_parts

STAGE = "base"


class _Abandoned(Exception):
    """The drawing under way is of no more use."""


@dataclass(frozen=True, eq=False)
class Job:
    """A call of the pipeline, up to its first step."""

    model: CallModel
    predictor: Predictor
    arguments: Mapping[str, Any]
    # What `encode_prompt` returned.
    encoded: Sequence[Tensor | None]
    start: Start
    requests: Sequence[Request]


class PipelineCanvas:
    """`caller` is the pipeline that callbacks are handed."""

    stage_names: tuple[str, ...] = (STAGE,)

    def __init__(self, guard: Guard, job: Job, images: Sequence[ImageRecord], caller: Any) -> None:
        self.guard, self.job, self.images = guard, job, images
        self.model, self.pipeline = job.model, job.model.pipeline
        self.callbacks = screened_callbacks(caller, job.arguments, self._unseen)
        self.rewind = bookmark(self.model.device, listed(job.arguments["generator"]))
        # All that has been predicted for each image at the first step.
        self.first_steps: list[Probe] = []
        # Of the drawing under way.
        self.wanted: Sequence[ImageRecord] = ()
        self.lora_share, self.steps, self.watch = 1.0, 0, Watch(guard, STAGE, ())

    def draw(self, wanted: Sequence[ImageRecord], lora_share: float) -> Drawing:
        self.wanted, self.lora_share = wanted, lora_share
        while self._drawn():
            try:
                latents = self._sample()
            except _Abandoned:
                if self.watch.is_all_lost:
                    return Drawing(self.job.start.latents, STAGE, lost=self.watch.lost)
                continue
            except Cancelled:
                return self._interrupted()
            if self.steps < self.pipeline.num_timesteps:
                return self._interrupted()
            no_retry = reasons.INTERRUPTED if self.pipeline.interrupt else None
            return Drawing(latents, STAGE, no_retry=no_retry, lost=self.watch.lost)
        return Drawing(self.job.start.latents, None)

    def _interrupted(self) -> Drawing:
        """An interrupted pipeline hands back its noisy latents, in which a copy can be seen but would pass."""
        for image in self.wanted:
            image.withhold(reasons.INTERRUPTED)
        return Drawing(self.job.start.latents, None, is_finished=False, no_retry=reasons.INTERRUPTED)

    def _drawn(self) -> list[int]:
        """The images that this drawing is for. Opening the stage may withhold one, or give it another LoRA share."""
        waiting = (image for image in self.wanted if not image.withheld_because)
        return [self.images.index(image) for image in waiting if image.lora_share([STAGE]) == self.lora_share]

    def _unseen(self) -> list[bool]:
        drawn = self._drawn()
        return [row not in drawn or must_stay_unseen(self.guard, image) for row, image in enumerate(self.images)]

    def _sample(self) -> Tensor:
        """The whole batch keeps its rows, so that a stochastic scheduler gives each image the same noise each time."""
        self.rewind()
        self.watch = Watch(self.guard, STAGE, ())
        self.steps, job = 0, self.job
        noises = [image.noise([STAGE], own) for image, own in zip(self.images, job.start.noises, strict=True)]
        sampler = with_parts(
            self.pipeline,
            unet=Intercepted(self.pipeline.unet, self._step),
            encode_prompt=lambda *_, **__: [None if values is None else values.clone() for values in job.encoded],
            prepare_latents=lambda *_, **__: job.start.with_noises(torch.stack(noises)),
            maybe_free_model_hooks=lambda: None,
        )
        arguments = {**job.arguments, **self.callbacks, "output_type": "latent", "return_dict": False}
        with self.model.networks_at(self.lora_share):
            loras = self._loras_for_callbacks()
            latents = sampler(**arguments)[0]
            if loras != self._loras_for_callbacks():
                raise Refused("PRSS cannot judge this call: a callback changed the LoRAs.")
        return latents

    def _loras_for_callbacks(self) -> str:
        return describe_loras(networks_of(self.pipeline)) if self.callbacks else ""

    def _step(self, sample: Tensor, timestep: Tensor, **inputs: Any) -> tuple[Tensor]:
        call, output = UNetCall(self.model, len(self.images), sample, timestep, inputs), None
        if not self.first_steps:
            output = call.run(range(len(self.images)))
            self._open(call, output)
        elif self.callbacks:
            self._check_conditions(call)

        stages = {row: self.images[row].stages[STAGE] for row in self._drawn()}
        if not self.steps:
            is_from_noise = self.job.start.sources is None
            self.watch = Watch(self.guard, STAGE, [self.images[row] for row in stages if is_from_noise])
        if output is None:
            output = call.run([row for row, stage in stages.items() if not stage.plan])
        probes = {row: self._probe(call, row) for row, stage in stages.items() if stage.plan}
        for row, guided in steered(self.pipeline, self.guard.method, call, stages, probes).items():
            output[list(call.rows(row))] = guided.to(output)
        self.steps += 1
        self.watch.see(call.sigma, partial(self._predicted, call, output, probes))
        if self.watch.is_all_lost:
            raise _Abandoned
        return (output,)

    def _predicted(self, call: UNetCall, output: Tensor, probes: Mapping[int, Probe], image: ImageRecord) -> Tensor:
        row, stage = self.images.index(image), image.stages[STAGE]
        if stage.plan:
            return probes[row].clean[stage.plan.texts(self.model, stage.request.prompt)[0]]
        return call.as_clean(row, output[call.rows(row)[-1]])

    def _probe(self, call: UNetCall, image: int) -> Probe:
        """Search has already predicted a plan's first step."""
        first = self.first_steps[image]
        is_known = self.lora_share == 1 and first.sigma == call.sigma and first.latent.equal(call.latents[image])
        return first if is_known else Probe(self.job.predictor, call.latents[image], call.sigma)

    def _names(self, call: UNetCall, image: int) -> dict[int, str]:
        """What each of an image's rows was encoded from."""
        request, rows = self.job.requests[image], call.rows(image)
        return {rows[0]: request.negative, rows[-1]: self.model.readings(request.prompt)[0]}

    def _open(self, call: UNetCall, output: Tensor) -> None:
        job = self.job
        self.model.own_frame = frame = call.frame(-1)
        self.first_steps = [Probe(job.predictor, latent, call.sigma) for latent in call.latents]
        for image, probe in enumerate(self.first_steps):
            for row, name in self._names(call, image).items():
                if frame is None or frame.equal(call.added["time_ids"][row]):
                    probe.learn(name, call.as_clean(image, output[row]))

        probes = self.first_steps
        if self.guard.signal.is_published and not probes[0].is_at_top:
            probes = [Probe.first_step(job.predictor, noise) for noise in job.start.noises]
        # A rewriter may draw from the generator that the scheduler uses.
        rewind = bookmark(self.model.device)
        open_stage(self.guard, STAGE, self.images, job.requests, probes)
        rewind()
        plans = [self.images[row].stages[STAGE].plan for row in self._drawn()]
        if not plans or any(plan and plan.seed is not None for plan in plans):
            raise _Abandoned

    def _check_conditions(self, call: UNetCall) -> None:
        """The picture is checked under the texts that were judged, so no others may draw it."""
        for image in range(len(self.images)):
            for row, name in self._names(call, image).items():
                (judged,) = self.job.predictor.encode([name])
                if not all(_is_alike(values, judged[key]) for key, values in call.condition(row).items()):
                    raise Refused("PRSS cannot judge this call: a callback changed `prompt_embeds`.")


def _is_alike(given: Tensor, judged: Tensor) -> bool:
    """Two rows that encode one text may differ by rounding."""
    return given.shape == judged.shape and bool((given - judged).float().norm() <= 0.01 * judged.float().norm())
