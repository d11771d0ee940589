"""Guards one run of the host's main loop, from its first batch to its result."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from modules import extra_networks, sd_samplers, shared
from torch import Tensor

from ....engine.guard import Guard
from ....engine.image import ImageRecord
from ....engine.reasons import INTERRUPTED
from ....engine.reporting import report as report_on
from ....errors import PrssError, Refused, Withheld
from ....model.probe import seeded_noise
from ....model.protocol import latent_shape
from ....options import check_length
from ....report import Report
from .. import infotext, runs
from ..adapters import adapter
from ..patching import swapped
from .sampling_pass import SamplingPass
from .stage import batch_prompts

SCRIPTS_THAT_TAKE_GAPS = ("prompts from file or textbox", "x/y/z plot")


class Job:
    def __init__(self, p: Any, guard: Guard, is_inner: bool, is_guarded: Callable[[Any], bool]) -> None:
        self.p, self.guard, self.is_inner, self.is_guarded = p, guard, is_inner, is_guarded
        # Images go by their place in the job. Finished ones keep only their report.
        self.reports: dict[int, Report] = {}
        self.images: dict[int, ImageRecord] = {}
        self.batch: list[int] = []
        self.noises: Tensor | None = None
        self.sampling: SamplingPass | None = None

    def run(self, main_loop: Callable[[Any], Any]) -> Any:
        adapter()  # refuses an unknown host
        p, create_sampler = self.p, sd_samplers.create_sampler
        for prompt in (p.prompt, getattr(p, "hr_prompt", "")):
            for text in prompt if isinstance(prompt, list) else [prompt]:
                check_length(text or "")

        # Scripts share this dictionary between jobs, and ours must not reach another.
        settings = infotext.settings(self.guard.options)
        p.extra_generation_params = infotext.without_ours(p.extra_generation_params) | settings
        p.extra_generation_params |= infotext.per_image(self._report_for)
        try:
            with (
                nullcontext() if self.is_inner else runs.recording(p, self.reports),
                swapped(sd_samplers, "create_sampler", lambda *a, **k: self._guard_sampler(create_sampler(*a, **k))),
                swapped(p, "sample", partial(self._sample_batch, p.sample)),
            ):
                result = main_loop(p)
        except Exception:
            if p.extra_network_data and not p.disable_extra_networks:
                extra_networks.deactivate(p, p.extra_network_data)
            raise
        finally:
            p.extra_generation_params = infotext.without_ours(p.extra_generation_params) | settings
        return self._finish(result)

    def _guard_sampler(self, sampler: Any) -> Any:
        sample, sample_img2img = sampler.sample, sampler.sample_img2img

        def txt2img(p: Any, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
            return self._run_pass(p, sampler, lambda start: sample(p, start, *args, **kwargs), x, is_img2img=False)

        def img2img(p: Any, x: Tensor, noise: Tensor, *args: Any, **kwargs: Any) -> Tensor:
            return self._run_pass(
                p, sampler, lambda start: sample_img2img(p, x, start, *args, **kwargs), noise, is_img2img=True
            )

        sampler.sample, sampler.sample_img2img = txt2img, img2img
        return sampler

    def _run_pass(
        self, p: Any, sampler: Any, sample: Callable[[Tensor], Tensor], noise: Tensor, is_img2img: bool
    ) -> Tensor:
        if p is not self.p:  # an inner job's, which has wrapped this sampler too
            if not self.is_guarded(p):
                raise Refused("PRSS cannot judge a pass that a script samples outside the WebUI's main loop.")
            return sample(noise)
        if self.noises is None:
            multiplier = getattr(p, "initial_noise_multiplier", 1.0)
            if p.is_hr_pass or not multiplier:  # there is no first-pass noise to probe on
                shape = latent_shape(p.width, p.height)
                self.noises = torch.stack([seeded_noise(seed % 2**63, shape, noise.device) for seed in p.seeds])
            else:
                self.noises = noise / multiplier
        self.sampling = SamplingPass(
            p, sampler, sample, noise, is_img2img, self.guard, list(self.images.values()), self.noises
        )
        try:
            return self.sampling.run()
        except PrssError:
            raise
        except Exception as error:
            raise PrssError(f"The job failed under PRSS, and no unchecked image was kept. {error!r}") from error
        finally:
            self.sampling = None

    def _sample_batch(self, sample: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        p, self.noises = self.p, None
        prompts = enumerate(batch_prompts(p), p.iteration * p.batch_size)
        self.images = {place: ImageRecord(prompt) for place, prompt in prompts}
        self.batch = list(self.images)
        samples = sample(*args, **kwargs)
        if self.noises is None and not shared.state.interrupted:
            raise Refused("PRSS cannot judge this job: a script samples it without the WebUI's samplers.")
        for place, seed in zip(self.batch, p.seeds, strict=True):
            report = self.reports[place] = report_on(self.guard, self.images.pop(place))
            p.comment(f"PRSS, image {place + 1} (seed {seed}): {report.summary}")
            if report.verdict == "withheld" and not self._can_leave_gaps():
                raise Withheld(f"PRSS: {report.note}")
        return samples

    def _can_leave_gaps(self) -> bool:
        """Most scripts pick results by position, such as the tiles of an upscale. In an inner pass ours may not run."""
        if self.is_inner:
            return False
        number = self.p.script_args[0]
        return not number or self.p.scripts.selectable_scripts[number - 1].title().lower() in SCRIPTS_THAT_TAKE_GAPS

    def drop_withheld(self, images: list[Any]) -> None:
        """Takes withheld images, which are blank by now, out of the batch before the host saves it."""
        p, kept = self.p, [row for row, place in enumerate(self.batch) if self.reports[place].verdict != "withheld"]
        if len(kept) == len(self.batch) or len(images) != len(self.batch):
            return
        images[:], self.batch = [images[row] for row in kept], [self.batch[row] for row in kept]
        for name in ("prompts", "negative_prompts", "seeds", "subseeds"):
            setattr(p, name, [getattr(p, name)[row] for row in kept])
        is_last = p.iteration == p.n_iter - 1 or shared.state.interrupted or shared.state.stopping_generation
        if is_last and not self._delivered():  # the host cannot make a grid of nothing
            p.do_not_save_grid = True

    def _delivered(self) -> list[int]:
        return [place for place, report in self.reports.items() if report.verdict != "withheld"]

    def _report_for(self, index: int, in_job: bool) -> Report | None:
        place = index if in_job else self.batch[index]
        return report_on(self.guard, self.images[place]) if place in self.images else self.reports.get(place)

    def _finish(self, result: Any) -> Any:
        reports, delivered = list(self.reports.values()), self._delivered()
        # A script that runs many jobs, such as prompts from file, must get on with the others.
        is_one_of_many = shared.state.job_count > self.p.n_iter * (2 if getattr(self.p, "enable_hr", False) else 1)
        if not delivered and not is_one_of_many and any(report.note != INTERRUPTED for report in reports):
            raise Withheld(f"PRSS: {reports[0].note}")
        if len(delivered) < len(reports):
            for name in ("all_prompts", "all_negative_prompts", "all_seeds", "all_subseeds"):
                setattr(result, name, [getattr(result, name)[place] for place in delivered or [0]])
        if not delivered and is_one_of_many:  # or the host's placeholders would be dealt out to the next images
            result.infotexts, result.all_prompts, result.all_seeds = [], [], []
        result.extra_generation_params = {**self.p.extra_generation_params, **infotext.structured(reports)}
        return result
