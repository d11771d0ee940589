"""What became of one image of a run, and which image that was."""

from dataclasses import dataclass

from ...report import Report


@dataclass(frozen=True)
class Outcome:
    # For a job that PRSS refused, the reason stands in the report's place.
    report: Report | str
    # From 1: among a script's jobs if there are several, and within the job.
    job: int | None = None
    image: int | None = None
    seed: int | None = None
    # Whether that script is X/Y/Z plot.
    is_cell: bool = False

    @property
    def verdict(self) -> str:
        return "refused" if isinstance(self.report, str) else self.report.verdict
