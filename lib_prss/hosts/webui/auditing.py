"""Runs an audit on the loaded checkpoint, a chunk for each turn in the queue."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from modules import extra_networks, shared

from ...audit.ranking import Audit, Subject
from ...audit.scoring import chunks, score_chunk
from ...errors import Cancelled
from ...model.batching import rows_at_once
from ...model.protocol import latent_shape
from . import services
from .adapters.model import batches_both_prompts
from .arguments import read_options
from .prompts import as_sampled
from .standby import missing_loras, standby_model, turn_in_queue

# The host's lock goes back to whoever released it, unless a waiting job has time to wake.
SECONDS_BETWEEN_TURNS = 0.01


def _turns(texts: Mapping[str, str], signal: str) -> list[tuple[str, Sequence[str]]]:
    """Chunks of prompts, each with the LoRA tags that all of them have."""
    groups = defaultdict(list)
    for prompt, text in texts.items():
        groups["".join(tag[0] for tag in extra_networks.re_extra_net.finditer(text))].append(prompt)
    return [(tags, chunk) for tags, group in groups.items() for chunk in chunks(group, signal)]


def score_in_turns(
    audit: Audit, size: tuple[int, int], chosen: dict[str, Any], is_stopped: Callable[[], bool] = lambda: False
) -> Iterator[None]:
    """Yields between turns, when the queue is free. Ends early on the host's Interrupt, or once `is_stopped`."""

    def check_cancelled() -> None:
        services.check_cancelled()
        if is_stopped():
            raise Cancelled

    guard = services.make_guard(replace(read_options([chosen]), rewriter="edits"))
    guard = replace(guard, check_cancelled=check_cancelled)
    texts = {prompt: as_sampled(prompt, styles=[]) for prompt in audit.prompts}
    shape = latent_shape(*size)
    with suppress(Cancelled):
        for tags, chunk in _turns(texts, guard.options.signal):
            with turn_in_queue("prss audit"), standby_model(*size, tags) as model:
                check_cancelled()
                audit.go_on_with(Subject(model.checkpoint.name, *size))
                shared.state.job_no, shared.state.job_count = len(audit.results), len(texts)
                services.show_progress(f"auditing ({len(audit.results):,} of {len(texts):,})")
                if batches_both_prompts():
                    model.batch_rows = rows_at_once(shape)
                results = score_chunk(guard, model, shape, [texts[prompt] for prompt in chunk])
                audit.add(result._replace(prompt=prompt) for prompt, result in zip(chunk, results, strict=True))
                audit.notes.update(f"Lora not found: {name}" for name in missing_loras(tags))
                check_cancelled()
            time.sleep(SECONDS_BETWEEN_TURNS)
            yield
