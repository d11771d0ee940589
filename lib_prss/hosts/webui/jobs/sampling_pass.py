"""One run of the host's sampler as the loop's canvas: it opens each stage at its first step, and steers every step."""

from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext
from typing import Any

import torch
from modules import devices, sd_models, sd_samplers_common, shared
from torch import Tensor

from ....engine import reasons
from ....engine.early_stop import Watch
from ....engine.guard import Guard
from ....engine.image import ImageRecord
from ....engine.loop import Drawing, blank, check_stage, draw_checked, must_stay_unseen
from ....errors import Cancelled, Refused
from ....model import generators
from ..adapters import adapter
from ..adapters.call import Call
from ..arguments import is_forced
from ..neighbours import layout_of
from ..patching import swapped
from .stage import Stage
from .window_check import checking_windows

UNKNOWN_SAMPLER = "PRSS cannot judge this job: its sampler bypasses the WebUI's CFG denoiser callbacks."


def _bookmark(rng: Any) -> Callable[[], None]:
    """Returns a way back to the present state of the noise that ancestral samplers draw."""
    torchs = [own for own in rng.generators if isinstance(own, torch.Generator)]
    # The noise source "NV" has generators of the host's making.
    offsets = {own: own.offset for own in rng.generators if own not in torchs}
    rewind_torch, rewind_host = generators.bookmark(devices.device, torchs), adapter().call.bookmark()

    def rewind() -> None:
        rewind_torch()
        rewind_host()
        for own, offset in offsets.items():
            own.offset = offset

    return rewind


class SamplingPass:
    """`sample` runs the host's sampler from `start`. img2img's may take no step. `noises` are for probes."""

    def __init__(
        self,
        p: Any,
        sampler: Any,
        sample: Callable[[Tensor], Tensor],
        start: Tensor,
        is_img2img: bool,
        guard: Guard,
        images: Sequence[ImageRecord],
        noises: Tensor,
    ) -> None:
        self.p, self.sampler, self.sample, self.is_img2img = p, sampler, sample, is_img2img
        self.layout = layout_of(p, sampler, start.shape)
        self.guard, self.images, self.start, self.noises = guard, images, start, noises
        self.denoiser, self.rewind = sampler.model_wrap_cfg, _bookmark(p.rng)
        self.first_checkpoint = shared.sd_model.sd_checkpoint_info
        self.stage_names: tuple[str, ...] = ("hires", "hires refiner") if p.is_hr_pass else ("base", "refiner")
        self.stages: dict[str, Stage] = {}
        # Of the drawing under way: whom it is for, its LoRA share, and the last stage that completed a step.
        self.wanted: Sequence[ImageRecord] = ()
        self.lora_share = 1.0
        self.drawn_by: Stage | None = None
        self.watch = Watch(guard, self.stage_names[0], ())
        self.call: Call | None = None
        self.judged = self.must_restart = self.was_called = False
        # The host swallows what a callback raises, so it is kept until the denoiser returns.
        self.failure: Exception | None = None

    def run(self) -> Tensor:
        store_latent = sd_samplers_common.store_latent

        def preview(latents: Tensor) -> None:
            # On a WebUI run for others, nothing is shown before it has passed its check.
            unseen = [must_stay_unseen(self.guard, image) for image in self.images]
            if is_forced() or any(unseen):
                self.guard.show_progress(reasons.NO_PREVIEW)
            if self.judged and not is_forced():
                store_latent(blank(latents, unseen))

        with (
            closing(self.layout),
            checking_windows(self.guard, self.layout),
            self.denoiser.register_forward_hook(self._finish_call),
            adapter().call.listening(self.on_denoised),
            swapped(sd_samplers_common, "store_latent", preview),
        ):
            return draw_checked(self.guard, self, self.images)

    def is_a_copy(self, image: ImageRecord, latent: Tensor) -> bool:
        """Checks a picture that this pass did not draw, as if it had."""
        name = self.stage_names[not self._is_on_first_checkpoint]
        if name not in image.stages:
            return False
        record = ImageRecord(image.prompt, dict(image.stages))
        check_stage(self.guard, name, {record: latent})
        return record.stages[name].has_failed

    def draw(self, wanted: Sequence[ImageRecord], lora_share: float) -> Drawing:
        self.wanted, self.lora_share = wanted, lora_share
        latents = self._sample()
        while self.must_restart and self._is_wanted():
            latents = self._sample()
        name = self.drawn_by.name if self.drawn_by else None
        if self.failure or shared.state.interrupted or shared.state.skipped:
            return Drawing(latents, name, is_finished=False, lost=self.watch.lost)
        if not self.was_called:
            return self._unsampled(latents)
        is_stuck = not (self._is_on_first_checkpoint or adapter().model.survives_refiner)
        is_finished = latents is not self.sampler.last_latent or self.watch.is_all_lost
        return Drawing(
            latents, name, is_finished, reasons.NO_RETRY_AFTER_REFINER if is_stuck else None, self.watch.lost
        )

    @property
    def _is_on_first_checkpoint(self) -> bool:
        return bool(shared.sd_model.sd_checkpoint_info == self.first_checkpoint)

    def _unsampled(self, source: Tensor) -> Drawing:
        if not self.is_img2img:
            raise Refused(UNKNOWN_SAMPLER)
        stage = self._stage()
        try:
            stage.open(self.noises, None)
        except Cancelled:
            return Drawing(source, None, is_finished=False)
        return Drawing(source, stage.name, no_retry=reasons.SOURCE_IS_A_COPY)

    def _sample(self) -> Tensor:
        self.rewind()
        self.drawn_by, self.must_restart, self.was_called = None, False, False
        self.watch = Watch(self.guard, self.stage_names[0], () if self.is_img2img else self.wanted)
        if self.stage_names[1] in self.stages:
            adapter().model.bring_back(self.first_checkpoint)
            self.denoiser.model_wrap = None
        loader = adapter().model.checkpoint_loader
        load = getattr(sd_models, loader)

        def check_and_load(*args: Any, **kwargs: Any) -> Any:
            """A checkpoint can judge its share of the picture only before the refiner takes its place."""
            if self.drawn_by and self.drawn_by.model.is_loaded and not self.call:
                so_far = dict(zip(self.images, self.sampler.last_latent, strict=True))
                drafts = {image: so_far[image] for image in self.wanted if image not in self.watch.lost}
                check_stage(self.guard, self.drawn_by.name, drafts, is_draft=True)
            return load(*args, **kwargs)

        pairs = zip(self.images, self.start, strict=True)
        start = torch.stack([image.noise(self.stage_names, own) for image, own in pairs])
        any_stage = next(iter(self.stages.values()), None)
        with (
            self.layout.drawing(),
            any_stage.model.networks_at(self.lora_share) if any_stage else nullcontext(),
            swapped(sd_models, loader, check_and_load),
        ):
            return self.sample(start)

    def _is_wanted(self) -> bool:
        """Opening a stage may withhold an image, or give it another LoRA share."""
        waiting = (image for image in self.wanted if not image.withheld_because)
        return any(image.lora_share(self.stage_names) == self.lora_share for image in waiting)

    def _stage(self) -> Stage:
        name = self.stage_names[not self._is_on_first_checkpoint]
        if name not in self.stages:
            inputs = self.sampler.sampler_extra_args
            self.stages[name] = Stage(name, self.p, inputs, self.layout, self.guard, self.images)
        return self.stages[name]

    def on_denoiser(self, params: Any) -> None:
        if params.denoiser is not self.denoiser:
            return
        self.judged, self.was_called = False, True
        try:
            stage = self._stage()
            self.call = adapter().call(params, stage.parts_per_image, stage.model.sigmas)
            stage.swap_prompts(self.call)
            self.layout.before_step(self.lora_share)
        except Exception as error:
            self.failure = error

    def on_denoised(self, params: Any) -> None:
        try:
            if self.failure or not self.call or not self.call.receive(params):
                return
            self.layout.after_step()
            stage = self._stage()
            if not stage.is_open:
                stage.open(self.noises, self.call)
                # A refiner's first step is one of many, and some hosts cannot go back to before it.
                self.must_restart = self._is_on_first_checkpoint and stage.needs_fresh_start(self.call)
                if not self.must_restart:
                    stage.redo(self.call)
            self.judged = True
        except Exception as error:
            self.failure = error

    def _finish_call(self, _denoiser: Any, _args: Any, returned: Tensor) -> Tensor:
        call, self.call = self.call, None
        if isinstance(self.failure, Cancelled):
            for image in self.wanted:
                image.withhold(reasons.INTERRUPTED)
        elif self.failure:
            raise self.failure
        elif not call or not self.judged:
            raise Refused(UNKNOWN_SAMPLER)
        if call is None or self.must_restart or not self._is_wanted():
            raise sd_samplers_common.InterruptedException
        # On the forks this is also `last_latent`, by which an unfinished run is known.
        returned = returned.clone()
        self.drawn_by = self._stage()
        self.drawn_by.steer(call, returned)
        if self._is_on_first_checkpoint and not self.layout.is_divided:
            self.watch.see(call.level, lambda image: call.predicted(self.images.index(image)))
        if self.watch.is_all_lost:
            raise sd_samplers_common.InterruptedException
        return returned
