"""Rewrites by a small T5 model on the CPU."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch

from ... import download
from ...errors import Cancelled
from ...prompts.syntax import words_of
from . import Passage, RewriterError

DEFAULT_MODEL, DEFAULT_MEGABYTES = "google/flan-t5-base", 948
MAX_CHARACTERS = 500
# Left to itself, such a model copies the passage. It may not repeat a run of this many tokens.
LONGEST_ECHO = 5


def model_folder(
    name: str, check_cancelled: Callable[[], None], show_progress: Callable[[str], None] = lambda _: None
) -> Path:
    def progress(message: str) -> None:
        check_cancelled()
        show_progress(message)

    if not name:
        raise RewriterError("no local model is set")
    try:
        return download.model_folder(name, "the local rewriter", progress)
    except download.NotDownloaded as error:
        raise RewriterError("the local model is not a folder, and could not be downloaded") from error


def _keep_in_float(network: torch.nn.Module) -> None:
    """On Macs, Arc and GTX 16xx, the WebUI patches torch's layer classes to cast to fp16, in which T5 overflows."""
    for layer in network.modules():
        if isinstance(layer, (torch.nn.Linear, torch.nn.LayerNorm)):
            vars(layer)["forward"] = getattr(layer, "org_forward", layer.forward)


@lru_cache(maxsize=1)
def load_model(folder: Path) -> tuple[Any, Any]:
    """The tokenizer and the network."""
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    # Finding no such file, transformers 4.30 unpickles the weights even when told to use safetensors.
    if not any((folder / name).is_file() for name in ("model.safetensors", "model.safetensors.index.json")):
        raise RewriterError("the local model has no safetensors weights")
    try:
        with torch.random.fork_rng(devices=[]):  # building the layers draws their initial weights
            network = AutoModelForSeq2SeqLM.from_pretrained(folder, use_safetensors=True, trust_remote_code=False)
        _keep_in_float(network)
        return AutoTokenizer.from_pretrained(folder, trust_remote_code=False), network.to("cpu", torch.float32).eval()
    except Exception as error:  # transformers and its readers share no base class
        raise RewriterError("the local model could not be loaded; it must be of the T5 family") from error


@dataclass(frozen=True)
class LocalRewriter:
    model: str = DEFAULT_MODEL  # a hub name or a folder
    show_progress: Callable[[str], None] = field(default=lambda _: None, compare=False)
    name = "local"

    def rewrite(self, passage: Passage, count: int, check_cancelled: Callable[[], None]) -> list[str]:
        if len(passage.text) > MAX_CHARACTERS:
            raise RewriterError(f"the local model takes at most {MAX_CHARACTERS} characters")
        if not words_of(passage.text):
            return []
        folder = model_folder(self.model.strip(), check_cancelled, self.show_progress)
        self.show_progress("asking the local rewriter")
        tokenizer, network = load_model(folder)
        request = tokenizer(f"Paraphrase this sentence: {passage.text}", return_tensors="pt")
        own = len(tokenizer(passage.text).input_ids)

        def at_each_token(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            check_cancelled()
            return scores

        try:
            answers = network.generate(
                input_ids=request.input_ids,
                num_beams=count,
                num_return_sequences=count,
                min_new_tokens=own - 1,
                max_new_tokens=own + 12,
                encoder_no_repeat_ngram_size=min(LONGEST_ECHO, max(2, own - 1)),
                no_repeat_ngram_size=3,
                logits_processor=[at_each_token],
            )
        except Cancelled:
            raise
        except Exception as error:  # out of memory, or a model of another family
            raise RewriterError(f"the local model failed ({type(error).__name__})") from error
        return list(dict.fromkeys(tokenizer.batch_decode(answers, skip_special_tokens=True)))
