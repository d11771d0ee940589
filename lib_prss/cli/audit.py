"""`prss audit`: ranks prompts by how strongly a model has memorized them."""

import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from ..audit.entries import Found
from ..audit.inputs import read_pasted, read_path
from ..audit.ranking import Audit
from ..audit.request import OPTIONS, SIZE
from ..audit.tags import tag
from ..audit.text import decode
from ..errors import Refused
from ..options import Options
from . import judges, surveys


def _read(args: Namespace, source: Path) -> Iterator[Found]:
    if str(source) != "-":
        return read_path(source, partial(surveys.is_input, args))
    if os.environ.get("WORLD_SIZE", "1") != "1":
        raise Refused("Several processes cannot share standard input. Give a file.")
    return read_pasted(decode(sys.stdin.buffer.read(), "Standard input"), "standard input")


def _lines(audit: Audit) -> list[str]:
    rows = (
        f"{r.rank:5}  {'FLAGGED' if r.flagged else 'ok':7}  {r.score:7.3g}  {r.threshold:9.3g}  {r.prompt!r:.100}"
        for r in audit.rows()
    )
    return [f"{'Rank':>5}  {'Verdict':7}  {'Score':>7}  {'Threshold':>9}  Prompt", *rows]


def run(args: Namespace) -> int:
    Options.parse({key: getattr(args, key) for key in OPTIONS})
    files = judges.lora_files(args, [path for path, _ in args.loras])
    tags = "".join(tag(name, weight) for path, weight in args.loras for name in judges.lora_files(args, [path]))
    audit = Audit.of([found for source in args.inputs for found in _read(args, source)], args.signal, tags)
    if not audit.entries:
        raise Refused("Standard input holds no prompts.")

    def load(check_cancelled: Callable[[], None]) -> surveys.Judge:
        judge = judges.LocalJudge(args, files, check_cancelled)
        return surveys.Judge(judge.score, judge.calibrate)

    if args.webui:
        work = partial(surveys.on_webui, audit, judges.remote(args, *SIZE, *OPTIONS).score)
    else:
        work = partial(surveys.on_devices, audit, args, load)
    return surveys.finish(audit, args, work, partial(_lines, audit))
