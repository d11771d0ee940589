"""Moves each constant of the checks and levers down and up, alone: python -m tests.benchmarks.constants"""

import tempfile
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import torch

from lib_prss.bench.figures import markdown_table
from lib_prss.bench.sampler import Batch, Sampling
from lib_prss.bench.testbed import LORAS, WEIGHTS
from lib_prss.bench.testbed.captions import ordinary_prompts
from lib_prss.bench.testbed.duplicates import ALBUM_CAPTION, DUPLICATES
from lib_prss.bench.testbed.similarity import is_copy
from lib_prss.engine.calibrations import CalibrationStore
from lib_prss.engine.guard import Guard
from lib_prss.hosts.diffusers.loras import with_loras
from lib_prss.hosts.diffusers.model import DiffusersModel, load_pipeline
from lib_prss.options import Options

RANGES = {
    "verify.recall.DISPLACEMENT": (0.35, 0.65),
    "verify.recall.FAINT": (0.05, 0.2),
    "verify.calibration.ORDINARY": (0.08, 0.18),
    "verify.calibration.MARGIN": (0.05, 0.13),
    "verify.checks.SAME_PICTURE": (0.4, 0.6),
    "detect.scoring.FAINTEST": (0.35, 0.7),
    "mitigate.tracing.HARMLESS": (0.1, 0.25),
    "mitigate.rewording.CLOSE": (0.9, 0.98),
    "mitigate.remainder.PARALLEL": (0.95, 0.99),
    "mitigate.blending.BAR": (0.65, 0.95),
    "mitigate.blending.ANCHORED_BAR": (1.25, 2.5),
    "mitigate.guidance.SOFT_SHARE": (0.2, 0.5),
}
MEMORIZED = [duplicate.caption for duplicate in [*DUPLICATES[:3], *DUPLICATES[-17:]]]
ORDINARY = [text for text, _ in ordinary_prompts(12, 60_000)]


@torch.no_grad()
def outcome(model, lora, folder):
    """Copies, withheld images, and ordinary images that changed."""
    guard, results = Guard(Options(), CalibrationStore(folder)), []
    jobs = [*((model, [prompt]) for prompt in MEMORIZED), (lora, [ALBUM_CAPTION] * 4), (model, ORDINARY)]
    for number, (drawer, prompts) in enumerate(jobs):
        latents, reports = Batch(drawer, prompts, range(number, number + len(prompts)), Sampling(10)).render_guarded(
            guard
        )
        results += [(is_copy(model.decode(x)), report.verdict) for x, report in zip(latents, reports, strict=True)]
    copies, verdicts = zip(*results, strict=True)
    return sum(copies), verdicts.count("withheld"), sum(verdict != "safe" for verdict in verdicts[-len(ORDINARY) :])


def rows(model, lora, scratch):
    for name, values in RANGES.items():
        module, constant = f"lib_prss.{name}".rsplit(".", 1)
        outcomes = []
        for value in values:
            with patch.object(import_module(module), constant, value):
                # Recall's own constants change its calibration.
                outcomes.append(outcome(model, lora, scratch / (f"{name}{value}" if "verify" in name else "usual")))
        tried = "{} and {}".format(*values)
        yield f"`{name}`", getattr(import_module(module), constant), tried, *map(max, *outcomes)


bare, tuned = (DiffusersModel(load_pipeline(str(WEIGHTS), "cpu")) for _ in range(2))
with tempfile.TemporaryDirectory() as scratch, with_loras(tuned.pipeline, [(LORAS / "album-late.safetensors", 1)]):
    headings = ["Constant", "Value", "Tried", "Most copies", "Most withheld", "Most ordinary changed"]
    print(markdown_table(headings, [list(map(str, row)) for row in rows(bare, tuned, Path(scratch))]))
