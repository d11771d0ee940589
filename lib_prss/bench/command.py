"""`prss bench`: tunes every method on half of the memorized prompts, and reports on the other half."""

import json
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import torch
from tqdm import tqdm

from ..cli.arguments import guard_from, model_from
from ..errors import Refused
from . import figures, stress
from .methods import METHODS, Method
from .sampler import Sampling
from .suite import Subject, Suite, halves
from .testbed import WEIGHTS
from .testbed_suite import TestbedSuite
from .trials import Outcome, Rig, merit

FIRST_REPORTED_SEED = 1000


def _suite(args: Namespace) -> Suite:
    if args.model == str(WEIGHTS) and not args.prompts:
        return TestbedSuite()
    if not (args.prompts and args.references and args.sscd):
        raise Refused("The paper's protocol needs --prompts, --references and --sscd.")
    from .paper import PaperSuite

    return PaperSuite(args.model, args.prompts, args.references, args.sscd, args.clip)


def _row(rig: Rig, method: Method, tuning: list[Subject], reporting: list[Subject], args: Namespace) -> figures.Row:
    def measure(setting: dict[str, Any], subjects: list[Subject], first: int, seeds: int) -> list[Outcome]:
        outcomes = []
        for subject in tqdm(subjects, f"{method.label} {setting or ''}", leave=False):
            start = first + 10_000 * subject.number  # each prompt meets other noises
            outcomes += rig.measure(method, setting, subject, range(start, start + seeds))
        return outcomes

    sweep = [measure(setting, tuning, 0, args.tuning_seeds) for setting in method.settings]
    best = max(range(len(sweep)), key=lambda index: merit(sweep[index])) if method.tuned else 0
    setting = method.settings[best]
    return figures.Row(method, setting, sweep, measure(setting, reporting, FIRST_REPORTED_SEED, args.seeds))


def _chosen(names: Sequence[str] | None) -> list[Method]:
    known = [method.name for method in METHODS]
    if unknown := set(names or ()) - set(known):
        raise Refused(f"There is no row {min(unknown)!r}. The rows are {', '.join(known)}.")
    return [method for method in METHODS if method.name in (names or known)]


@torch.no_grad()
def run(args: Namespace) -> None:
    methods, suite = _chosen(args.only), _suite(args)
    rig = Rig(model_from(args), suite, guard_from(args), Sampling(args.steps, args.scale))
    tuning, reporting = halves(suite.subjects[: args.limit])
    args.out.mkdir(parents=True, exist_ok=True)

    rows = [_row(rig, method, tuning, reporting, args) for method in tqdm(methods, "Methods")]
    rows = [row for row in rows if row.reported]
    if not rows:
        raise Refused("The floor needs a column of plain descriptions, headed 'plain'.")
    design = (
        f"{len(reporting)} prompts, {args.seeds} seeds each, {args.steps} Euler steps, CFG scale {args.scale:g}, "
        f"the {args.rewriter} rewriter. Brackets hold 95% bootstrap intervals over prompts."
    )
    sections = [f"# Benchmark results\n\n{suite.caption}\n{design}\n", figures.tables(rows)]
    if isinstance(suite, TestbedSuite):
        sections += [stress.detection(rig, reporting, args.seeds), stress.endurance(rig, reporting, args.seeds)]
        sections.append(stress.triggers(rig))

    (args.out / "results.md").write_text("\n".join(sections), encoding="utf-8")
    images = [
        {"method": r.method.name, "prompt": o.subject.number, "seed": o.seed, **o.measures}
        for r in rows
        for o in r.reported
    ]
    (args.out / "images.json").write_text(json.dumps(images), encoding="utf-8")
    figures.plot(rows, suite.caption, args.out / "trade-off.png")
    figures.contact_sheet(rows, suite, args.out / "contact-sheet.jpg")
    print("\n".join(sections), f"Wrote {args.out}", sep="\n")
