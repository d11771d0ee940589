"""Measures a rewriter on real captions: how many candidates it gives, and how close in meaning they are."""

import argparse
import json
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm
from transformers import AutoModel, AutoTokenizer

from ..audit.tables import read_table
from ..mitigate.rewrite import Passage, Rewriter, RewriterError
from ..mitigate.rewrite.edits import EditsRewriter
from ..mitigate.rewrite.local import LocalRewriter
from ..mitigate.rewrite.proposals import faithful
from ..options import Options
from ..prompts.syntax import Prompt

# Neither search nor the testbed uses this encoder.
ENCODER = "sentence-transformers/all-mpnet-base-v2"
ENOUGH = 10


def candidates(rewriter: Rewriter, caption: str) -> list[str]:
    text = Prompt(caption).plain()
    try:
        return faithful(text, rewriter.rewrite(Passage(text), Options.candidates, lambda: None))
    except RewriterError:
        return []


@torch.no_grad()
def closeness(alternatives: dict[str, list[str]]) -> float:
    """The mean cosine between a caption and its alternatives."""
    tokenizer, encoder, means = AutoTokenizer.from_pretrained(ENCODER), AutoModel.from_pretrained(ENCODER), []
    for caption, texts in alternatives.items():
        inputs = tokenizer([caption, *texts], padding=True, return_tensors="pt")
        meanings = (encoder(**inputs).last_hidden_state * inputs.attention_mask[..., None]).sum(1)
        means.append(float(torch.cosine_similarity(meanings[:1], meanings[1:]).mean()))
    return float(np.nanmean(means))


def main() -> None:
    rewriters: dict[str, Rewriter] = {"edits": EditsRewriter(), "local": LocalRewriter()}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rewriter", choices=rewriters)
    parser.add_argument("captions", type=Path, help="a table of captions")
    parser.add_argument("authors", type=Path, help="JSON lines of 'caption' and 'alternatives', to compare with")
    parser.add_argument("--out", type=Path, default=Path("prss-candidates.json"), help="every candidate, for reading")
    args = parser.parse_args()

    rewriter = rewriters[args.rewriter]
    captions = [row["prompt"] for row in read_table(args.captions)]
    found = {caption: candidates(rewriter, caption) for caption in tqdm(dict.fromkeys(captions))}
    args.out.write_text(json.dumps(found, indent=1, ensure_ascii=False), encoding="utf-8")
    lines = map(json.loads, args.authors.read_text(encoding="utf-8-sig").splitlines())
    theirs = {line["caption"]: line["alternatives"] for line in lines}
    ours = {caption: candidates(rewriter, caption) for caption in theirs}
    print(f"{sum(len(found[caption]) >= ENOUGH for caption in captions)} of {len(captions)} have {ENOUGH} or more")
    print(f"Closeness on the authors' {len(theirs)} captions: {closeness(ours):.3f}; theirs: {closeness(theirs):.3f}")


if __name__ == "__main__":
    main()
