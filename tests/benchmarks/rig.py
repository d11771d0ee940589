"""Two WebUIs that differ only in having PRSS, and ways to time and count what they do."""

import json
import shutil
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from safetensors.torch import load_file, save_file

from lib_prss.bench.testbed import WEIGHTS
from tests.hosts.real import REPOSITORY, Installation

FULL_SIZE = "full-size.safetensors"
ONE_THREAD = {"OMP_NUM_THREADS": "1"}


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def paired_ratio(action, baseline, repeats):
    """The median over pairs that take turns going first. Each is given the pair's number."""
    ratios = []
    for turn in range(repeats):
        order = [action, baseline][:: 1 if turn % 2 else -1]
        times = {run: seconds(lambda: run(turn)) for run in order}
        ratios.append(times[action] / times[baseline])
    return median(ratios)


def generate(host, prompt, prss=None, **job):
    result = host.generate(prompt, prss, **{"steps": 20, "save_images": False, **job})
    assert result.status == 200, result.error
    return result


def rows(host, action):
    with host.watching() as seen:
        action()
    return seen["rows"]


@contextmanager
def peak_memory(host):
    """Yields a list that holds the process's peak resident kilobytes once the block ends. Linux only."""
    process, peak = Path(f"/proc/{host.process.pid}"), []
    (process / "clear_refs").write_text("5")
    yield peak
    peak.append(int((process / "status").read_text().split("VmHWM:")[1].split()[0]))


class Rig(Installation):
    def __init__(self, webui, scratch):
        super().__init__(webui, scratch)
        (self.data / "extensions/prss").symlink_to(REPOSITORY)
        shutil.copy(Path(__file__).with_name("instruments.py"), self.data / "extensions/harness/scripts")
        self.pip("install", "openai<3")
        self._write_full_size()

    def _write_full_size(self):
        """SD 1.5's shapes from the WebUI's own config. The host fills in missing weights; they are randomised later."""
        folder = self.data / "models/Stable-diffusion"
        text = folder / "full-size-text"
        shutil.copytree(WEIGHTS / "tokenizer", text)
        sizes = {"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 12}
        (text / "config.json").write_text(json.dumps({"model_type": "clip_text_model", **sizes}))
        config = (self.webui / "configs/v1-inference.yaml").read_text().rstrip()
        (folder / FULL_SIZE).with_suffix(".yaml").write_text(f"{config}\n      params:\n        version: {text}\n")
        save_file({"unused": next(iter(load_file(folder / "testbed.safetensors").values()))}, folder / FULL_SIZE)

    def start(self, with_prss, checkpoint="testbed.safetensors", flags=()):
        self.settings |= {"disabled_extensions": [] if with_prss else ["prss"], "sd_model_checkpoint": checkpoint}
        return self.launch(*flags, environment=ONE_THREAD)
