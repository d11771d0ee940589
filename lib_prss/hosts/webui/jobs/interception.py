"""Runs a job under PRSS by standing in for the host's main loop. A Script's own hooks cannot stop a job."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from modules import processing

from ....engine.guard import Guard
from ....options import Options
from ..patching import swapped
from .job import Job

MainLoop = Callable[[Any], Any]
SAVED_BY_CONTROLNET = "__controlnet_original_process_images_inner"


class Interception:
    """In place from a job's `before_process` to its end, so passes that other scripts run inside it are guarded too."""

    def __init__(self, p: Any, read_options: Callable[[], Options], make_guard: Callable[[Options], Guard]) -> None:
        self.p, self.read_options, self.make_guard = p, read_options, make_guard
        self.main_loop = processing.process_images_inner
        self.jobs: list[Job] = []

    def __call__(self, p: Any) -> Any:
        if self.jobs:
            return self._run_inner(p, self.main_loop)
        try:
            # The job that this was meant for may have failed before it got here.
            options = self.read_options() if p is self.p else Options()
            if not options.enabled:
                return self.main_loop(p)
            with self._behind_controlnet():
                return self._run(p, options, self.main_loop)
        finally:
            self.remove()

    def _behind_controlnet(self) -> AbstractContextManager[None]:
        """For its own pass, ADetailer puts back the main loop that ControlNet saved, and so would step round ours."""
        if not (saved := getattr(processing, SAVED_BY_CONTROLNET, None)):
            return nullcontext()
        return swapped(processing, SAVED_BY_CONTROLNET, partial(self._run_saved, saved))

    def _run_saved(self, saved: MainLoop, p: Any) -> Any:
        # ControlNet itself calls it too, for the job that is already guarded.
        return saved(p) if self._is_guarded(p) else self._run_inner(p, saved)

    def _run(self, p: Any, options: Options, main_loop: MainLoop) -> Any:
        self.jobs.append(Job(p, self.make_guard(options), bool(self.jobs), self._is_guarded))
        try:
            return self.jobs[-1].run(main_loop)
        finally:
            self.jobs.pop()

    def _is_guarded(self, p: Any) -> bool:
        return any(job.p is p for job in self.jobs)

    def _run_inner(self, p: Any, main_loop: MainLoop) -> Any:
        outer = self.jobs[-1]
        try:
            return self._run(p, outer.guard.options, main_loop)
        except Exception as error:
            outer.p.comment(f"PRSS stopped another script's inner pass. {error}")
            raise

    def remove(self) -> None:
        if processing.process_images_inner is self:
            processing.process_images_inner = self.main_loop
        if self in _in_place:
            _in_place.remove(self)


# At most one. It is not looked up in the host, where a neighbour may have taken its place for a while.
_in_place: list[Interception] = []


def current_job() -> Job | None:
    return next((active.jobs[-1] for active in _in_place if active.jobs), None)


def intercept(p: Any, read_options: Callable[[], Options], make_guard: Callable[[Options], Guard]) -> None:
    if current_job() is None:
        stand_down()
        _in_place.append(Interception(p, read_options, make_guard))
        processing.process_images_inner = _in_place[0]


def stand_down() -> None:
    if current_job() is None and _in_place:
        _in_place[0].remove()
