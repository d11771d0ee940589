"""Guards one run of a sampler: judges at its first step, steers every step, and checks what comes out."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from modules import devices, sd_samplers_common, shared
from torch import Tensor

from ...dossier import INTERRUPTED, Dossier, blank, render_checked
from ...errors import Cancelled, Refused
from ...guard import Guard
from ..hosts import adapter
from ..hosts.call import Call
from ..patching import swapped
from .stage import Stage

UNKNOWN_SAMPLER = "PRSS cannot judge this job: its sampler bypasses the WebUI's CFG denoiser callbacks."


def _bookmark(rng: Any) -> Callable[[], None]:
    """Returns a way back to the present state of the noise that ancestral samplers draw."""
    states = [g.get_state() if isinstance(g, torch.Generator) else g.offset for g in rng.generators]
    # The forks also draw from torch's own generator.
    generator_of = torch.cuda if devices.device.type == "cuda" else torch
    shared_state, rewind_host = generator_of.get_rng_state(), adapter().call.bookmark()

    def rewind() -> None:
        generator_of.set_rng_state(shared_state)
        rewind_host()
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
        # The stages that may move on to another candidate after a failed check.
        self.retriable = list(self.names)
        self.stages: dict[str, Stage] = {}
        self.call: Call | None = None
        self.judged = False
        # The host swallows what a callback raises, so it is kept until the denoiser returns.
        self.failure: Exception | None = None

    def run(self, sample: Callable[[], Tensor], may_take_no_step: bool) -> Tensor:
        rewind, store_latent = _bookmark(self.p.rng), sd_samplers_common.store_latent

        def preview(latents: Tensor) -> None:
            if self.judged:
                store_latent(blank(latents, [dossier.must_stay_unseen for dossier in self.dossiers]))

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
                self._stage().open(self.noises, None)
            return latents

        with (
            self.denoiser.register_forward_hook(self._finish_call),
            adapter().call.listening(self.on_denoised),
            swapped(sd_samplers_common, "store_latent", preview),
        ):
            return render_checked(render, self.dossiers, self.retriable)

    def _withhold_unfinished(self, everything: bool) -> None:
        for dossier in self.dossiers:
            if everything or dossier.must_stay_unseen:
                dossier.withhold(INTERRUPTED)

    def _stage(self) -> Stage:
        name = self.names[shared.sd_model.sd_checkpoint_info != self.first_checkpoint]
        if name not in self.stages:
            self.stages[name] = Stage(name, self.p, self.sampler.sampler_extra_args["cond"], self.guard, self.dossiers)
            if name != self.names[0] and not self.stages[name].model.survives_refiner:
                self.retriable.clear()
        return self.stages[name]

    def on_denoiser(self, params: Any) -> None:
        if params.denoiser is not self.denoiser:
            return
        self.judged = False
        try:
            stage = self._stage()
            self.call = adapter().call(params, stage.parts_per_image, stage.model.sigmas)
            stage.swap_prompts(self.call)
        except Exception as error:
            self.failure = error

    def on_denoised(self, params: Any) -> None:
        try:
            if self.failure or not self.call or not self.call.receive(params):
                return
            stage = self._stage()
            if not stage.cases:
                stage.open(self.noises, self.call)
                stage.redo(self.call)
            self.judged = True
        except Exception as error:
            self.failure = error

    def _finish_call(self, _denoiser: Any, _args: Any, returned: Tensor) -> Tensor:
        call, self.call = self.call, None
        if isinstance(self.failure, Cancelled):
            self._withhold_unfinished(everything=True)
        elif self.failure:
            raise self.failure
        elif not call or not self.judged:
            raise Refused(UNKNOWN_SAMPLER)
        if call is None or all(dossier.withheld_because for dossier in self.dossiers):
            raise sd_samplers_common.InterruptedException
        # On the forks this is also `last_latent`, by which an unfinished run is known.
        returned = returned.clone()
        self._stage().steer(call, returned)
        return returned
