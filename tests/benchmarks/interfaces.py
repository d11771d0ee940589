"""Seconds for a job through the API, the page and the command line, on small and large inputs."""

import os
import subprocess
import sys
from functools import partial
from itertools import count
from random import Random

from playwright.sync_api import expect

from lib_prss.bench.testbed.duplicates import DUPLICATES
from lib_prss.engine.calibrations import PROMPTS
from lib_prss.prompts.syntax import words_of
from tests.hosts.base import ON
from tests.prompts import ORDINARY
from tests.webui import controls
from tests.webui.browser import open_page

from .rig import ONE_THREAD, generate, seconds

WORDS = sorted({word for prompt in PROMPTS for word in words_of(prompt)})
_turns = count()


def _prompt(flagged, long):
    """A new one each time, so that nothing is remembered. A long one has about 750 tokens."""
    turn = next(_turns)
    random = Random(turn)
    clauses = [" ".join(random.sample(WORDS, 4)) for _ in range(118 if long else 0)]
    subject = f"{DUPLICATES[turn % len(DUPLICATES)].caption}." if flagged else ORDINARY
    return ", ".join([subject, *clauses])


JOBS = {
    f"{verdict}, {name}": (partial(_prompt, verdict == "Flagged", long), batch)
    for verdict in ("Safe", "Flagged")
    for name, long, batch in [("10 tokens", False, 1), ("batch of 8", False, 8), ("750 tokens", True, 1)]
}


def _on_the_page(host):
    times = {}
    with open_page(host.address) as page:
        controls.prepare(page, ORDINARY)
        controls.set_number(page, "txt2img_steps", 20)
        for name, (prompt, batch) in JOBS.items():
            controls.prompt_box(page).fill(prompt())
            controls.set_number(page, "txt2img_batch_size", batch)
            times[name] = seconds(partial(controls.generate, page))
        for name, long in {"Check prompt, 10 tokens": False, "Check prompt, 750 tokens": True}.items():
            controls.prompt_box(page).fill(prompt := _prompt(True, long))
            times[name] = seconds(lambda: expect(controls.check(page)).to_contain_text(prompt[-30:]))
    return times


def command(host, *arguments):
    line = [sys.executable, "-m", "lib_prss", *arguments, "--out", host.data / "cli"]
    environment = {**os.environ, **ONE_THREAD, "XDG_CACHE_HOME": str(host.data / "cache")}
    done = subprocess.run(line, env=environment, capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stderr


def measure(ours, bare):
    yield "Seconds", "API, no extension", "API", "Page", "Command line"
    page = _on_the_page(ours)
    command(ours, "generate", "warm-up", "--model=testbed")

    def row(name, *actions):
        plain, api, by_command = (f"{seconds(action):.1f}" if action else "" for action in actions)
        return name, plain, api, f"{page[name]:.1f}", by_command

    for name, (make_prompt, batch) in JOBS.items():
        prompt = make_prompt()
        jobs = (partial(generate, host, prompt, on, batch_size=batch) for host, on in ((bare, None), (ours, ON)))
        yield row(name, *jobs, partial(command, ours, "generate", prompt, "--model=testbed", "--count", str(batch)))
    yield from (row(name, None, None, None) for name in page if name.startswith("Check"))
