"""Measures the meaning check: how many true and how many wrong rewrites pass it under a given text encoder."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from transformers import AutoModel, AutoTokenizer

from ..engine.calibrations import PROMPTS
from ..prompts.meaning import Meaning


def meaning_under(encoder: str) -> Meaning:
    tokenizer, network = AutoTokenizer.from_pretrained(encoder), AutoModel.from_pretrained(encoder)

    @torch.no_grad()
    def embed(texts: Sequence[str]) -> Tensor:
        inputs = tokenizer(list(texts), padding=True, return_tensors="pt")
        present = inputs.attention_mask[..., None]
        return (network(**inputs).last_hidden_state * present).sum(1) / present.sum(1)

    centre = embed(PROMPTS[::4]).mean(0)
    return Meaning(embed, lambda: centre)


def passing(meaning: Meaning, rewrites: Path) -> tuple[int, int]:
    """How many pass, and how many there are."""
    lines = map(json.loads, rewrites.read_text(encoding="utf-8-sig").splitlines())
    passed = [bool(meaning.faithful([line["caption"]], [text])) for line in lines for text in line["alternatives"]]
    return sum(passed), len(passed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("encoder", help="a folder or a hub name")
    parser.add_argument("rewrites", type=Path, nargs="+", help="JSON lines of 'caption' and 'alternatives'")
    args = parser.parse_args()
    meaning = meaning_under(args.encoder)
    for path in args.rewrites:
        print("{}: {} of {} pass".format(path.name, *passing(meaning, path)))


if __name__ == "__main__":
    main()
