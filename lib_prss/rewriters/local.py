"""Rewrites by a small T5 model on the CPU.

Left to write freely, such a model copies the passage or invents facts. So it only chooses: a beam search lets it
reorder the passage's phrases, join them with small words, add an opening, and swap one word for a synonym.
"""

import inspect
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import torch
from torch.nn.functional import normalize

from . import Passage, RewriterError
from .meaning import FUNCTION_WORDS, is_attribute, is_editable, keeps_meaning
from .syntax import words_of

DEFAULT_MODEL = "google/flan-t5-base"
MAX_CHARACTERS = 500

_ARTICLES = ("the", "a", "an")
_MARKS = (",", ":", " -")
_LINKS = (" of", " by", " from", " in", " with", " featuring")
_OPENINGS = (" An image of", " A picture of", " A view of", " A look at", " A depiction of")
_PREPOSITIONS = ("in", "on", "at", "by", "with", "from", "for", "against", "under", "near", "featuring")
_ENDING = re.compile(r"(?:ing|ed|est|ly|(?<!s)s|men)$")
# Samples of the four languages in T5's vocabulary.
_LANGUAGES = (
    "house small people water green beautiful work always",
    "klein immer gehen neue gute spielen wurde schnell",
    "maison petit toujours nouveau travail belle faire eau",
    "foarte pentru frumos lucru mare oameni copii casa",
)
_MAX_FOREIGNNESS = 0.15
_SWAPPED_WORDS = 5
_MIN_SIMILARITY = 0.33  # Cosine between the embeddings of a word and its stand-in.
_WORDINGS = 3  # Beams that may share an order of words, and so differ only in the small words between.
_MAX_JUMPS = 3
# The rest are in nats.
_MIN_ENTAILMENT = 1.5
_JUMP_COST = 1.0
_REPEAT_COST = 3.0
_OPENING_BONUS = 2.0
_TRIGGER_BONUS = 4.0


@dataclass(frozen=True)
class LocalRewriter:
    model: str = DEFAULT_MODEL  # A hub name or a folder.

    @property
    def name(self) -> str:
        return "local"

    def rewrite(self, passage: Passage, count: int, check_cancelled: Callable[[], None]) -> list[str]:
        if len(passage.text) > MAX_CHARACTERS:
            raise RewriterError(f"the local model takes at most {MAX_CHARACTERS} characters")
        if not words_of(passage.text) or not _phrases(passage.text):
            return []
        model = _load(_folder(self.model.strip(), check_cancelled))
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


class _Model:
    def __init__(self, folder: Path) -> None:
        from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

        self.tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        with torch.random.fork_rng(devices=[]):  # Building the layers draws their initial weights.
            network = AutoModelForSeq2SeqLM.from_pretrained(folder, use_safetensors=True, trust_remote_code=False)
        self.network = network.to("cpu", torch.float32).eval().requires_grad_(False)
        self.words, self.vectors = _english_words(self.tokenizer.get_vocab(), network.get_input_embeddings().weight)

    def tokens(self, piece: str) -> tuple[int, ...]:
        """The tokens of a piece in mid-sentence. One that is dropped, or spells the end mark, counts as unknown."""
        lead, whole = self.tokenizer(["a", "a" + piece], add_special_tokens=False).input_ids
        tokens = tuple(whole[len(lead) :])
        return tokens if tokens and self.tokenizer.eos_token_id not in tokens else (self.tokenizer.unk_token_id,)

    def synonyms(self, word: str) -> list[str]:
        """Those of its neighbours in the embedding that it entails. Nearness alone would turn north into south."""
        values, indices = (self.vectors @ self.vectors[self.words.index(word)]).topk(10)
        near = [self.words[index] for index in indices[values > _MIN_SIMILARITY].tolist()]
        near = [other for other in near if is_editable(other) and _same_form(word, other)][:4]
        if not near:
            return []
        question = "Premise: It is {}.\nHypothesis: It is {}.\nDoes the premise entail the hypothesis? yes or no"
        answers = _Decoder(self, [question.format(word, other) for other in near]).start()
        odds = answers[:, self.tokens(" yes")[0]] - answers[:, self.tokens(" no")[0]]
        return [other for other, value in zip(near, odds, strict=True) if value > _MIN_ENTAILMENT]


def _english_words(vocabulary: dict[str, int], embedding: torch.Tensor) -> tuple[list[str], torch.Tensor]:
    """The whole English words and their unit vectors. A word's translations would be among its neighbours."""
    ids = {token[1:]: index for token, index in sorted(vocabulary.items()) if re.fullmatch("▁[a-z]{3,}", token)}
    unit = normalize(embedding)
    centres = [unit[[ids[word] for word in sample.split() if word in ids]].mean(0) for sample in _LANGUAGES]
    likeness = unit @ normalize(torch.stack(centres)).T
    english = (likeness[:, 1:].amax(1) - likeness[:, 0] < _MAX_FOREIGNNESS).tolist()
    words = [word for word, index in ids.items() if english[index]]
    return words, unit[[ids[word] for word in words]]


def _same_form(word: str, other: str) -> bool:
    """Whether one can stand where the other does: another word, inflected alike."""
    return _ENDING.findall(word) == _ENDING.findall(other) and other not in (word, f"{word}r", f"{word}er")


_folders: dict[str, Path] = {}


def _folder(name: str, check_cancelled: Callable[[], None]) -> Path:
    """Where the model is. An interrupted download goes on in the background, for the next job."""
    if not name:
        raise RewriterError("no local model is set")
    if Path(name).is_dir():
        return Path(name)
    if name not in _folders:
        folder: Future[str] = Future()

        def download() -> None:
            try:
                from huggingface_hub import snapshot_download

                folder.set_result(snapshot_download(name, allow_patterns=["*.json", "*.model", "*.safetensors"]))
            except Exception as error:
                folder.set_exception(error)

        check_cancelled()
        threading.Thread(target=download, name="prss-download", daemon=True).start()
        while not wait([folder], timeout=0.05).done:
            check_cancelled()
        if error := folder.exception():
            raise RewriterError("the local model is not a folder, and could not be downloaded") from error
        _folders[name] = Path(folder.result())
    return _folders[name]


@lru_cache(maxsize=1)
def _load(folder: Path) -> _Model:
    # Finding no such file, transformers 4.30 unpickles the weights even when told to use safetensors.
    if not any((folder / name).is_file() for name in ("model.safetensors", "model.safetensors.index.json")):
        raise RewriterError("the local model has no safetensors weights")
    try:
        return _Model(folder)
    except Exception as error:  # transformers and its readers share no base class.
        raise RewriterError("the local model could not be loaded; it must be of the T5 family") from error


def _phrases(text: str) -> list[list[str]]:
    """The stretches that can move without changing who does what. Small words between them are left out."""
    words = re.sub(r"[,;:](?=\s|$)|\.$", " ,", text).split()
    phrases: list[list[str]] = [[]]
    for place, word in enumerate(words):
        lower, phrase, ahead = word.lower(), phrases[-1], words[place + 1 : place + 2]
        credit = lower == "by" and "".join(ahead).istitle()
        if re.fullmatch(r"[-,|\u2013\u2014]+", word) or lower == "of" or credit:
            phrases.append([])
        elif phrase and ahead and (word in _PREPOSITIONS or _is_seam([*phrase[-2:], word, *ahead])):
            phrases.append([word])
        elif phrase or lower not in _ARTICLES or not "".join(ahead)[:1].isalnum():
            phrase.append(word)
    return [phrase for phrase in phrases if phrase]


def _is_seam(words: list[str]) -> bool:
    """Titles and product names are strings of capitalized names, which may part where two stand on either side."""
    return (
        len(words) == 4
        and all(word[0].isupper() or word[0].isdigit() for word in words)
        and not any(word.lower() in FUNCTION_WORDS for word in words[1:])
        and not any(map(is_attribute, words_of(" ".join(words[:2]))))
    )


@dataclass(frozen=True)
class _Draft:
    text: str = ""
    order: tuple[str, ...] = ()  # Its opening and words, less those that join phrases.
    placed: tuple[int, ...] = ()  # The phrases begun so far.
    rest: tuple[str, ...] = ()  # The words that the current phrase still owes.
    joint: tuple[str, ...] = ()  # The small words since the last phrase.
    jumps: int = 0
    swapped: bool = False
    pending: tuple[int, ...] = ()  # Tokens of `text` that the model has yet to score.
    score: float = 0.0


class _Grammar:
    """What a draft may say next."""

    def __init__(self, model: _Model, passage: Passage, check_cancelled: Callable[[], None]) -> None:
        self.tokens = cache(model.tokens)
        self.end = model.tokenizer.eos_token_id
        self.phrases = _phrases(passage.text)
        self.bonus = {word: _TRIGGER_BONUS / (1 + rank / 2) for rank, word in enumerate(passage.triggers)}
        self.swaps: dict[str, list[str]] = {}
        words = dict.fromkeys(word for phrase in self.phrases for word in phrase)
        known = [word for word in words if is_editable(word.lower()) and word.lower() in model.words]
        for word in sorted(known, key=lambda word: -self.bonus.get(word.lower(), 0))[:_SWAPPED_WORDS]:
            check_cancelled()
            self.swaps[word] = [
                other.capitalize() if word[0].isupper() else other
                for other in model.synonyms(word.lower())
                if keeps_meaning(passage.text, passage.text.replace(word, other))
            ]

    def continuations(self, draft: _Draft) -> Iterator[_Draft]:
        if draft.pending:
            yield draft
        elif draft.rest:
            yield from self._next_word(draft)
        elif len(draft.placed) == len(self.phrases):
            yield replace(draft, pending=(self.end,))
        else:
            yield from self._joints(draft)
            yield from self._next_phrase(draft)

    def _say(self, draft: _Draft, piece: str, **changes: Any) -> _Draft:
        return replace(draft, text=draft.text + piece, pending=self.tokens(piece), **changes)

    def _next_word(self, draft: _Draft) -> Iterator[_Draft]:
        word, draft = draft.rest[0], replace(draft, rest=draft.rest[1:])
        yield self._say(draft, f" {word}", order=(*draft.order, word))
        for other in [] if draft.swapped else self.swaps.get(word, []):
            score = draft.score + self.bonus.get(word.lower(), 0)
            yield self._say(draft, f" {other}", order=(*draft.order, other), swapped=True, score=score)

    def _joints(self, draft: _Draft) -> Iterator[_Draft]:
        articles = [f" {article}" for article in _ARTICLES]
        if not draft.text:
            pieces = [article.title() for article in articles]
            for piece in _OPENINGS:
                yield self._say(draft, piece, joint=(piece,), order=(piece,), score=_OPENING_BONUS)
        elif not draft.joint:
            pieces = [*_MARKS, *_LINKS]
        else:
            pieces = articles if draft.joint[-1] in _MARKS + _LINKS + _OPENINGS else []
        yield from (self._say(draft, piece, joint=(*draft.joint, piece)) for piece in pieces)

    def _next_phrase(self, draft: _Draft) -> Iterator[_Draft]:
        unplaced = [index for index in range(len(self.phrases)) if index not in draft.placed]
        following = draft.placed[-1] + 1 if draft.placed else 0
        for index in unplaced:
            phrase, jump = self.phrases[index], index != following
            if jump and draft.jumps >= _MAX_JUMPS and (following in unplaced or index != unplaced[0]):
                continue
            # A phrase that opens with a small word of its own takes no other.
            if phrase[0].lower() in FUNCTION_WORDS and draft.joint and draft.joint[-1] not in _MARKS:
                continue
            # Out of its place, a phrase must be set off from the one before.
            if jump and draft.placed and not draft.joint:
                continue
            score = draft.score + jump * (self.bonus.get(phrase[0].lower(), 0) / 2 - _JUMP_COST)
            begun = replace(draft, placed=(*draft.placed, index), rest=tuple(phrase), joint=())
            yield from self._next_word(replace(begun, jumps=draft.jumps + jump, score=score))


def _search(model: _Model, passage: Passage, width: int, check_cancelled: Callable[[], None]) -> list[_Draft]:
    grammar = _Grammar(model, passage, check_cancelled)
    decoder = _Decoder(model, [f"Paraphrase this sentence: {passage.text}"])
    log_probabilities = decoder.start()
    drafts, finished = [_Draft()], []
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


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Out of memory, or a model of another family.
        raise RewriterError(f"the local model failed ({type(error).__name__})") from error


class _Decoder:
    """Gives the log probabilities of each row's next token. It starts with a row for each request."""

    def __init__(self, model: _Model, requests: list[str]) -> None:
        self.network = model.network
        self.requests = model.tokenizer(requests, return_tensors="pt", padding=True)
        self.past: Any = None
        # transformers 5 renamed the argument.
        self.past_name = "cache" if "cache" in inspect.signature(self.network.forward).parameters else "past_key_values"

    @_reported()
    def start(self) -> Any:
        self.mask = self.requests.attention_mask
        self.encoded = self.network.get_encoder()(input_ids=self.requests.input_ids, attention_mask=self.mask)[0]
        return self._step([self.network.config.decoder_start_token_id] * len(self.mask))

    @_reported()
    def extend(self, rows: list[int], tokens: list[int]) -> Any:
        """Replaces the rows with these of them, each a token longer."""
        self.mask, self.encoded = self.mask[rows], self.encoded[rows]
        if isinstance(self.past, tuple):  # transformers 4.30
            self.past = tuple(tuple(state[rows] for state in layer) for layer in self.past)
        else:
            self.past.reorder_cache(torch.tensor(rows))
        return self._step(tokens)

    def _step(self, tokens: list[int]) -> Any:
        output = self.network(
            encoder_outputs=(self.encoded,),
            attention_mask=self.mask,
            decoder_input_ids=torch.tensor(tokens)[:, None],
            use_cache=True,
            **{self.past_name: self.past},
        )
        self.past = output[1]
        return output.logits[:, -1].float().log_softmax(-1).numpy()
