"""What became of each image of the latest runs. A script of many jobs hands on too little, and an error nothing."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from modules import progress, shared

from ...errors import PrssError, Withheld
from ...memory import Memory
from ...report import Report
from .host_scripts import selected_script
from .outcome import Outcome

RUNS_KEPT = 16
_runs = Memory(RUNS_KEPT)


@contextmanager
def recording(p: Any, reports: Mapping[int, Report]) -> Iterator[None]:
    """Adds a job's reports, as they stand when it ends, to the run that it is part of."""
    outcomes: list[Outcome] = _runs.get(progress.current_task, list) if progress.current_task else []
    # The host's scripts say so just before each job. A plot counts its cells row by row, whatever it draws first.
    counted = re.fullmatch(r"(\d+) out of \d+", str(getattr(shared.state, "job", "")))
    job = int(counted[1]) if counted else None
    outcome = partial(Outcome, job=job, is_cell=selected_script(p) == "x/y/z plot")
    try:
        yield
    except PrssError as error:
        if not isinstance(error, Withheld):
            outcomes.append(outcome(str(error)))
        raise
    finally:
        outcomes += [outcome(report, image=place + 1, seed=p.all_seeds[place]) for place, report in reports.items()]


def outcomes_of(task: str) -> list[Outcome]:
    return list(_runs.entries.get(task, ()))
