"""The tab's surveys. Each runs in a thread and belongs to a browser, so that it outlasts a reload of the page."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from threading import Event, Lock, Thread

from modules import errors

from ....audit.export import Exports, export
from ....audit.survey import Survey
from ....errors import PrssError, Refused
from ..surveying import Turns
from .survey_sources import upload_folder

MOST_KEPT = 16
# A form's name, and a browser's secret.
Owner = tuple[str, str]


class Run:
    def __init__(self) -> None:
        self.survey: Survey | None = None
        self.exports: Exports | None = None
        self.failure = self.remark = ""
        self.stopped, self.finished = Event(), Event()
        self.turns = Turns(self.stopped.is_set, lambda remark: setattr(self, "remark", remark))
        (uploads := upload_folder()).mkdir(parents=True, exist_ok=True)
        # It goes with this run, or when the WebUI ends. Gradio 3 keeps copies of its own.
        self.folder = tempfile.TemporaryDirectory(dir=uploads)
        self.scratch = Path(self.folder.name)

    def run(self, work: Callable[["Run"], Iterator[None]]) -> None:
        try:
            try:
                for _ in work(self):
                    pass
            finally:
                self._export()
        except (PrssError, OSError) as error:
            self.failure = str(error)
        except Exception as error:
            errors.report("PRSS failed", exc_info=True)
            self.failure = f"PRSS failed. {error!r}"
        finally:
            self.finished.set()

    def _export(self) -> None:
        if self.survey and self.survey.results:
            self.exports = export(self.survey, self.scratch)


_runs: dict[Owner, Run] = {}
_lock = Lock()


def of(owner: Owner) -> Run | None:
    return _runs.get(owner)


def start(owner: Owner, work: Callable[[Run], Iterator[None]]) -> Run:
    """A browser has one run of each form at a time. A second window on the page joins it."""
    with _lock:
        if (run := of(owner)) and not run.finished.is_set():
            return run
        _runs.pop(owner, None)
        if len(_runs) >= MOST_KEPT:
            if not (ended := [name for name, other in _runs.items() if other.finished.is_set()]):
                raise Refused(f"{MOST_KEPT} checks are running on this WebUI. Try again when one has ended.")
            del _runs[ended[0]]
        run = _runs[owner] = Run()
    Thread(target=run.run, args=[work], name="prss-survey", daemon=True).start()
    return run


def stop_all() -> None:
    for run in list(_runs.values()):
        run.stopped.set()
