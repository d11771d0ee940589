"""Sets `prss overfit` beside sampling: python -m tests.benchmarks.overfit MODEL DATASET LORA... [--copy 0.7]"""

import argparse
import json
import os
import tempfile
from pathlib import Path

import numpy as np
import torch
from diffusers import UNet2DConditionModel
from PIL import Image
from torch.nn.modules.module import register_module_forward_pre_hook

from lib_prss.bench.figures import markdown_table
from lib_prss.bench.sampler import Batch, Sampling
from lib_prss.bench.testbed.similarity import centred_cosine
from lib_prss.cli.main import main
from lib_prss.hosts.diffusers.loras import with_loras
from lib_prss.hosts.diffusers.model import DiffusersModel, load_pipeline

SAMPLES = 16


def report(args):
    """The report, and its rows with calibration."""
    rows = []

    def count(module, inputs):
        if isinstance(module, UNet2DConditionModel):
            rows.append(len(inputs[0]))

    with tempfile.TemporaryDirectory() as scratch, register_module_forward_pre_hook(count):
        os.environ["XDG_CACHE_HOME"] = scratch
        flags = ["--model", args.model, "--out", scratch, "--top=0", "--weights", *args.weights, "--lora", *args.loras]
        main(["overfit", *map(str, [args.dataset, *flags])])
        return json.loads(Path(scratch, "overfit.json").read_text()), sum(rows)


def small(picture):
    return np.asarray(picture.convert("RGB").resize((32, 32), Image.BOX), float).reshape(-1, 3)


def sampled(args, model, rows):
    """For each sample, its similarity to the nearest training picture, and that picture."""
    pictures = {row["picture"]: small(Image.open(args.dataset / row["picture"])) for row in rows}
    prompts = [rows[number % len(rows)]["caption"] for number in range(SAMPLES)]
    for latent in Batch(model, prompts, range(SAMPLES), Sampling(args.steps, args.scale)).render():
        sample = small(model.decode(latent))
        yield max((abs(centred_cosine(sample, picture)), name) for name, picture in pictures.items())


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("dataset", type=Path)
parser.add_argument("loras", nargs="+", type=Path)
parser.add_argument("--weights", nargs="+", default=["1", "0.6"])
parser.add_argument("--copy", type=float, default=0.7, help="the similarity above which a sample is a copy")
parser.add_argument("--steps", type=int, default=20)
parser.add_argument("--scale", type=float, default=7.0)
args = parser.parse_args()

found, rows = report(args)
model, files, lines = DiffusersModel(load_pipeline(args.model, "cpu")), {file.stem: file for file in args.loras}, []
for epoch in found["epochs"][1:]:
    own = [row for row in found["results"] if (row["lora"], row["weight"]) == (epoch["lora"], epoch["weight"])]
    with with_loras(model.pipeline, [(files[epoch["lora"]], epoch["weight"])]), torch.no_grad():
        samples = list(sampled(args, model, own))
    copied = [name for value, name in samples if value > args.copy]
    by_report = f"{epoch['mean_score']:.2f}", len(epoch["memorized"])
    by_sampling = f"{np.mean([value for value, _ in samples]):.2f}", len(copied), len(set(copied))
    unnamed = len(set(copied) - set(epoch["memorized"]))
    lines.append([str(cell) for cell in (epoch["lora"], epoch["weight"], *by_report, *by_sampling, unnamed)])
headings = "Mean score", "Pictures named", "Samples' similarity", "Copies", "Pictures copied", "Of those, not named"
print(markdown_table(["Epoch", "Weight", *headings], lines))
print(f"Rows: {rows:,}, against {len(lines) * SAMPLES * args.steps * 2:,} for sampling.")
