"""The core and the AUTOMATIC1111 adapter, with the model on another device than the CPU."""

import sys

import pytest
import torch

from lib_prss.bench.testbed.similarity import is_copy
from tests.hosts.base import ON, difference
from tests.hosts.second_device import DEVICE, SecondDevice, hosted
from tests.prompts import MEMORIZED, NAME, ORDINARY

from .test_pictures import BLIND


@pytest.fixture
def moved(stand_in, monkeypatch):
    """Runs a job with the stand-in host's checkpoint on the second device."""
    checkpoint, forget = stand_in.shared.sd_model, sys.modules["lib_prss.hosts.webui.services"]._memories.cache_clear

    def generate(*args, **job):
        with monkeypatch.context() as patch, SecondDevice():
            patch.setattr(stand_in.devices, "device", DEVICE)
            patch.setattr(stand_in, "decode", hosted(stand_in.decode))
            for name in ("apply_model", "get_learned_conditioning"):
                patch.setattr(type(checkpoint), name, hosted(getattr(type(checkpoint), name)))
            forget()
            try:
                return stand_in.generate(*args, **job)
            finally:
                forget()

    return generate


def test_the_device_refuses_what_a_gpu_would():
    with SecondDevice():
        there, here = torch.ones(2, device=DEVICE), torch.ones(2)
        assert ((there + here.to(there)).device, (there.cpu() + here).device.type) == (DEVICE, "cpu")
        for mistake in (lambda: there + here, lambda: torch.cat([there, here]), there.numpy):
            with pytest.raises((RuntimeError, TypeError), match=r"device|numpy"):
                mistake()


@pytest.mark.parametrize(
    ("prompt", "options", "job"),
    [
        (ORDINARY, ON, {"negative_prompt": "blurry"}),
        (f"{MEMORIZED} AND {ORDINARY} :0.1", ON, {}),
        (MEMORIZED, BLIND, {"sampler_name": "Euler a"}),
        (NAME.caption, ON, {}),
        (ORDINARY, ON, {"negative_prompt": MEMORIZED, "cfg_scale": 0.2}),
        (MEMORIZED, {**ON, "method": "paper"}, {}),
        (MEMORIZED, {**ON, "method": "pe-anchor"}, {}),
    ],
    ids=["safe", "reworded", "drawn again", "a name", "the negative prompt", "re-anchored", "by gradients"],
)
def test_a_job_comes_out_as_on_the_cpu(stand_in, moved, prompt, options, job):
    there, here = (generate(prompt, options, steps=5, **job) for generate in (moved, stand_in.generate))
    assert (there.verdicts, difference(there.images[0], here.images[0])) == (here.verdicts, 0)
    assert "method" in options or not is_copy(there.images[0])


def test_a_calibration_comes_out_as_on_the_cpu(stand_in, moved, brief_calibrations):
    def calibrated_by(generate):
        before = stand_in.calibrations
        assert generate(ORDINARY, width=64, height=64, steps=1).status == 200
        made = {path: path.read_bytes() for path in stand_in.calibrations.keys() - before.keys()}
        for path in made:
            path.unlink()
        return made

    there = calibrated_by(moved)
    assert (len(there), there) == (2, calibrated_by(stand_in.generate))
