"""Runs a job under PRSS by standing in for the host's main loop. A Script's own hooks cannot stop a job."""

from collections.abc import Callable
from typing import Any

from modules import processing

from ...guard import Guard
from ...options import Options
from .job import Job


class Interception:
    """In place from a job's `before_process` to its end, so passes that other scripts run inside it are guarded too."""

    def __init__(self, p: Any, read_options: Callable[[], Options], make_guard: Callable[[Options], Guard]) -> None:
        self.p, self.read_options, self.make_guard = p, read_options, make_guard
        self.main_loop = processing.process_images_inner
        self.jobs: list[Job] = []

    def __call__(self, p: Any) -> Any:
        if self.jobs:
            return self._run_inner(p)
        try:
            # The job that this was meant for may have failed before it got here.
            options = self.read_options() if p is self.p else Options()
            return self._run(p, options) if options.enabled else self.main_loop(p)
        finally:
            self.remove()

    def _run(self, p: Any, options: Options) -> Any:
        self.jobs.append(Job(p, self.make_guard(options), is_inner=bool(self.jobs)))
        try:
            return self.jobs[-1].run(self.main_loop)
        finally:
            self.jobs.pop()

    def _run_inner(self, p: Any) -> Any:
        outer = self.jobs[-1]
        try:
            return self._run(p, outer.guard.options)
        except Exception as error:
            outer.p.comment(f"PRSS stopped another script's inner pass. {error}")
            raise

    def remove(self) -> None:
        if processing.process_images_inner is self:
            processing.process_images_inner = self.main_loop


def current() -> Interception | None:
    return loop if isinstance(loop := processing.process_images_inner, Interception) else None


def current_job() -> Job | None:
    return active.jobs[-1] if (active := current()) and active.jobs else None


def intercept(p: Any, read_options: Callable[[], Options], make_guard: Callable[[Options], Guard]) -> None:
    if current_job() is None:
        stand_down()
        processing.process_images_inner = Interception(p, read_options, make_guard)


def stand_down() -> None:
    if (active := current()) and not active.jobs:
        active.remove()
