"""The tab's audits. Each runs in a thread and belongs to a browser, so that it outlasts a reload of the page."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from threading import Event, Lock, Thread

from modules import errors

from ....audit.export import export
from ....audit.ranking import Audit
from ....errors import PrssError, Refused
from .audit_sources import upload_folder

MOST_KEPT = 8


class AuditRun:
    def __init__(self) -> None:
        self.audit, self.failure = Audit([]), ""
        self.stopped, self.finished = Event(), Event()
        # The two tables and the histogram.
        self.files: tuple[Path, ...] = ()

    def run(self, work: Callable[["AuditRun"], Iterator[None]]) -> None:
        try:
            try:
                for _ in work(self):
                    pass
            finally:
                self._export()
        except (PrssError, OSError) as error:
            self.failure = str(error)
        except Exception as error:
            errors.report("PRSS audit failed", exc_info=True)
            self.failure = f"The audit failed. {error!r}"
        finally:
            self.finished.set()

    def _export(self) -> None:
        if self.audit.results:
            (uploads := upload_folder()).mkdir(parents=True, exist_ok=True)
            # It goes with this run, or when the WebUI ends. Gradio 3 keeps copies of its own.
            self.folder = tempfile.TemporaryDirectory(dir=uploads)
            self.files = export(self.audit, Path(self.folder.name))


_runs: dict[str, AuditRun] = {}
_lock = Lock()


def of(browser: str) -> AuditRun | None:
    return _runs.get(browser)


def start(browser: str, work: Callable[[AuditRun], Iterator[None]]) -> AuditRun:
    """A browser has one audit at a time. A second window on the page joins it."""
    with _lock:
        if (run := of(browser)) and not run.finished.is_set():
            return run
        _runs.pop(browser, None)
        if len(_runs) >= MOST_KEPT:
            if not (ended := [name for name, other in _runs.items() if other.finished.is_set()]):
                raise Refused(f"{MOST_KEPT} audits are running on this WebUI. Try again when one has ended.")
            del _runs[ended[0]]
        run = _runs[browser] = AuditRun()
    Thread(target=run.run, args=[work], name="prss-audit", daemon=True).start()
    return run


def stop_all() -> None:
    for run in list(_runs.values()):
        run.stopped.set()
