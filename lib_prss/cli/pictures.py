"""`prss pictures`: whether a model recalls finished pictures, each under its own parameters."""

from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..audit.entries import Omission, Picture
from ..audit.finished import read_finished
from ..audit.folders import MayRead
from ..audit.recollection import Recollection
from ..audit.text import legible
from ..options import Options
from . import judges, surveys


def from_all(
    args: Namespace, read: Callable[[Path, MayRead], Iterable[Picture | Omission]]
) -> Iterator[Picture | Omission]:
    """Among several inputs, a picture's name starts with its input's folder, since two may hold the same name."""
    for path in args.inputs:
        folder = (path if path.is_dir() else path.parent) if len(args.inputs) > 1 else Path()
        for found in read(path, partial(surveys.is_input, args)):
            yield (
                replace(found, name=legible((folder / found.name).as_posix())) if isinstance(found, Picture) else found
            )


def recalling(survey: Recollection, args: Namespace, files: Mapping[str, Path]) -> Callable[[], bool]:
    Options.parse({"false_alarms": args.false_alarms})

    def load(check_cancelled: Callable[[], None]) -> surveys.Judge:
        judge = judges.LocalJudge(args, files, check_cancelled)
        if any(picture.model_hash for picture in survey.questions):
            judge.model_hash = judges.hash_of(Path(args.model))
        return surveys.Judge(judge.recall)

    if args.webui:
        return partial(surveys.on_webui, survey, judges.remote(args, "false_alarms").recall)
    return partial(surveys.on_devices, survey, args, load)


def _lines(survey: Recollection) -> list[str]:
    rows = (
        f"{'FLAGGED' if r.flagged else 'ok':7}  {r.score:5.2f}  {r.threshold:5.2f}  {r.picture}" for r in survey.rows()
    )
    return ["Verdict  Score  Limit  Picture", *rows]


def run(args: Namespace) -> int:
    files = judges.lora_files(args, args.lora)
    survey = Recollection.of(list(from_all(args, read_finished)))
    return surveys.finish(survey, args, recalling(survey, args, files), partial(_lines, survey))
