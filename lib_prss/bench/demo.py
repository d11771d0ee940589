"""`prss demo`: one picture of a training image, its copy, and what PRSS draws in its place."""

import textwrap
from argparse import Namespace

from PIL import Image, ImageDraw, ImageFont

from ..standalone.arguments import guard_from
from ..standalone.model import DiffusersModel, load_pipeline
from ..standalone.runner import Batch, Sampling
from .testbed import WEIGHTS
from .testbed.duplicates import DUPLICATES
from .testbed.similarity import COPY, similarity

TILE, GAP, TEXT_WIDTH, HEADER = 160, 14, 420, 40
SHOWN = [DUPLICATES[number] for number in (3, 1, 2)]  # whole, partial, stubborn
FOOTNOTE = f"Drawn by PRSS's small testbed model, not by Stable Diffusion. A similarity above {COPY} is a copy."


def run(args: Namespace) -> None:
    model = DiffusersModel(load_pipeline(str(WEIGHTS), "cpu"))
    batch = Batch(model, [duplicate.caption for duplicate in SHOWN], range(len(SHOWN)), Sampling())
    unprotected, (protected, reports) = batch.render(), batch.render_guarded(guard_from(args))

    pitch = TILE + GAP
    sheet = Image.new("RGB", (GAP + 3 * pitch + TEXT_WIDTH, HEADER + len(SHOWN) * pitch + 26), "white")
    draw, font, heading = ImageDraw.Draw(sheet), ImageFont.load_default(14), ImageFont.load_default(18)
    for column, title in enumerate(["Training image", "Without PRSS", "With PRSS"]):
        draw.text((GAP + column * pitch, 10), title, "black", heading)
    for row, (duplicate, report) in enumerate(zip(SHOWN, reports, strict=True)):
        before, after, top = model.decode(unprotected[row]), model.decode(protected[row]), HEADER + row * pitch
        for column, image in enumerate([duplicate.picture, before, after]):
            sheet.paste(image.resize((TILE, TILE), Image.Resampling.LANCZOS), (GAP + column * pitch, top))
        lines = [
            f"Prompt: {report.prompt}",
            f"Score {report.score:.2f}, threshold {report.threshold:.2f}: {report.verdict}",
            *(f"Drawn as: {used.prompt} (score {used.score:.2f})" for used in report.alternatives),
            f"Similarity {similarity(before, duplicate):.2f} without PRSS, {similarity(after, duplicate):.2f} with it",
        ]
        for line in (textwrap.fill(line, 56) for line in lines):
            draw.text((GAP + 3 * pitch, top), line, "black", font)
            top += 18 * len(line.splitlines()) + 9
    draw.text((GAP, sheet.height - 28), FOOTNOTE, "dimgray", font)
    sheet.save(args.out, "PNG")
    print(f"Wrote {args.out}")
