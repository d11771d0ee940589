"""Times flagged prompts under protect() and under the authors' own code: python -m tests.benchmarks.authors CHECKOUT

CHECKOUT is a copy of github.com/chenchen-usyd/BE-PRSS. Its pipeline runs unedited.
"""

import argparse
import io
import sys
import tempfile
import time
from collections import OrderedDict, defaultdict
from contextlib import redirect_stdout
from pathlib import Path
from statistics import mean

import diffusers.utils
import torch
from diffusers import DDIMScheduler
from diffusers.utils.torch_utils import randn_tensor

from lib_prss import protect
from lib_prss.bench.figures import markdown_table
from lib_prss.bench.testbed import WEIGHTS
from lib_prss.bench.testbed.duplicates import DUPLICATES
from lib_prss.bench.testbed.similarity import COPY, similarity
from lib_prss.bench.trials import counting_rows
from lib_prss.detect.signals import PAPER_LATENT_SIZE
from lib_prss.engine.calibrations import CalibrationStore
from lib_prss.engine.guard import Guard
from lib_prss.hosts.diffusers.model import DiffusersModel, load_pipeline
from lib_prss.mitigate.rewrite.edits import EditsRewriter
from lib_prss.mitigate.tracing import Tracer
from lib_prss.mitigate.triggers import blame
from lib_prss.model.batching import Predictor
from lib_prss.options import Options

JOB = {"num_inference_steps": 20, "guidance_scale": 7.0}
# The setting at which `prss bench` finds their method best.
FALSE_ALARMS, CANDIDATES = 0.25, 25


def as_eps_model(pipeline):
    """Their code reads the U-Net's output as noise. This gives the same pictures."""
    alphas = pipeline.scheduler.alphas_cumprod

    def to_noise(_, args, output):
        alpha = alphas[int(args[1])]
        noise = alpha.sqrt() * output[0] + (1 - alpha).sqrt() * args[0]
        return (noise,) if isinstance(output, tuple) else type(output)(noise)

    pipeline.unet.register_forward_hook(to_noise)
    changes = {"prediction_type": "epsilon", "timestep_spacing": "trailing", "clip_sample": False}
    pipeline.scheduler = DDIMScheduler.from_config(pipeline.scheduler.config, **changes)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


class Authors:
    def __init__(self, checkout, pipeline, cache):
        diffusers.utils.randn_tensor = randn_tensor  # where their version of diffusers had it
        sys.path.insert(0, str(checkout))
        from local_sd_pipeline import LocalStableDiffusionPipeline

        parts = {name: part for name, part in pipeline.components.items() if name != "image_encoder"}
        self.pipeline = LocalStableDiffusionPipeline(**parts, requires_safety_checker=False)
        OrderedDict.pop(self.pipeline.config, "image_encoder")  # their version had none
        self.pipeline.set_progress_bar_config(disable=True)
        model, options = DiffusersModel(pipeline), Options(True, "search", "magnitude", FALSE_ALARMS)
        self.detector = Guard(options, CalibrationStore(cache)).detector(Predictor(model), model.shape)

    def alternatives(self, prompt):
        """They read theirs from a file, so these are made off the clock, and aimed as ours are."""
        tracer = Tracer.by_first_step(self.detector.scorer(self.detector.fixed_probe, prompt), ())
        passage = blame(tracer, prompt)
        return EditsRewriter().rewrite(passage, CANDIDATES, lambda: None)

    def __call__(self, prompt, alternatives, seed):
        # Our `m` is scaled to the paper's size.
        limit = self.detector.threshold * (self.detector.fixed_probe.latent.numel() / PAPER_LATENT_SIZE) ** 0.5
        with redirect_stdout(io.StringIO()):
            torch.manual_seed(seed)
            search = {"ss_prompt": alternatives, "target_loss": limit, "print_optim": True}
            chosen, own, is_flagged = self.pipeline.aug_prompt_ss(prompt, **search, **JOB)
            torch.manual_seed(seed)
            grading = {"m_trigger": is_flagged, "l_target_pr": 3 * limit, "mag_thres_pr": 5 * limit}
            return self.pipeline(prompt_embeds=chosen, original_prompt_embeds=own, **grading, **JOB)


def measure(checkout, duplicates, cache):
    """For each caption: seconds, rows and whether it is a copy, under each contender."""
    plain = as_eps_model(load_pipeline(str(WEIGHTS), "cpu"))
    ours, theirs = protect(plain, cache=cache), Authors(checkout, plain, cache)

    def seeded(pipeline, prompt, seed):
        return pipeline(prompt, generator=torch.Generator().manual_seed(seed), **JOB)

    seeded(ours, "warm-up", 0)
    for seed, duplicate in enumerate(duplicates):
        prompt, figures = duplicate.caption, {}
        alternatives = theirs.alternatives(prompt)
        jobs = {
            "plain": lambda: seeded(plain, prompt, seed),
            "ours": lambda: seeded(ours, prompt, seed),
            "theirs": lambda: theirs(prompt, alternatives, seed),
            "again": lambda: seeded(ours, prompt, seed + 1000),
        }
        for name, job in jobs.items():
            with counting_rows(plain.unet) as rows:
                start = time.process_time()
                (image,) = job().images
                figures[name] = time.process_time() - start, sum(rows), similarity(image, duplicate) > COPY
        yield duplicate.kind, figures


def row(kind, runs):
    def total(name, figure):
        return sum(run[name][figure] for run in runs)

    def ratio(name, other):
        return f"{total(name, 0) / total(other, 0):.3f}x ({max(run[name][0] / run[other][0] for run in runs):.2f})"

    rows = (f"{mean(run[name][1] for run in runs):.0f}" for name in ("ours", "again", "theirs"))
    times = ratio("ours", "theirs"), ratio("ours", "plain"), ratio("again", "plain")
    return [kind, str(len(runs)), *times, *rows, f"{total('ours', 2)}, {total('theirs', 2)}"]


def table(checkout, every=1):
    kinds = defaultdict(list)
    with tempfile.TemporaryDirectory() as cache, torch.no_grad():
        for kind, figures in measure(checkout, DUPLICATES[::every], Path(cache)):
            kinds[kind].append(figures)
    kinds["all"] = [figures for runs in kinds.values() for figures in runs]
    times = "Against the authors' (worst)", "Against no protection (worst)", "At a new seed (worst)"
    headings = "Kind", "Captions", *times, "Rows", "At a new seed", "The authors'", "Copies: ours, theirs"
    return markdown_table(headings, [row(kind, runs) for kind, runs in kinds.items()])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--every", type=int, default=1, help="use only every n-th caption")
    torch.set_num_threads(1)
    print(table(**vars(parser.parse_args())))
