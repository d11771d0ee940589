"""Runs a job under PRSS by standing in for the host's main loop. A Script's own hooks cannot stop a job.

Neighbours keep what they find in the host, and call it or put it back later. So no stand-in here belongs to a job:
each serves whichever job is running when it is called.
"""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from modules import processing, sd_samplers
from torch import Tensor

from ....engine.guard import Guard
from ....errors import Refused
from ....options import Options
from ..patching import pinned, swapped
from .job import Job, Stop

MainLoop = Callable[[Any], Any]
OUTSIDE_MAIN_LOOP = "PRSS cannot judge a pass that a script samples outside the WebUI's main loop."


class Interception:
    """In place from a job's `before_process` to its end, so passes that other scripts run inside it are guarded too."""

    def __init__(self, p: Any, read_options: Callable[[], Options], make_guard: Callable[[Options], Guard]) -> None:
        self.p, self.read_options, self.make_guard = p, read_options, make_guard
        self.jobs: list[Job] = []
        self.pins = ExitStack()

    def install(self) -> None:
        _in_place.append(self)
        self.pins.callback(_in_place.remove, self)
        self.pins.enter_context(pinned(processing, "process_images_inner", self._run_main_loop))
        self.pins.enter_context(pinned(sd_samplers, "create_sampler", _create_sampler))

    def _run_main_loop(self, main_loop: MainLoop, p: Any) -> Any:
        if any(job.p is p for job in self.jobs):  # a neighbour's stand-in has led to ours again
            return main_loop(p)
        if self.jobs:
            return self._run(p, self.jobs[-1].guard.options, main_loop)
        with self.pins:
            # The job that this was meant for may have failed before it got here.
            options = self.read_options() if p is self.p else Options()
            return self._run(p, options, main_loop) if options.enabled else main_loop(p)

    def _run(self, p: Any, options: Options, main_loop: MainLoop) -> Any:
        self.jobs.append(Job(p, self.make_guard(options), self.jobs[-1] if self.jobs else None))
        try:
            with swapped(p, "sample", partial(_sample_batch, p.sample)):
                return self.jobs[-1].run(main_loop)
        finally:
            self.jobs.pop()


def _sample_batch(sample: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    job, run = current_job(), partial(sample, *args, **kwargs)
    return job.sample_batch(run) if job and not job.images else run()


def _create_sampler(create: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    sampler = create(*args, **kwargs)
    if not hasattr(sampler, "is_guarded_by_prss"):  # Tiled Diffusion hands out one sampler again and again
        sampler.is_guarded_by_prss = True
        sampler.sample = partial(_txt2img, sampler, sampler.sample)
        sampler.sample_img2img = partial(_img2img, sampler, sampler.sample_img2img)
    return sampler


def _txt2img(sampler: Any, sample: Callable[..., Tensor], p: Any, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return _run_pass(p, sampler, lambda start: sample(p, start, *args, **kwargs), x, None)


def _img2img(
    sampler: Any, sample: Callable[..., Tensor], p: Any, x: Tensor, noise: Tensor, *args: Any, **kwargs: Any
) -> Tensor:
    return _run_pass(p, sampler, lambda start: sample(p, x, start, *args, **kwargs), noise, x)


def _run_pass(p: Any, sampler: Any, sample: Callable[[Tensor], Tensor], noise: Tensor, source: Tensor | None) -> Tensor:
    if (job := current_job()) is None:
        return sample(noise)
    if job.p is not p or not job.images:
        raise Refused(OUTSIDE_MAIN_LOOP)
    return job.run_pass(sampler, sample, noise, source)


# At most one. It is not looked up in the host, where a neighbour may have taken its place for a while.
_in_place: list[Interception] = []


def current_job() -> Job | None:
    return next((active.jobs[-1] for active in _in_place if active.jobs), None)


def intercept(p: Any, read_options: Callable[[], Options], make_guard: Callable[[Options], Guard]) -> None:
    if current_job() is None:
        stand_down()
        Interception(p, read_options, make_guard).install()


def stand_down() -> None:
    if current_job() is None and _in_place:
        _in_place[0].pins.close()


def on_denoiser(params: Any) -> None:
    """Every step of every sampler comes by here, so this is where a pass that has slipped past the guard shows."""
    if job := current_job():
        if not job.sampling:
            raise Stop(Refused(OUTSIDE_MAIN_LOOP))
        job.sampling.on_denoiser(params)


def on_denoised(params: Any) -> None:
    if (job := current_job()) and job.sampling:
        job.sampling.on_denoised(params)
