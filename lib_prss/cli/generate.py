"""`prss generate`: checked images from any Stable Diffusion model."""

import json
from argparse import Namespace
from dataclasses import asdict
from itertools import count

from PIL.PngImagePlugin import PngInfo

from ..hosts.diffusers.runner import Batch, Sampling
from ..options import check_length
from .arguments import guard_from, model_from


def run(args: Namespace) -> int:
    """The status is 1 if an image was withheld."""
    check_length(args.prompt)
    guard, model, withheld = guard_from(args), model_from(args), False
    sampling = Sampling(args.steps, args.scale, args.negative)
    args.out.mkdir(parents=True, exist_ok=True)
    unused_paths = (path for number in count(1) if not (path := args.out / f"{number:05}.png").exists())
    for seed in range(args.seed, args.seed + args.count):
        (latent,), (report,) = Batch(model, [args.prompt], [seed], sampling).render_guarded(guard)
        if report.verdict == "withheld":
            withheld = True
            print(f"Seed {seed}: {report.summary}")
            continue
        record, path = PngInfo(), next(unused_paths)
        record.add_text("prss", json.dumps({"seed": seed, **asdict(sampling), **asdict(report)}))
        model.decode(latent).save(path, pnginfo=record)
        print(f"{path}: {report.summary}")
    return int(withheld)
