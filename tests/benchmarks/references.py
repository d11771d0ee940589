"""Measures the matching of reference pictures: python -m tests.benchmarks.references PHOTOGRAPHS [PART ...]

Subjects alternate, by name, between the half that the constants were tuned on and the half that was held out.
"""

import argparse
import io
import os
import shutil
import tempfile
import time
import tracemalloc
from itertools import cycle
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageFilter, ImageOps
from torch.nn import functional
from tqdm import tqdm

from lib_prss.bench.figures import markdown_table
from lib_prss.picture_files import open_picture, picture_entries
from lib_prss.verify.references import THRESHOLD, References
from lib_prss.verify.references.descriptor import load_descriptor
from lib_prss.verify.references.folder import stamp_of
from lib_prss.verify.references.index import Index


def jpeg(picture, *_):
    picture.save(file := io.BytesIO(), "JPEG", quality=30)
    return Image.open(file).convert("RGB")


def resized(picture, rng, _):
    return picture.resize(tuple(int(side) for side in rng.choice([160, 224, 320], 2)))


def recoloured(picture, rng, _):
    hue, *rest = picture.convert("HSV").split()
    turn = int(rng.choice([-20, 20]))
    picture = Image.merge("HSV", [hue.point(lambda value: (value + turn) % 256), *rest]).convert("RGB")
    for quality in (ImageEnhance.Color, ImageEnhance.Brightness, ImageEnhance.Contrast):
        picture = quality(picture).enhance(rng.uniform(0.75, 1.25))
    return picture


def mirrored(picture, *_):
    return ImageOps.mirror(picture)


def cropped(picture, rng, _):
    """A fifth of the width and a fifth of the height go, from anywhere."""
    left, top = rng.uniform(0, 0.2, 2)
    return picture.crop(tuple(np.array([left, top, left + 0.8, top + 0.8]) * (picture.size * 2)))


def cut_to_shape(picture, rng, _):
    return ImageOps.fit(picture, (512, 342) if rng.random() < 0.5 else (342, 512))


def framed(picture, rng, other):
    """The middle, from 50 to 70% of each side, is another subject's photograph."""
    size = (np.array(picture.size) * rng.uniform(0.5, 0.7)).astype(int)
    picture = picture.copy()
    picture.paste(other.resize(tuple(size)), tuple((picture.size - size) // 2))
    return picture


def redrawn(picture, rng, other):
    """Shifted, warped, blurred and grained, with a sixteenth painted anew."""
    picture = picture.resize((512, 512))
    picture.paste(other.resize((128, 128)), tuple(rng.integers(0, 384, 2)))
    pixels = torch.tensor(np.array(picture.filter(ImageFilter.GaussianBlur(2)))).permute(2, 0, 1)[None].float()

    def field(channels, knots):
        return functional.interpolate(
            torch.tensor(rng.normal(size=(1, channels, knots, knots))).float(), 512, mode="bicubic"
        )

    grid = functional.affine_grid(
        torch.tensor(np.eye(2, 3) * 0.96 + rng.normal(0, 0.01, (1, 2, 3))).float(), pixels.shape, align_corners=False
    )
    grid += (0.012 * field(2, 6) + 0.005 * field(2, 32)).permute(0, 2, 3, 1)
    pixels = functional.grid_sample(pixels, grid, padding_mode="reflection", align_corners=False)
    pixels = pixels * (1 + 0.05 * field(3, 4) + 0.04 * field(1, 128)) + 3 * field(3, 256)
    return Image.fromarray(pixels[0].permute(1, 2, 0).clamp(0, 255).byte().numpy())


EDITS = {
    "JPEG at quality 30": jpeg,
    "resized, each side to 160, 224 or 320": resized,
    "hue, saturation, brightness and contrast shifted": recoloured,
    "mirrored": mirrored,
    "20% of each side cropped": cropped,
    "cut to 3:2 or 2:3": cut_to_shape,
    "a copied frame round new content": framed,
    "redrawn": redrawn,
}


def quietly(_):
    pass


def share(count, total):
    return f"{count} of {total} ({count / total:.1%})"


def accuracy(photographs, others, scratch):
    """Rows for a table. `others` give new content, and are no references."""
    rng, folder = np.random.default_rng(0), scratch / "references"
    names = {file: f"{file.parent.name}/{file.name}" for file in photographs}
    for file, name in names.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, folder / name)
    (references := References(folder, scratch)).refresh(quietly)
    missed, false = {label: [] for label in EDITS}, []
    for file, name in tqdm(names.items(), leave=False, disable=None):
        picture, other = (open_picture(each, "it", 768) for each in (file, others[rng.integers(len(others))]))
        copies = [edit(picture, rng, other) for edit in EDITS.values()]
        for label, match in zip(EDITS, references.nearest(copies), strict=True):
            if not match.match or match.reference != name:
                missed[label].append(f"{name} {match.similarity:.2f}")
        (folder / name).rename(scratch / "aside")
        references.refresh(quietly)
        false += [(match.similarity, f"{name} to {match.reference}") for match in references.nearest([picture])]
        (scratch / "aside").rename(folder / name)
        references.refresh(quietly)
    for label, misses in missed.items():
        yield label, share(len(names) - len(misses), len(names)), ", ".join(misses)
    highest = ", ".join(f"{pair} {similarity:.2f}" for similarity, pair in sorted(false, reverse=True)[:6])
    count = sum(similarity >= THRESHOLD for similarity, _ in false)
    yield "false matches: each photograph against all the others", share(count, len(names)), highest


def timed(work):
    """Seconds of this process's CPU time, and of the clock."""
    cpu, clock = time.process_time(), time.perf_counter()
    work()
    return np.array([time.process_time() - cpu, time.perf_counter() - clock])


def pad_index(references, count):
    """Adds small files, whose entries repeat those already indexed. Only the network's work is spared."""
    index = Index(*references.cache.iterdir())
    summaries = index.contents()[1]
    entries = cycle(zip(summaries.values(), index.details(summaries), strict=True))
    for number in range(len(references), count):
        (references.folder / f"padding-{number}.jpg").write_text(str(number))
    for name, entry in picture_entries(references.folder):
        if name.startswith("padding"):
            index.add(name, stamp_of(entry), name, *next(entries))


def costs(photographs, scratch):
    rng, pictures = np.random.default_rng(0), [open_picture(file, "it", 768) for file in photographs[::8]]
    for size, count in [(50, 50), (200, 200), (200, 10_000)]:
        root, indexing = scratch / str(size), "padded"
        references = References(root / "references", root / "cache")
        if count == size:
            references.folder.mkdir(parents=True)
            for number, picture in zip(range(size), cycle(pictures)):
                cropped(picture, rng, None).save(references.folder / f"{number}.jpg")
            load_descriptor(references.model, references.device, quietly)
            indexing = "{:.3f} ({:.3f})".format(*timed(lambda: references.refresh(quietly)) / size)
        else:
            references.refresh(quietly)
            pad_index(references, count)
        # A new time makes the index be read again, as at the first job.
        os.utime(*references.cache.iterdir())
        tracemalloc.start()
        references.refresh(quietly)
        summaries = references._ready[2].summaries  # tracemalloc does not see tensors
        memory = tracemalloc.get_traced_memory()[0] + summaries.layouts.nbytes + summaries.looks.nbytes
        tracemalloc.stop()
        images = [picture.resize((1024, 1024)) for picture in pictures]
        refreshes = [timed(lambda: references.refresh(quietly)) for _ in images]
        searches = [timed(lambda: references.nearest([image])) for image in images]
        yield (
            f"{len(references):,}",
            indexing,
            *("{:.3f} ({:.3f})".format(*np.median(times, 0)) for times in (refreshes, searches)),
            f"{memory / 2**20:.1f}",
            f"{next(references.cache.iterdir()).stat().st_size / 2**20:.0f}",
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photographs", type=Path, help="a folder with a subfolder for each subject")
    parser.add_argument("parts", nargs="*", default=["held-out", "tuning", "costs"], help="held-out, tuning or costs")
    args = parser.parse_args()
    files = sorted(args.photographs / name for name, _ in picture_entries(args.photographs))
    subjects = sorted({file.parent for file in files})
    tuning, held_out = ([file for file in files if file.parent in subjects[start::2]] for start in (0, 1))
    halves = {"tuning": (tuning, held_out), "held-out": (held_out, tuning)}
    for part in args.parts:
        with tempfile.TemporaryDirectory() as scratch:
            if part == "costs":
                times = (f"{what}, CPU s (clock)" for what in ("indexing a picture", "refresh", "a 1024x1024 image"))
                headings, rows = ["references", *times, "index in memory, MB", "disk, MB"], costs(files, Path(scratch))
            else:
                headings, rows = [f"{part} subjects", "matched", "misses"], accuracy(*halves[part], Path(scratch))
            print(markdown_table(headings, list(rows)), flush=True)


if __name__ == "__main__":
    main()
