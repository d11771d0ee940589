"""`prss overfit`: which epoch of a LoRA to keep, and at what weight."""

from argparse import Namespace
from dataclasses import replace
from functools import partial

from ..audit.datasets import read_dataset
from ..audit.entries import Picture
from ..audit.overfit import Overfit
from . import judges, surveys
from .pictures import recalling


def _lines(report: Overfit) -> list[str]:
    rows = (
        f"{len(t.memorized):9}  {t.mean_score:10.2f}  {t.weight:6g}  {t.lora or '(none)'}" for t in report.tallies()
    )
    return ["Memorized  Mean score  Weight  LoRA", *rows]


def run(args: Namespace) -> int:
    files, side = judges.lora_files(args, args.lora), args.width or args.height
    size = (args.width or side, args.height or side) if side else None
    dataset = read_dataset(args.dataset, args.caption, partial(surveys.is_input, args))
    found = [replace(each, size=size) if isinstance(each, Picture) else each for each in dataset]
    report = Overfit.of_run(found, list(files), args.weights)
    return surveys.finish(report, args, recalling(report, args, files), partial(_lines, report))
