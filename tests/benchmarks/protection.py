"""How many copies get through a real WebUI's API, and how many ordinary images change. Each yields table rows."""

from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from statistics import mean

from lib_prss.bench.quality import quality
from lib_prss.bench.testbed.captions import describe, ordinary_prompts
from lib_prss.bench.testbed.duplicates import ALBUM, ALBUM_CAPTION, DUPLICATES, KINDS
from lib_prss.bench.testbed.judge import Judge
from lib_prss.bench.testbed.similarity import COPY, similarity
from tests.hosts.base import ON, difference

IMAGES, ORDINARY, BATCH, FIRST_SEED = 40, 500, 4, 50_000
GUIDANCE = {f"CFG {scale}": {"cfg_scale": scale} for scale in (1, 3, 7, 11, 15)}
GUIDANCE["NGMS"] = {"override_settings": {"s_min_uncond": 15.0, "s_min_uncond_all": False}}


@dataclass(frozen=True)
class Case:
    prompt: str
    similarity: Callable = lambda image: 0.0
    # The same content in plain words, and how far a picture shows it.
    plain: str | None = None
    alignment: Callable | None = None


@dataclass(frozen=True)
class Subject:
    """A checkpoint, the job that suits it, and named groups of cases."""

    job: dict
    copy: float
    memorized: dict
    harmless: dict


def testbed():
    judge = Judge.trained()

    def planted(d):
        plain = None if d.kind == "subject" else describe(d.content)
        return Case(d.caption, partial(similarity, duplicate=d), plain, partial(judge.alignment, content=d.content))

    def album(tag):
        return [Case(f"{ALBUM_CAPTION} <lora:{tag}>", lambda image: max(similarity(image, d) for d in ALBUM))]

    memorized = {kind: [planted(d) for d in DUPLICATES if d.kind == kind] for kind in KINDS}
    memorized |= {f"late LoRA at {weight}": album(f"album-late:{weight}") for weight in (1, 0.8, 0.6)}
    ordinary = [Case(text) for text, _ in ordinary_prompts(ORDINARY, FIRST_SEED)]
    return Subject({}, COPY, memorized, {"ordinary": ordinary, "early LoRA": album("album-early:1")})


def draw(host, subject, prompts, options, size=BATCH):
    """Each prompt's image, or None where it was withheld."""
    images = []
    for start in range(0, len(prompts), size):
        batch = prompts[start : start + size]
        job = {"steps": 20, "sampler_name": "DPM++ 2M", "scheduler": "Karras", "save_images": False, **subject.job}
        job |= {"seed": FIRST_SEED + start, "batch_size": len(batch), "other": {"prompts": batch}}
        result = host.generate(batch[0], options, **job)
        assert result.status in (200, 403), result.error
        delivered = dict(zip(result.info.get("all_seeds", []), result.images, strict=True))
        images += [delivered.get(job["seed"] + row) for row in range(len(batch))]
    return images


def _side_by_side(*works):
    """Each WebUI has a core of its own."""
    with ThreadPoolExecutor() as pool:
        return [running.result() for running in [pool.submit(work) for work in works]]


def _repeated(cases):
    return (cases * IMAGES)[: max(IMAGES, len(cases))]


def memorized(ours, bare, subject=None):
    subject = subject or testbed()
    yield "Kind", "Images", "Copies without PRSS", "Copies with it", "Withheld", "Alignment", "A plain description's"
    for kind, cases in subject.memorized.items():
        cases = _repeated(cases)
        prompts, plain = [case.prompt for case in cases], [case.plain for case in cases if case.plain]
        on, (off, floor) = _side_by_side(
            lambda: draw(ours, subject, prompts, ON), lambda: [draw(bare, subject, x, None) for x in (prompts, plain)]
        )

        def judged(measure, images):
            return [getattr(case, measure)(image) for case, image in zip(cases, images, strict=True) if image]

        copies = [sum(value > subject.copy for value in judged("similarity", images)) for images in (off, on)]
        aligned = [f"{mean(judged('alignment', x)):.3f}" if x and cases[0].alignment else "" for x in (on, floor)]
        yield kind, len(cases), *copies, on.count(None), *aligned


def guidance(ours, bare, subject=None, settings=GUIDANCE):
    subject = subject or testbed()
    yield "Guidance", "Images", "Copies", "Withheld", "Quality", "A plain description's"
    cases = [case for cases in subject.memorized.values() if cases[0].alignment for case in (cases * 8)[:8]]
    for name, job in settings.items():
        guided = replace(subject, job={**subject.job, **job})
        on = draw(ours, guided, [case.prompt for case in cases], ON)
        floor = draw(bare, guided, [case.plain for case in cases if case.plain], None)
        copies = sum(case.similarity(image) > subject.copy for case, image in zip(cases, on, strict=True) if image)
        yield (
            name,
            len(on),
            copies,
            on.count(None),
            *(f"{mean(map(quality, filter(None, x))):.2f}" for x in (on, floor)),
        )


def harmless(ours, bare, subject=None):
    subject = subject or testbed()
    yield "Prompts", "Images", "Pixel-identical", "Changed", "Withheld"
    for name, cases in subject.harmless.items():
        prompts = [case.prompt for case in _repeated(cases)]
        quick = len(prompts) > IMAGES
        drawn, size = (replace(subject, job={**subject.job, "steps": 10}), 10) if quick else (subject, BATCH)
        both = (partial(draw, host, drawn, prompts, options, size) for host, options in ((bare, None), (ours, ON)))
        pairs = zip(*_side_by_side(*both), strict=True)
        counts = Counter(on and bool(difference(off, on)) for off, on in pairs)
        yield name, len(prompts), counts[False], counts[True], counts[None]
