"""The surveys spread over several processes."""

import json
import os
import socket
import subprocess
import sys

import pytest

from lib_prss.bench.testbed import LORAS
from lib_prss.bench.testbed.captions import ordinary_prompts
from lib_prss.cli.main import main

from .folders import EPOCHS, write_album
from .hosts.real import REPOSITORY
from .prompts import MEMORIZED

# One of the group's threads that outlives the command can abort Python as it exits, but only now and then.
COMMAND = """
import sys
from pathlib import Path
from lib_prss.cli.main import main

status = main()
print("threads:", *(name.read_text().strip() for name in Path("/proc/self/task").glob("*/comm")), flush=True)
sys.exit(status)
"""


def audit(folder):
    prompts = [*(prompt for prompt, _ in ordinary_prompts(80, seed=5)), MEMORIZED]
    (folder / "list.txt").write_text("\n".join(prompts))
    return [folder / "list.txt", "--model=testbed"]


def overfit(folder):
    loras = [LORAS / f"{name}.safetensors" for name in EPOCHS]
    return [write_album(folder / "set", 3), "--lora", *loras, "--weights=1", "--model=testbed"]


def compare(folder):
    return [write_album(folder / "made", 9), "--references", write_album(folder / "own", 2)]


@pytest.mark.parametrize(("survey", "results"), [(audit, 81), (overfit, 9), (compare, 9)])
def test_two_processes_give_the_same_results_as_one(survey, results, tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "audit-cache"))
    name = survey.__name__
    arguments = [name, *map(str, survey(tmp_path)), "--device=cpu"]
    (tmp_path / "command.py").write_text(COMMAND)
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    # This is the launcher for several devices. Told to use the CPU, the processes need no GPU.
    launcher = ["-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes=2", f"--main_process_port={port}"]
    done = subprocess.run(
        [sys.executable, *launcher, tmp_path / "command.py", *arguments, f"--out={tmp_path}/two"],
        env={**os.environ, "OMP_NUM_THREADS": "1", "PYTHONPATH": str(REPOSITORY)},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout.count("Wrote")) == (1, 1), done.stderr
    assert "process 1 of 2" in done.stderr
    assert "threads:" in done.stdout
    assert "gloo" not in done.stdout

    assert main([*arguments, f"--out={tmp_path}/one"]) == 1
    one, two = (json.loads((tmp_path / count / f"{name}.json").read_text()) for count in ("one", "two"))
    assert one == two
    assert len(one["results"]) == results
