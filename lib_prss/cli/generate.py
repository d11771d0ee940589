"""`prss generate`: checked images from any Stable Diffusion model."""

import json
from argparse import Namespace
from dataclasses import asdict
from itertools import count

import torch
from PIL.PngImagePlugin import PngInfo

from ..errors import Refused
from ..hosts.diffusers.loras import with_loras
from ..hosts.diffusers.protection import guarded
from ..hosts.diffusers.support import is_img2img
from ..options import check_length
from .arguments import guard_from, model_from


def run(args: Namespace) -> int:
    """The status is 1 if an image was withheld."""
    check_length(args.prompt)
    guard, model, withheld = guard_from(args), model_from(args), False
    if is_img2img(model.pipeline):
        raise Refused(f"prss generate draws from text alone, and {args.model} is a {type(model.pipeline).__name__}.")
    pipeline, loras = guarded(model.pipeline, guard), args.loras
    pipeline.set_progress_bar_config(disable=True)
    settings = {"steps": args.steps, "scale": args.scale, "negative": args.negative}
    if loras:
        settings["loras"] = [{"name": file.stem, "weight": weight} for file, weight in loras]
    unused_paths = (path for number in count(1) if not (path := args.out / f"{number:05}.png").exists())
    with with_loras(model.pipeline, loras):
        args.out.mkdir(parents=True, exist_ok=True)
        for seed in range(args.seed, args.seed + args.count):
            output = pipeline(
                args.prompt,
                negative_prompt=args.negative or None,
                width=model.width,
                height=model.height,
                num_inference_steps=args.steps,
                guidance_scale=args.scale,
                generator=torch.Generator().manual_seed(seed),
            )
            (image,), (report,) = output.images, output.reports
            if report.verdict == "withheld":
                withheld = True
                print(f"Seed {seed}: {report.summary}")
                continue
            record, path = PngInfo(), next(unused_paths)
            record.add_text("prss", json.dumps({"seed": seed, **settings, **asdict(report)}))
            image.save(path, pnginfo=record)
            print(f"{path}: {report.summary}")
    return int(withheld)
