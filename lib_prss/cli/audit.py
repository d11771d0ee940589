"""`prss audit`: ranks prompts by how strongly a model has memorized them."""

import os
import signal
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from threading import Event

from tqdm import tqdm

from ..audit.entries import Found
from ..audit.export import export
from ..audit.inputs import read_pasted, read_path
from ..audit.ranking import Audit, Subject
from ..audit.remote import score_remotely
from ..audit.request import OPTIONS
from ..audit.text import decode
from ..errors import Cancelled, Refused
from ..options import Options

FLAGGED, NOT_ALL_READ, INTERRUPTED = 1, 2, 130


def _read(source: Path) -> Iterator[Found]:
    if str(source) != "-":
        return read_path(source)
    if os.environ.get("WORLD_SIZE", "1") != "1":
        raise Refused("Several processes cannot share standard input. Give a file.")
    return read_pasted(decode(sys.stdin.buffer.read(), "Standard input"), "standard input")


@contextmanager
def _on_interrupt(action: Callable[[], None]) -> Iterator[None]:
    """Ctrl+C, or a CI job's end."""
    with ExitStack() as restore:
        for number in (signal.SIGINT, signal.SIGTERM):
            restore.callback(signal.signal, number, signal.signal(number, lambda *_: action()))
        yield


def _cancel() -> None:
    raise Cancelled


def _on_webui(audit: Audit, args: Namespace) -> None:
    settings = {key: value for key in ("width", "height", *OPTIONS) if (value := getattr(args, key)) is not None}
    with _on_interrupt(_cancel), tqdm(total=len(audit.prompts), desc="PRSS audit", unit="prompt") as bar:
        for _ in score_remotely(audit, args.webui, os.environ.get("PRSS_WEBUI_AUTH"), settings):
            bar.update(len(audit.results) - bar.n)


def _on_model(audit: Audit, args: Namespace) -> bool:
    """Returns whether this is the main process, which ends up with every process's results."""
    # Slow to import, and not needed to ask a WebUI.
    from accelerate import PartialState
    from accelerate.utils import gather_object
    from torch.cuda import is_available

    from ..audit.scoring import calibrate_first, chunks, score_chunk
    from .arguments import guard_from, model_from

    state, stop = PartialState(cpu=args.device == "cpu" or not (args.device or is_available())), Event()
    if state.num_processes > 1 and state.device.type != "cpu":
        args.device = str(state.device)
    guard = replace(guard_from(args), check_cancelled=lambda: _cancel() if stop.is_set() else None)
    model = model_from(args)
    audit.go_on_with(Subject(str(args.model), 8 * model.shape[-1], 8 * model.shape[-2]))
    # Whole chunks are dealt out, so every prompt is in the same batch however many processes there are.
    share = chunks(audit.prompts, args.signal)[state.process_index :: state.num_processes]
    name = f"PRSS audit, process 1 of {state.num_processes}" if state.num_processes > 1 else "PRSS audit"
    # A process stops between chunks, so that all of them reach the gathering.
    with _on_interrupt(stop.set):
        with state.main_process_first(), suppress(Cancelled):
            calibrate_first(guard, model, model.shape)  # the first calibrates, and the others read that
        with tqdm(total=sum(map(len, share)), desc=name, unit="prompt", disable=not state.is_main_process) as bar:
            for chunk in share:
                if not stop.is_set():
                    audit.add(score_chunk(guard, model, model.shape, chunk))
                    bar.update(len(chunk))
        audit.add(gather_object(list(audit.results.values())))
    state.destroy_process_group()
    return bool(state.is_main_process)


def _show(audit: Audit, args: Namespace) -> None:
    paths = export(audit, args.out)
    print(f"{'Rank':>5}  {'Verdict':7}  {'Score':>7}  {'Threshold':>9}  Prompt")
    for row in audit.ranked()[: args.top]:
        # The quoted form keeps line breaks and control characters out of the terminal.
        verdict, figures = "FLAGGED" if row.flagged else "ok", f"{row.score:7.3g}  {row.threshold:9.3g}"
        print(f"{row.rank:5}  {verdict:7}  {figures}  {row.prompt!r:.100}")
    summary = "".join(sign if sign.isprintable() else " " for sign in audit.summary)  # it holds names of files
    print(f"{summary}\nWrote {', '.join(map(str, paths))}")


def run(args: Namespace) -> int:
    Options.parse({key: getattr(args, key) for key in OPTIONS})
    audit = Audit.of([found for source in args.inputs for found in _read(source)])
    if not audit.entries:
        raise Refused("Standard input holds no prompts.")
    args.out.mkdir(parents=True, exist_ok=True)
    try:
        if args.webui:
            with suppress(Cancelled):
                _on_webui(audit, args)
        elif not _on_model(audit, args):
            return 0  # a launcher ends every process as soon as one fails
    except Exception:
        if audit.results and os.environ.get("RANK", "0") == "0":
            _show(audit, args)
        raise
    _show(audit, args)
    if not audit.is_complete:
        return INTERRUPTED
    if audit.flagged_count > args.allow:
        return FLAGGED
    return NOT_ALL_READ if audit.faults else 0
