"""One call of a protected pipeline.

The pipeline checks its arguments, encodes the texts and prepares the latents. There the loop takes over, and has the
pipeline sample as often as it needs. The first call then skips its own steps, and decodes the checked latents.
"""

import copy
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from textwrap import shorten
from typing import Any

from torch import Tensor

from ...engine.guard import Guard
from ...engine.image import ImageRecord
from ...engine.loop import draw_checked
from ...engine.reporting import report
from ...errors import Cancelled, Refused
from ...memory import Memory
from ...mitigate.blending import fade
from ...mitigate.plan import Request, Source
from ...model.batching import Predictor
from ...report import Report
from .call_model import CallModel
from .canvas import Job, PipelineCanvas
from .loras import lora_layers, networks_of, scaled
from .output import with_reports
from .start import Start, fresh_seeds
from .support import check_arguments, check_pipeline, is_img2img
from .texts import Texts, read_texts
from .views import with_parts

SDXL_SIZES = ("original_size", "target_size")


class GuardedCall:
    """`pipeline` is the plain one, and `caller` the protected one. `arguments` has every parameter, by name."""

    def __init__(self, guard: Guard, pipeline: Any, caller: Any, arguments: Mapping[str, Any]) -> None:
        check_pipeline(pipeline)
        check_arguments(pipeline, arguments)
        # diffusers visits every layer each time that it is asked for the device.
        self.pipeline = with_parts(pipeline, _execution_device=pipeline._execution_device)
        self.guard, self.caller = guard, caller
        self.lora_scale = (arguments["cross_attention_kwargs"] or {}).get("scale", 1.0)
        self.arguments: dict[str, Any] = {**arguments, "cross_attention_kwargs": None}
        self.seeds = fresh_seeds(arguments["generator"])
        self.encoded: Sequence[Tensor | None] = ()
        self.start: Start | None = None
        self.reports: list[Report] = []

    def run(self) -> Any:
        # Sampling changes the pipeline's scheduler, and this one must stay at the first step.
        scheduler = copy.deepcopy(self.pipeline.scheduler)
        add_noise = scheduler.add_noise

        def noised(sources: Tensor, noises: Tensor, timestep: Tensor) -> Tensor:
            if not len(timestep):
                raise Refused("At this `strength` no step is drawn. Raise it, or `num_inference_steps`.")
            latents = add_noise(sources, noises, timestep)
            self.start = Start(latents, noises, lambda others: add_noise(sources, others, timestep), sources)
            return latents

        def checked_latents(*args: Any, **kwargs: Any) -> Tensor:
            latents = type(self.pipeline).prepare_latents(outer, *args, **kwargs)
            level = scheduler.init_noise_sigma
            return self._draw(self.start or Start(latents, latents / level, lambda others: others * level))

        scheduler.add_noise = noised
        outer = with_parts(
            self.pipeline,
            scheduler=scheduler,
            encode_prompt=self._encode_prompt,
            prepare_latents=checked_latents,
            interrupt=True,
            progress_bar=lambda **_: nullcontext(),
            maybe_free_model_hooks=self.pipeline.maybe_free_model_hooks,
        )
        # The scale holds for the whole call, so that PRSS's own predictions have it too. It cannot move a fused LoRA.
        layers = lora_layers(*networks_of(self.pipeline)) if self.lora_scale != 1 else []
        with scaled([layer for layer in layers if not layer.merged], self.lora_scale):
            output = outer(**self.arguments)
        if not self.reports:
            raise Refused("PRSS cannot judge this call: the pipeline did not prepare its latents in the usual way.")
        return with_reports(output, self.reports)

    def _encode_prompt(self, *args: Any, **kwargs: Any) -> Sequence[Tensor | None]:
        self.encoded = self.pipeline.encode_prompt(*args, **kwargs)
        return self.encoded

    def _draw(self, start: Start) -> Tensor:
        model = CallModel(self.pipeline, start.latents.shape, self.arguments["clip_skip"])
        texts, predictor = read_texts(model, self.arguments, self.encoded), Predictor(model)
        predictor.encoded.update(texts.conditions)
        job = Job(model, predictor, self.arguments, self.encoded, start, self._requests(texts, start))
        guard, images = self._guard_for(texts), [ImageRecord(prompt) for prompt in texts.prompts]
        latents = draw_checked(guard, PipelineCanvas(guard, job, images, self.caller), images)
        self.reports = [_noting_cut(model, report(guard, image)) for image in images]
        return latents

    def _requests(self, texts: Texts, start: Start) -> list[Request]:
        if len(start.latents) != len(texts.prompts):
            raise Refused(f"The call asks for {len(texts.prompts)} images, but starts from {len(start.latents)}.")
        sources: list[Source | None] = [None] * len(texts.prompts)
        if start.sources is not None:
            sources = [Source(latent.float(), self.arguments["strength"]) for latent in start.sources]
        rows = zip(texts.prompts, start.seeds(self.seeds), texts.negatives, sources, strict=True)
        return [
            Request(prompt, seed, negative, has_source=is_img2img(self.pipeline), source=source)
            for prompt, seed, negative, source in rows
        ]

    def _guard_for(self, texts: Texts) -> Guard:
        guard = replace(self.guard, check_cancelled=self._check_cancelled)
        if any(map(self.arguments.get, SDXL_SIZES)) or any(self.arguments.get("crops_coords_top_left", ())):
            guard = replace(guard, memory=Memory())  # what is remembered holds for the usual sizes
        if texts.has_words:
            return guard
        if guard.signal.renders:
            raise Refused(f"The {guard.signal.name} signal needs the prompt's words, and `prompt_embeds` has none.")
        if guard.method.is_published:
            return guard
        # With no words to change, the embedding itself must give way.
        method = replace(guard.method, levers=(*guard.method.levers, fade))
        return replace(guard, methods={guard.options.method: method})

    def _check_cancelled(self) -> None:
        self.guard.check_cancelled()
        if self.pipeline.interrupt:
            raise Cancelled


def _noting_cut(model: CallModel, found: Report) -> Report:
    if not (lost := model.cut_off(found.prompt)):
        return found
    note = f'The text encoder reads {model.most_tokens} tokens, and left out "{shorten(lost, 80)}".'
    return replace(found, note=f"{found.note or ''} {note}".strip())
