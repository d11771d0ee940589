"""What `prss audit`, `overfit`, `pictures` and `compare` share: progress, stopping, several devices, and the result."""

import os
import signal
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from threading import Event
from typing import NamedTuple

from tqdm import tqdm

from ..audit.export import check_spares, export
from ..audit.folders import anything
from ..audit.survey import Answers, Piece, Survey
from ..errors import Cancelled

FLAGGED, NOT_ALL_READ, INTERRUPTED = 1, 2, 130
Answer = Callable[[Piece], Answers]


class Judge(NamedTuple):
    answer: Answer
    # What the first process does for all, such as calibrating.
    prepare: Callable[[], None] = lambda: None


# Given a function that raises once the user has asked to stop.
Load = Callable[[Callable[[], None]], Judge]


@contextmanager
def _on_interrupt(action: Callable[[], None]) -> Iterator[None]:
    """Ctrl+C, or a CI job's end."""
    with ExitStack() as restore:
        for number in (signal.SIGINT, signal.SIGTERM):
            restore.callback(signal.signal, number, signal.signal(number, lambda *_: action()))
        yield


def is_input(args: Namespace, path: Path) -> bool:
    """A check of the current folder must not read what its last run wrote there."""
    return path.name != args.own_folder or path.resolve() != args.out.resolve()


def _cancel() -> None:
    raise Cancelled


def _with_progress(survey: Survey, answer: Answer, pieces: Sequence[Piece] | None, name: str | None) -> None:
    total = len(survey.questions) if pieces is None else sum(len(piece.questions) for piece in pieces)
    with tqdm(total=total, desc=name, unit=survey.unit, disable=not name) as bar:
        for _ in survey.work_through(answer, pieces):
            bar.update(survey.done - bar.n)


def on_webui(survey: Survey, answer: Answer) -> bool:
    with _on_interrupt(_cancel), suppress(Cancelled):
        _with_progress(survey, answer, None, f"PRSS {survey.name}")
    return True


def on_devices(survey: Survey, args: Namespace, load: Load) -> bool:
    """Returns whether this is the main process, which ends up with every process's results."""
    # Slow to import, and not needed to ask a WebUI. Imported any later, `torch.distributed.nn` would hold the process
    # group in its default arguments. Its threads would then outlive Python, which can abort the process as it exits.
    import torch.distributed.nn  # noqa: F401
    from accelerate import PartialState
    from accelerate.utils import gather_object
    from torch.cuda import is_available

    state, stop = PartialState(cpu=args.device == "cpu" or not (args.device or is_available())), Event()
    if not args.device or (state.num_processes > 1 and state.device.type != "cpu"):
        args.device = str(state.device)
    # Whole pieces are dealt out, so every question is in the same batch however many processes there are.
    share, given = survey.pieces()[state.process_index :: state.num_processes], list[Answers]()
    name = f"PRSS {survey.name}" + (f", process 1 of {state.num_processes}" if state.num_processes > 1 else "")

    def check_cancelled() -> None:
        if stop.is_set():
            raise Cancelled

    def answer(piece: Piece) -> Answers:
        check_cancelled()
        given.append(judge.answer(piece))
        return given[-1]

    judge = load(check_cancelled)
    # A process stops between pieces, so that all of them reach the gathering.
    with _on_interrupt(stop.set):
        with state.main_process_first(), suppress(Cancelled):
            judge.prepare()
        _with_progress(survey, answer, share, name if state.is_main_process else None)
        for answers in gather_object(given):
            survey.take(answers)
        state.destroy_process_group()
        for _ in survey.work_through(answer, survey.last_pieces() if state.is_main_process else []):
            pass
    return bool(state.is_main_process)


def _show(survey: Survey, args: Namespace, lines: Callable[[], Sequence[str]]) -> None:
    tables, figures = export(survey, args.out)
    # Prompts and names of files may hold line breaks and control characters.
    for line in (*lines()[: args.top + 1], survey.summary):
        print("".join(sign if sign.isprintable() else " " for sign in line))
    print(f"Wrote {', '.join(map(str, [*tables, *figures]))}")


def finish(survey: Survey, args: Namespace, work: Callable[[], bool], lines: Callable[[], Sequence[str]]) -> int:
    """Does the work, writes as much as got done, and returns the exit status. `lines` start with a heading."""
    check_spares(survey, args.out, [args.dataset] if "dataset" in args else args.inputs, partial(is_input, args))
    if "references" in args:  # that folder is read whole
        check_spares(survey, args.out, [args.references], anything)
    args.out.mkdir(parents=True, exist_ok=True)
    try:
        if not work():
            return 0  # a launcher ends every process as soon as one fails
    except Exception:
        if survey.results and os.environ.get("RANK", "0") == "0":
            _show(survey, args, lines)
        raise
    _show(survey, args, lines)
    if not survey.is_complete:
        return INTERRUPTED
    if survey.flagged_count > args.allow:
        return FLAGGED
    return NOT_ALL_READ if survey.is_doubtful else 0
