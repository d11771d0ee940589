"""What became of each image of the latest runs. A script of many jobs hands on too little, and an error nothing."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from modules import progress, shared

from ...errors import PrssError, Withheld
from ...memory import Memory
from ...report import Report

RUNS_KEPT = 16
_runs = Memory(RUNS_KEPT)


@dataclass(frozen=True)
class Outcome:
    """Of one image, or of a job that PRSS stopped for the reason given in the report's place."""

    report: Report | str
    # From 1: among a script's jobs if there are several, and within the job.
    job: int | None = None
    image: int | None = None
    seed: int | None = None


@contextmanager
def recording(p: Any, reports: Mapping[int, Report]) -> Iterator[None]:
    """Adds a job's reports, as they stand when it ends, to the run that it is part of."""
    outcomes: list[Outcome] = _runs.get(progress.current_task, list) if progress.current_task else []
    # The host's scripts say so just before each job. A plot counts its cells row by row, whatever it draws first.
    counted = re.fullmatch(r"(\d+) out of \d+", str(getattr(shared.state, "job", "")))
    job = int(counted[1]) if counted else None
    try:
        yield
    except PrssError as error:
        if not isinstance(error, Withheld):
            outcomes.append(Outcome(str(error), job))
        raise
    finally:
        outcomes += [Outcome(report, job, place + 1, p.all_seeds[place]) for place, report in reports.items()]


def outcomes_of(task: str) -> list[Outcome]:
    return list(_runs.entries.get(task, ()))
