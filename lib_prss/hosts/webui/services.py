"""What jobs, the page and the routes share: stored calibrations, remembered searches, and the host's progress bar."""

from functools import cache

from modules import shared

from ...engine.calibrations import CalibrationStore
from ...engine.guard import Guard
from ...errors import Cancelled
from ...memory import Memory
from ...options import Options
from . import settings


@cache
def calibrations() -> CalibrationStore:
    return CalibrationStore(settings.data_folder() / "calibrations")


@cache
def _memories() -> tuple[Memory, Memory]:
    return Memory(), Memory()


def show_progress(message: str) -> None:
    shared.state.textinfo = message and f"PRSS: {message}"


def check_cancelled() -> None:
    if shared.state.interrupted or shared.state.skipped:
        raise Cancelled


def make_guard(options: Options) -> Guard:
    rewriter = settings.make_rewriter(options.rewriter, show_progress)
    return Guard(options, calibrations(), rewriter, *_memories(), show_progress, check_cancelled)
