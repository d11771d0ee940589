"""What PRSS adds to a job, against no extension. Each function yields table rows."""

import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from statistics import mean, median

from lib_prss.bench.testbed.captions import describe, ordinary_prompts
from lib_prss.bench.testbed.duplicates import ALBUM_CAPTION, DUPLICATES, KINDS
from tests.hosts.base import ON
from tests.prompts import LONG, ORDINARY

from .rig import FULL_SIZE, generate, paired_ratio, peak_memory, rows, seconds

OWN_ROWS = 40
NEGATIVE = {"negative_prompt": "blurry, low quality"}
SAFE_JOBS = {
    "One clause": ("", {}),
    "One clause, negative prompt": ("", NEGATIVE),
    "Over 75 tokens, negative prompt": (LONG.removeprefix(ORDINARY), NEGATIVE),
}
DESCRIPTIONS = [describe(content) for _, content in ordinary_prompts(20, seed=8)]


def safe(ours, bare):
    yield "Safe prompt", "Extra rows", "Time against no extension"
    jobs = {name: (*job, ON) for name, job in SAFE_JOBS.items()}
    jobs |= {"One clause, DDIM": ("", {"sampler_name": "DDIM"}, ON), "Switched off": ("", {}, None)}
    for name, (tags, job, options) in jobs.items():

        def run(host, options, number):
            return generate(host, DESCRIPTIONS[number] + tags, options, seed=number, **job)

        own = rows(bare, lambda: run(bare, None, 0))
        with ours.watching() as seen:
            ratio = paired_ratio(lambda n: run(ours, options, n), lambda n: run(bare, None, n), len(DESCRIPTIONS))
        yield name, f"{seen['rows'] / len(DESCRIPTIONS) - own:.2f}", f"{ratio:.3f}x"


def flagged(ours, bare):
    """Each caption is met for the first time, and then at a new seed."""
    yield "Kind", "Jobs", "Time (worst)", "Extra rows", "At a new seed (worst)", "Extra rows"
    prompts = [*((d.kind, d.caption) for d in DUPLICATES), *[("late LoRA", f"{ALBUM_CAPTION} <lora:album-late:1>")] * 3]
    kinds, missed = defaultdict(list), []
    for number, (kind, prompt) in enumerate(prompts):
        for host in (ours, bare) if "<lora" in prompt else ():
            generate(host, prompt, steps=1)  # the host loads a LoRA once
        plain, figures = seconds(lambda: generate(bare, prompt, seed=number)), []
        for seed in (number, number + 1000):
            with ours.watching() as seen:
                start = time.perf_counter()
                (report,) = generate(ours, prompt, ON, seed=seed).reports
                ratio = (time.perf_counter() - start) / plain
            figures.append((ratio, seen["rows"] - OWN_ROWS))
            if report["verdict"] == "protected" and report["score"] <= report["threshold"]:
                missed.append(figures[-1])
        kinds[kind].append(figures)
    kinds["all captions"] = [figures for kind in KINDS for figures in kinds[kind]]

    def cells(runs):
        ratios, counts = zip(*runs, strict=True)
        return f"{mean(ratios):.2f}x ({max(ratios):.2f})", f"{mean(counts):.0f}"

    for kind, runs in kinds.items():
        yield kind, len(runs), *(cell for turn in zip(*runs, strict=True) for cell in cells(turn))
    yield "copies that the first step missed", len(missed), *cells(missed), "", ""


def one_off(ours, bare):
    yield "Work", "Figure"
    for path in ours.calibrations:
        path.unlink()
    yield "Calibration, rows", rows(ours, lambda: generate(ours, ORDINARY, ON)) - OWN_ROWS
    prompts = list(dict.fromkeys(describe(content) for _, content in ordinary_prompts(400, seed=9)))
    body = {"prompts": prompts, "width": 128, "height": 128}
    yield (
        "Audit, rows for each bare prompt",
        f"{rows(ours, lambda: ours.post('/prss/v1/audit', body)) / len(prompts):.2f}",
    )
    ratio = paired_ratio(
        lambda _: ours.post("/prss/v1/audit", body), lambda _: bare.post("/instruments/check-in-turn", body), 3
    )
    yield "Audit, time against a two-row check of each in turn", f"{ratio:.2f}x"
    peaks = []
    for host, options in ((ours, ON), (bare, None)):
        with peak_memory(host) as peak:
            generate(host, DUPLICATES[0].caption + "!", options, batch_size=8)
        peaks += peak
    yield "Peak memory of a flagged batch of 8, against no extension", f"{peaks[0] / peaks[1]:.2f}x"


def start_up(rig):
    def spent(with_prss):
        with rig.start(with_prss, flags=["--skip-load-model-at-start"]) as host:
            assert not host.call("imported", module="openai")
            records = host.get("/internal/profile-startup").json()["records"]
        # The host's own imports come first, and vary by more than the figure sought.
        names = [name for name in records if "/" not in name]
        return sum(records[name] for name in names[names.index("load scripts") :])

    yield "Start-up", "Seconds added"
    yield "From loading scripts to serving", f"{median(spent(True) - spent(False) for _ in range(5)):.2f}"


def full_size(rig):
    """The first job calibrates recall. A job takes minutes, so its twin runs beside it, under the same drift."""
    yield "Safe prompt, SD 1.5", "Extra rows", "Time against no extension, each pair", "Peak memory"
    with rig.start(True, FULL_SIZE) as ours, rig.start(False, FULL_SIZE) as bare, ThreadPoolExecutor() as pool:

        def pair(prompt, side, **job):
            def measure(host, options):
                with host.watching() as seen, peak_memory(host) as peak:
                    spent = seconds(lambda: generate(host, prompt, options, width=side, height=side, **job))
                return seen["rows"], spent, peak[0]

            guarded, plain = pool.map(measure, (ours, bare), ({**ON, "threshold": 1e6}, None))
            return guarded[0] - plain[0], guarded[1] / plain[1], guarded[2] / plain[2]

        list(pool.map(lambda host: host.post("/instruments/randomise", {}), (ours, bare)))
        pair("warm-up", 256, steps=1)
        for name, (tags, job) in SAFE_JOBS.items():
            pairs = [pair(text + tags, 256, seed=seed, **job) for seed, text in enumerate(DESCRIPTIONS[:2])]
            counts, times, peaks = zip(*pairs, strict=True)
            yield name, max(counts), ", ".join(f"{ratio:.3f}x" for ratio in times), f"{max(peaks):.2f}x"
        count, _, peak = pair(LONG, 512, steps=1, **NEGATIVE)
        yield "Over 75 tokens, one step at 512x512", count, "", f"{peak:.2f}x"


def full_size_on_a_gpu(rig):
    """At 512x512, in pairs that take turns."""
    yield "Safe prompt, SD 1.5", "Extra rows", "Seconds with no extension", "Time against no extension"
    with rig.start(True, FULL_SIZE) as ours, rig.start(False, FULL_SIZE) as bare:
        # Random weights have no meaningful first step, and a flagged one would time something else.
        options, size = {**ON, "threshold": 1e6}, {"width": 512, "height": 512}
        for host, asked in ((ours, options), (bare, None)):
            host.post("/instruments/randomise", {})
            generate(host, "warm-up", asked, **size)
        for name, (tags, job) in {**SAFE_JOBS, "One clause, batch of 8": ("", {"batch_size": 8})}.items():

            def run(host, asked, number):
                return generate(host, DESCRIPTIONS[number] + tags, asked, seed=number, **size, **job)

            extra = rows(ours, lambda: run(ours, options, -1)) - rows(bare, lambda: run(bare, None, -1))
            ratio = paired_ratio(lambda n: run(ours, options, n), lambda n: run(bare, None, n), 9)
            yield name, extra, f"{seconds(lambda: run(bare, None, -2)):.2f}", f"{ratio:.3f}x"
