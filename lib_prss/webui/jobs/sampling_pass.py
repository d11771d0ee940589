"""Guards one run of a sampler: judges at its first step, steers every step, and checks what comes out."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from modules import shared
from modules.sd_samplers_common import InterruptedException
from torch import Tensor

from ...dossier import INTERRUPTED, Dossier, blank, render_checked
from ...errors import Cancelled, Refused
from ...guard import Guard
from ..hosts import hypertile
from ..hosts.call import Call
from ..patching import swapped
from .stage import Stage

UNKNOWN_SAMPLER = "PRSS cannot judge this job: its sampler bypasses the WebUI's CFG denoiser callbacks."


def _bookmark(rng: Any) -> Callable[[], None]:
    """Returns a way back to the present state of the noise that ancestral samplers draw."""
    states = [g.get_state() if isinstance(g, torch.Generator) else g.offset for g in rng.generators]
    rewind_tilings = hypertile.bookmark()

    def rewind() -> None:
        rewind_tilings()
        for generator, state in zip(rng.generators, states, strict=True):
            if isinstance(generator, torch.Generator):
                generator.set_state(state)
            else:
                generator.offset = state

    return rewind


class SamplingPass:
    def __init__(self, p: Any, sampler: Any, guard: Guard, dossiers: Sequence[Dossier], noises: Tensor) -> None:
        self.p, self.sampler, self.guard, self.dossiers, self.noises = p, sampler, guard, dossiers, noises
        self.denoiser = sampler.model_wrap_cfg
        self.first_checkpoint = shared.sd_model.sd_checkpoint_info
        self.names = ("hires", "hires refiner") if p.is_hr_pass else ("base", "refiner")
        self.stages: dict[str, Stage] = {}
        self.call: Call | None = None
        self.judged = False
        # The host swallows what a callback raises, so it is kept until the denoiser returns.
        self.failure: Exception | None = None

    def run(self, sample: Callable[[], Tensor], may_take_no_step: bool) -> Tensor:
        rewind, get_pred_x0 = _bookmark(self.p.rng), self.denoiser.get_pred_x0

        def preview(*args: Any) -> Tensor:
            return blank(get_pred_x0(*args), [not self.judged or d.must_stay_unseen for d in self.dossiers])

        def render() -> Tensor:
            rewind()
            if (first := self.stages.get(self.names[0])) and not first.model.is_loaded:
                first.model.load()
                self.denoiser.model_wrap = None
            latents = sample()
            if (
                shared.state.interrupted
                or shared.state.skipped
                or (self.stages and latents is self.sampler.last_latent)
            ):
                self._withhold_unfinished(everything=not self.judged and not self.p.is_hr_pass)
            elif not self.stages:
                if not may_take_no_step:
                    raise Refused(UNKNOWN_SAMPLER)
                self._stage().open(self.guard, self.noises, None)
            return latents

        with self.denoiser.register_forward_hook(self._finish_call), swapped(self.denoiser, "get_pred_x0", preview):
            return render_checked(render, self.dossiers, self.names)

    def _withhold_unfinished(self, everything: bool) -> None:
        for dossier in self.dossiers:
            if everything or dossier.must_stay_unseen:
                dossier.withhold(INTERRUPTED)

    def _stage(self) -> Stage:
        name = self.names[shared.sd_model.sd_checkpoint_info != self.first_checkpoint]
        if name not in self.stages:
            self.stages[name] = Stage(name, self.p, self.sampler.sampler_extra_args["cond"], self.dossiers)
        return self.stages[name]

    def on_denoiser(self, params: Any) -> None:
        if params.denoiser is not self.denoiser:
            return
        self.judged = False
        try:
            stage = self._stage()
            self.call = Call(params, stage.parts_per_image)
            stage.swap_prompts(self.call)
        except Exception as error:
            self.failure = error

    def on_denoised(self, params: Any) -> None:
        if self.failure or not self.call or params.inner_model is not self.denoiser.inner_model:
            return
        try:
            self.call.output, stage = params.x, self._stage()
            if not stage.cases:
                stage.open(self.guard, self.noises, self.call)
                stage.redo(self.call)
            self.judged = True
        except Exception as error:
            self.failure = error

    def _finish_call(self, _denoiser: Any, _args: Any, guided: Tensor) -> Tensor:
        call, self.call = self.call, None
        if isinstance(self.failure, Cancelled):
            self._withhold_unfinished(everything=True)
        elif self.failure:
            raise self.failure
        elif not call or not self.judged:
            raise Refused(UNKNOWN_SAMPLER)
        if call is None or all(dossier.withheld_because for dossier in self.dossiers):
            raise InterruptedException
        scale = self.sampler.sampler_extra_args["cond_scale"] * self.denoiser.cond_scale_miltiplier
        return self._stage().steer(call, guided, scale)
