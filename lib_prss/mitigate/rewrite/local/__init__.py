"""Rewrites by a small T5 model on the CPU.

Left to write freely, such a model copies the passage or invents facts. So it only chooses: a beam search lets it
reorder the passage's phrases, join them with small words, add an opening, and swap one word for a synonym.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

from ....prompts.syntax import words_of
from .. import Passage, RewriterError
from .download import model_folder
from .grammar import Draft, Grammar, movable_phrases
from .model import Decoder, LanguageModel, load_model

DEFAULT_MODEL = "google/flan-t5-base"
MAX_CHARACTERS = 500

_WORDINGS = 3  # Beams that may share an order of words, and so differ only in the small words between.
_REPEAT_COST = 3.0  # In nats.


@dataclass(frozen=True)
class LocalRewriter:
    model: str = DEFAULT_MODEL  # A hub name or a folder.
    name = "local"

    def rewrite(self, passage: Passage, count: int, check_cancelled: Callable[[], None]) -> list[str]:
        if len(passage.text) > MAX_CHARACTERS:
            raise RewriterError(f"the local model takes at most {MAX_CHARACTERS} characters")
        if not words_of(passage.text) or not movable_phrases(passage.text):
            return []
        model = load_model(model_folder(self.model.strip(), check_cancelled))
        drafts = _search(model, passage, max(count + 4, 24), check_cancelled)

        # A new order of words is worth more to the search than another wording of the same.
        seen = {tuple(words_of(passage.text))}
        uses: Counter[tuple[str, ...]] = Counter()
        ranked = []
        for draft in sorted(drafts, key=lambda draft: -draft.score):
            words = tuple(words_of(draft.text))
            if words not in seen:
                seen.add(words)
                ranked.append((draft.score - _REPEAT_COST * uses[draft.order], draft.text.strip()))
            uses[draft.order] += 1
        return [text for _, text in sorted(ranked, reverse=True)[:count]]


def _search(model: LanguageModel, passage: Passage, width: int, check_cancelled: Callable[[], None]) -> list[Draft]:
    grammar = Grammar(model, passage, check_cancelled)
    decoder = Decoder(model, [f"Paraphrase this sentence: {passage.text}"])
    log_probabilities = decoder.start()
    drafts, finished = [Draft()], []
    while True:
        check_cancelled()
        options = [
            (option.score + float(log_probabilities[row, option.pending[0]]), row, option)
            for row, draft in enumerate(drafts)
            for option in grammar.continuations(draft)
        ]
        drafts, rows, tokens = [], [], []
        uses: Counter[tuple[str, ...]] = Counter()
        seen = set()
        for score, row, option in sorted(options, key=lambda option: -option[0]):
            # Drafts that differ only in case or punctuation would crowd out the rest.
            wording = (*words_of(option.text), option.placed, option.joint)
            if option.pending == (grammar.end,):
                finished.append(replace(option, score=score))
            elif len(drafts) < width and uses[option.order] < _WORDINGS and wording not in seen:
                seen.add(wording)
                uses[option.order] += 1
                drafts.append(replace(option, score=score, pending=option.pending[1:]))
                rows.append(row)
                tokens.append(option.pending[0])
        if not drafts:
            return finished
        log_probabilities = decoder.extend(rows, tokens)
