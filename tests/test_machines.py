"""What differs between users' machines and files."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from lib_prss.bench.testbed import WEIGHTS
from lib_prss.bench.testbed.export import export_checkpoint
from lib_prss.errors import Refused
from lib_prss.hosts.diffusers.model import DiffusersModel, load_pipeline
from lib_prss.mitigate.rewrite.local import _keep_in_float
from lib_prss.model.batching import Predictor
from tests.prompts import ORDINARY


@pytest.mark.parametrize(
    "words",
    [
        "CUDA out of memory. Tried to allocate 2.00 GiB",
        "Allocation on device",
        "Could not allocate tensor with 9 bytes. There is not enough GPU video memory available!",
        "Not enough memory, use lower resolution (max approx. 512x512).",
    ],
)
def test_a_batch_is_halved_however_the_lack_of_memory_is_worded(model, monkeypatch, words):
    def predict(conditions, latents, sigma):
        if len(latents) > 1:
            raise RuntimeError(words)
        return latents

    monkeypatch.setattr(model, "predict", predict)
    monkeypatch.setattr(model, "batch_rows", 4)
    latents = torch.randn(4, *model.shape)
    assert Predictor(model).predict([ORDINARY] * 4, list(latents), 1.0).equal(latents)
    assert model.batch_rows == 1


def test_install_steps_over_what_a_broken_uninstall_left(tmp_path):
    (tmp_path / "~umpy-1.0.dist-info").mkdir()
    (tmp_path / "~umpy-1.0.dist-info/METADATA").write_text("Name: gone-for-good\nVersion: 1.0\n")
    (tmp_path / "empty-1.0.dist-info").mkdir()
    (tmp_path / "launch.py").write_text(
        "def is_installed(name): return False\ndef run_pip(command, _): print(open(command.split('\"')[-2]).read())"
    )
    install = Path(__file__).parents[1] / "install.py"
    pins = subprocess.check_output([sys.executable, install], env={"PYTHONPATH": tmp_path}, text=True).splitlines()
    assert f"pytest=={pytest.__version__}" in pins
    assert not any("gone" in pin or "None" in pin for pin in pins)


def test_the_local_rewriter_escapes_a_cast_that_the_host_puts_on_every_layer(monkeypatch):
    layer, inputs = torch.nn.Linear(2, 2), torch.full((1, 2), 1e6)
    expected = layer(inputs)
    monkeypatch.setattr(torch.nn.Linear, "org_forward", torch.nn.Linear.forward, raising=False)
    monkeypatch.setattr(torch.nn.Linear, "forward", lambda self, x: self.org_forward(x.half().float()))
    assert not layer(inputs).isfinite().all()
    _keep_in_float(layer)
    assert layer(inputs).equal(expected)


@pytest.fixture(scope="module")
def as_eps(tmp_path_factory):
    """A folder that describes the testbed as predicting noise, as the stock ones do, and the testbed's weights."""
    folder = tmp_path_factory.mktemp("eps")
    pipeline = load_pipeline(str(WEIGHTS), "cpu")
    pipeline.scheduler.register_to_config(prediction_type="epsilon")
    pipeline.save_pretrained(folder / "config")
    return str(folder / "config"), load_file(export_checkpoint(folder, "testbed"))


@pytest.mark.parametrize(
    ("keys", "yaml", "predicts_v", "has_zero_snr"),
    [
        ([], "# parameterization: v\n", False, False),
        (["v_pred"], "", True, False),
        (["v_pred", "ztsnr"], "", True, True),
        ([], 'model:\n  params:\n    parameterization: "v"\n', True, False),
    ],
)
def test_a_single_file_is_run_as_it_says(as_eps, tmp_path, keys, yaml, predicts_v, has_zero_snr):
    config, weights = as_eps
    save_file(weights | {key: torch.zeros(0) for key in keys}, file := tmp_path / "model.safetensors")
    file.with_suffix(".yaml").write_text(yaml)
    model = DiffusersModel(load_pipeline(str(file), "cpu", config))
    assert (model.predicts_v, model.sigma_max > 1000) == (predicts_v, has_zero_snr)


def test_an_sd_2_file_asks_for_its_config(tmp_path):
    save_file({"cond_stage_model.model.ln_final.bias": torch.zeros(1)}, file := tmp_path / "sd2.safetensors")
    with pytest.raises(Refused, match="needs --config"):
        load_pipeline(str(file), "cpu")
