"""Answers a survey in the WebUI, a piece for each turn in the queue, so that jobs need not wait for its end."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

from modules import shared

from ...audit.comparison import Comparison
from ...audit.ranking import Audit
from ...audit.recalling import Recaller
from ...audit.recollection import Recollection, lacking_lora
from ...audit.scoring import score_piece
from ...audit.survey import MISSING_LORA, Answers, Piece, Subject, Survey
from ...audit.tags import tags_of
from ...engine.guard import Guard
from ...errors import Cancelled, Refused
from ...model.batching import rows_at_once
from ...model.protocol import latent_shape
from . import references, services
from .adapters.model import WebUIModel, batches_both_prompts
from .arguments import read_options
from .prompts import as_sampled
from .standby import missing_loras, standby_model, turn_in_queue

# The host's lock goes back to whoever released it, unless a waiting job has time to wake.
SECONDS_BETWEEN_TURNS = 0.01
# Until each picture's own is known.
ANY_SIZE = (512, 512)
_as_sampled = partial(as_sampled, styles=[])


def find_loras(patterns: Sequence[str]) -> list[str]:
    """The names of the host's LoRAs, where * stands for any text."""
    networks = sys.modules.get("networks")
    if networks:
        networks.list_available_networks()  # a trainer may have just saved one
    known, found = sorted(getattr(networks, "available_networks", ())), list[str]()
    for pattern in patterns:
        wanted = pattern.removesuffix(".safetensors").replace("[", "[[]")
        # The Lora cards write the name that a file was trained under.
        aliases = [pattern] if pattern in getattr(networks, "available_network_aliases", ()) else []
        if not (names := [name for name in known if fnmatchcase(name, wanted)] or aliases):
            raise Refused(f"The WebUI has no LoRA named {pattern!r:.80}. Put its file in the Lora folder.")
        found += names
    return found


@dataclass(frozen=True)
class Turns:
    """Each method yields between turns. It ends early on the host's Interrupt, or once `is_stopped`."""

    is_stopped: Callable[[], bool] = lambda: False
    # Beside the host's own progress bar.
    show_progress: Callable[[str], None] = lambda _: None

    def _progress(self, message: str) -> None:
        self._check_cancelled()
        services.show_progress(message)
        self.show_progress(message)

    def _check_cancelled(self) -> None:
        services.check_cancelled()
        if self.is_stopped():
            raise Cancelled

    def _guard(self, chosen: dict[str, Any]) -> Guard:
        guard = services.make_guard(replace(read_options([chosen]), rewriter="edits"))
        return replace(guard, check_cancelled=self._check_cancelled, show_progress=self._progress)

    def _run(self, survey: Survey, answer: Callable[[Piece], Answers]) -> Iterator[None]:
        was_interrupted = False

        def in_turn(piece: Piece) -> Answers:
            nonlocal was_interrupted
            if was_interrupted:  # the next turn would clear the host's flag
                raise Cancelled
            with turn_in_queue(f"prss {survey.name}"):
                shared.state.job_no, shared.state.job_count = survey.done, len(survey.questions)
                self._progress(f"auditing ({survey.done:,} of {len(survey.questions):,})")
                self.show_progress("")
                answers = answer(piece)
                was_interrupted = shared.state.interrupted or shared.state.skipped
            time.sleep(SECONDS_BETWEEN_TURNS)
            return answers

        return survey.work_through(in_turn)

    def audit(self, audit: Audit, size: tuple[int, int], chosen: dict[str, Any]) -> Iterator[None]:
        guard = self._guard(chosen)
        audit.signal = guard.options.signal

        def score(piece: Piece) -> Answers:
            with _model(size, piece.questions[0]) as (model, missing):
                results = score_piece(guard, model, latent_shape(*size), piece, _as_sampled)
            return Answers(results, Subject(model.checkpoint.name, *size), [MISSING_LORA + name for name in missing])

        audit.as_sampled = _as_sampled
        return self._run(audit, score)

    def recall(self, survey: Recollection, chosen: dict[str, Any]) -> Iterator[None]:
        recaller = Recaller(self._guard(chosen), _as_sampled)

        def recall(piece: Piece) -> Answers:
            first = piece.questions[0]
            with _model(first.size or ANY_SIZE, first.prompt) as (model, missing):
                results = lacking_lora(piece, missing[0]) if missing else recaller(model, piece.questions)
            return Answers(results, Subject(model.checkpoint.name, model_hash=model.checkpoint.shorthash))

        survey.as_sampled = _as_sampled
        return self._run(survey, recall)

    def compare(self, survey: Comparison, folder: Path) -> Iterator[None]:
        with suppress(Cancelled):
            with turn_in_queue("prss references"):
                index = references.indexed(folder, self._progress)
                survey.note_faults(index)
            yield from self._run(survey, partial(survey.answer, index))


@contextmanager
def _model(size: tuple[int, int], prompt: str) -> Iterator[tuple[WebUIModel, list[str]]]:
    """With the prompt's LoRAs, and the names of those that are missing."""
    with standby_model(*size, tags := tags_of(_as_sampled(prompt))) as model:
        if batches_both_prompts():
            model.batch_rows = rows_at_once(latent_shape(*size))
        yield model, missing_loras(model, tags)
