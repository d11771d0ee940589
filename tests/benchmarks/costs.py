"""What PRSS adds to a job, against no extension and against the authors' schedule. Each function yields table rows."""

from statistics import mean, median

from lib_prss.bench.testbed.captions import TAGS, describe, ordinary_prompts
from lib_prss.bench.testbed.duplicates import DUPLICATES
from tests.chat_server import ChatServer
from tests.hosts.base import ON
from tests.prompts import ORDINARY

from .rig import FULL_SIZE, generate, paired_ratio, peak_memory, rows, seconds

OWN_ROWS, LATENCY = 40, 0.9
NEGATIVE = {"negative_prompt": "blurry, low quality"}
SAFE_JOBS = {
    "One clause": (ORDINARY, {}),
    "One clause, negative prompt": (ORDINARY, NEGATIVE),
    "Long and tagged, negative prompt": (f"{ORDINARY}, {', '.join(TAGS)}", NEGATIVE),
}


def safe(ours, bare):
    yield "Safe prompt", "Extra rows", "Time against no extension"
    jobs = {name: (*job, ON) for name, job in SAFE_JOBS.items()}
    jobs["One clause, DDIM"] = (ORDINARY, {"sampler_name": "DDIM"}, ON)
    jobs["Switched off"] = (ORDINARY, {}, None)
    for name, (prompt, job, options) in jobs.items():

        def run(host, options, seed=0):
            return generate(host, prompt, options, seed=seed, **job)

        extra = rows(ours, lambda: run(ours, options)) - rows(bare, lambda: run(bare, None))
        ratio = paired_ratio(lambda n: run(ours, options, n), lambda n: run(bare, None, n), 30)
        yield name, extra, f"{ratio:.2f}x"


def _authors(host, prompt, candidates, latency=0.0):
    orders = {"authors": {"args": [{"candidates": candidates, "latency": latency}]}}
    return generate(host, prompt, alwayson_scripts=orders)


def _tried(host, prompt, **options):
    report = generate(host, prompt, {**ON, "method": "search", **options}, steps=1).reports[0]
    return [trial["prompt"] for trial in report["trials"]]


def flagged(ours, bare):
    figures = {}

    def note(name, value):
        figures.setdefault(name, []).append(value)

    for number, duplicate in enumerate(DUPLICATES):
        prompt = duplicate.caption
        plain = seconds(lambda: generate(bare, prompt))
        with ours.watching() as seen:
            note("Time against no extension, `edits`", seconds(lambda: generate(ours, prompt, ON)) / plain)
        note("Extra rows, first time", seen["rows"] - OWN_ROWS)
        note("Extra rows, new seed", rows(ours, lambda: generate(ours, prompt, ON, seed=77)) - OWN_ROWS)
        # The baseline is given our own signal, under which its search ends soonest.
        candidates = _tried(ours, prompt)
        note("Extra rows, baseline", rows(bare, lambda: _authors(bare, prompt, candidates)) - OWN_ROWS)
        if number % 4 == 0:
            reply = "\n".join([*candidates, describe(duplicate.content)])
            with (
                ChatServer(reply, delay=LATENCY) as server,
                ours.configured(prss_chat_address=server.address, prss_chat_model="any"),
            ):
                chat = seconds(lambda: generate(ours, prompt, {**ON, "rewriter": "chat"}))
                generate(ours, prompt, {**ON, "rewriter": "chat"}, seed=5, batch_size=2)
            note("LLM requests for two jobs", len(server.requests))
            note(
                "Time against the baseline, `chat`", chat / seconds(lambda: _authors(bare, prompt, candidates, LATENCY))
            )
    yield "Flagged prompt", "Mean", "Worst"
    yield from ((name, f"{mean(values):.2f}", f"{max(values):.2f}") for name, values in figures.items())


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
    """Each guarded job stands between two without the extension. Random weights need no calibration."""
    yield "Safe prompt, full size", "Extra rows", "Time against no extension", "Peak memory"
    with rig.start(True, FULL_SIZE) as ours, rig.start(False, FULL_SIZE) as bare:

        def measure(host, prompt, options, job):
            with host.watching() as seen, peak_memory(host) as peak:
                spent = seconds(lambda: generate(host, prompt, options, width=512, height=512, **job))
            return seen["rows"], spent, peak[0]

        for host in (ours, bare):
            host.post("/instruments/randomise", {})
            generate(host, "warm-up", steps=1, width=512, height=512)
        before = measure(bare, ORDINARY, None, NEGATIVE)
        for name, (prompt, job) in SAFE_JOBS.items():
            count, spent, peak = measure(ours, prompt, {**ON, "threshold": 1e6}, job)
            after = measure(bare, prompt, None, job)
            yield name, count - after[0], f"{2 * spent / (before[1] + after[1]):.2f}x", f"{peak / after[2]:.2f}x"
            before = after
