"""Measures what PRSS stops and costs in a real WebUI: python -m tests.benchmarks WEBUI_FOLDER [PART ...]"""

import argparse
import tempfile
from pathlib import Path

from tqdm import tqdm

from lib_prss.bench.figures import markdown_table
from tests.hosts.base import ON
from tests.hosts.real import ON_CUDA

from . import costs, interfaces, protection, surveys
from .rig import Rig, generate

ON_A_PAIR = {
    "safe": costs.safe,
    "flagged": costs.flagged,
    "one-off": costs.one_off,
    "interfaces": interfaces.measure,
    "surveys": surveys.measure,
    "memorized": protection.memorized,
    "guidance": protection.guidance,
    "harmless": protection.harmless,
}
ALONE = {"start-up": costs.start_up, "full-size": costs.full_size_on_a_gpu if ON_CUDA else costs.full_size}
# They give every figure in the README. The first must meet its captions before any other part has.
HEADLINE = ["flagged", "safe", "memorized", "harmless"]


def show(table):
    headings, *lines = ([str(cell) for cell in row] for row in tqdm(table, unit="row", leave=False))
    print(markdown_table(headings, lines), flush=True)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("webui", type=Path)
parser.add_argument("parts", nargs="*", default=HEADLINE, help=f"any of {', '.join([*ON_A_PAIR, *ALONE])}")
args = parser.parse_args()

with tempfile.TemporaryDirectory() as scratch:
    rig = Rig(args.webui.resolve(), Path(scratch))
    if paired := [ON_A_PAIR[part] for part in args.parts if part not in ALONE]:
        with rig.start(with_prss=True) as ours, rig.start(with_prss=False) as bare:
            generate(ours, "warm-up", ON)
            generate(bare, "warm-up")
            for measure in paired:
                show(measure(ours, bare))
    for measure in (ALONE[part] for part in args.parts if part in ALONE):
        show(measure(rig))
