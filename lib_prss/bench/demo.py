"""`prss demo`: one picture of a training image, its copy, and what PRSS draws in its place."""

import textwrap
from argparse import Namespace
from collections.abc import Sequence
from functools import partial

from PIL import Image, ImageDraw, ImageFont

from ..cli.arguments import guard_from
from ..engine.guard import Guard
from ..hosts.diffusers.loras import with_loras
from ..hosts.diffusers.model import DiffusersModel, load_pipeline
from .sampler import Batch, Sampling
from .testbed import LORAS, WEIGHTS
from .testbed.duplicates import ALBUM, ALBUM_CAPTION, DUPLICATES, Duplicate
from .testbed.similarity import COPY, similarity

TILE, GAP, TEXT_WIDTH, HEADER = 160, 14, 420, 40
SHOWN = [DUPLICATES[number] for number in (3, 1, 40)]  # whole, partial, name
LORA = "album-late"
FOOTNOTE = f"Drawn by PRSS's small testbed model, not by Stable Diffusion. A similarity above {COPY} is a copy."


def _row(
    model: DiffusersModel, guard: Guard, prompt: str, seed: int, planted: Sequence[Duplicate]
) -> tuple[list[Image.Image], list[str]]:
    batch = Batch(model, [prompt], [seed], Sampling())
    (unprotected,), ((protected,), (report,)) = batch.render(), batch.render_guarded(guard)
    before, after = model.decode(unprotected), model.decode(protected)
    copied = max(planted, key=partial(similarity, before))
    remaining = max(similarity(after, duplicate) for duplicate in planted)
    return [copied.picture, before, after], [
        f"Prompt: {prompt}" + (f" <lora:{LORA}:1>" if model.networks else ""),
        *(f"{report.verdict.capitalize()}: drawn {' and '.join(used.changes(prompt))}" for used in report.alternatives),
        f"Similarity {similarity(before, copied):.2f} without PRSS, {remaining:.2f} with it",
    ]


def run(args: Namespace) -> None:
    guard, model = guard_from(args), DiffusersModel(load_pipeline(str(WEIGHTS), "cpu"))
    rows = [_row(model, guard, duplicate.caption, seed, [duplicate]) for seed, duplicate in enumerate(SHOWN)]
    with with_loras(model.pipeline, [(LORAS / f"{LORA}.safetensors", 1.0)]):
        rows.append(_row(model, guard, ALBUM_CAPTION, 0, ALBUM))

    pitch = TILE + GAP
    sheet = Image.new("RGB", (GAP + 3 * pitch + TEXT_WIDTH, HEADER + len(rows) * pitch + 26), "white")
    draw, font, heading = ImageDraw.Draw(sheet), ImageFont.load_default(14), ImageFont.load_default(18)
    for column, title in enumerate(["Training image", "Without PRSS", "With PRSS"]):
        draw.text((GAP + column * pitch, 10), title, "black", heading)
    for row, (images, lines) in enumerate(rows):
        top = HEADER + row * pitch
        for column, image in enumerate(images):
            sheet.paste(image.resize((TILE, TILE), Image.Resampling.LANCZOS), (GAP + column * pitch, top))
        for line in (textwrap.fill(line, 56) for line in lines):
            draw.text((GAP + 3 * pitch, top), line, "black", font)
            top += 18 * len(line.splitlines()) + 9
    draw.text((GAP, sheet.height - 28), FOOTNOTE, "dimgray", font)
    sheet.save(args.out, "PNG")
    print(f"Wrote {args.out}")
