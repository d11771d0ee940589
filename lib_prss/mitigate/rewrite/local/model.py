"""The T5 model: loading it, its synonyms, and its next-token probabilities."""

import inspect
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch.nn.functional import normalize

from ....prompts.meaning import is_editable
from .. import RewriterError

_ENDING = re.compile(r"(?:ing|ed|est|ly|(?<!s)s|men)$")
# Samples of the four languages in T5's vocabulary.
_LANGUAGES = (
    "house small people water green beautiful work always",
    "klein immer gehen neue gute spielen wurde schnell",
    "maison petit toujours nouveau travail belle faire eau",
    "foarte pentru frumos lucru mare oameni copii casa",
)
_MAX_FOREIGNNESS = 0.15
_MIN_SIMILARITY = 0.33  # Cosine between the embeddings of a word and its stand-in.
_MIN_ENTAILMENT = 1.5  # In nats.


class LanguageModel:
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
        answers = Decoder(self, [question.format(word, other) for other in near]).start()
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


@lru_cache(maxsize=1)
def load_model(folder: Path) -> LanguageModel:
    # Finding no such file, transformers 4.30 unpickles the weights even when told to use safetensors.
    if not any((folder / name).is_file() for name in ("model.safetensors", "model.safetensors.index.json")):
        raise RewriterError("the local model has no safetensors weights")
    try:
        return LanguageModel(folder)
    except Exception as error:  # transformers and its readers share no base class.
        raise RewriterError("the local model could not be loaded; it must be of the T5 family") from error


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Out of memory, or a model of another family.
        raise RewriterError(f"the local model failed ({type(error).__name__})") from error


class Decoder:
    """Gives the log probabilities of each row's next token. It starts with a row for each request."""

    def __init__(self, model: LanguageModel, requests: list[str]) -> None:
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
