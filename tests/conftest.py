import os
from contextlib import ExitStack
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from lib_prss.bench.testbed import LORAS, WEIGHTS
from lib_prss.engine.calibrations import PROMPTS, CalibrationStore
from lib_prss.hosts.diffusers.loras import with_loras
from lib_prss.hosts.diffusers.model import DiffusersModel, load_pipeline

from .hosts.real import Installation, commit_working_tree
from .hosts.stand_in import StandInHost

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture(scope="session")
def model():
    return DiffusersModel(load_pipeline(str(WEIGHTS), "cpu"))


@pytest.fixture(scope="session")
def with_lora():
    def model_with(name, weight=1):
        pipeline = load_pipeline(str(WEIGHTS), "cpu")
        applied.enter_context(with_loras(pipeline, [(LORAS / f"{name}.safetensors", weight)]))
        return DiffusersModel(pipeline)

    with ExitStack() as applied:
        yield model_with


@pytest.fixture(scope="session")
def calibrations(tmp_path_factory):
    return CalibrationStore(tmp_path_factory.mktemp("calibrations"))


@pytest.fixture(scope="session")
def installation(tmp_path_factory):
    if not os.environ.get("PRSS_WEBUI"):
        pytest.skip("needs a real WebUI: set PRSS_WEBUI to its folder")
    return Installation(Path(os.environ["PRSS_WEBUI"]), tmp_path_factory.mktemp("webui"))


@pytest.fixture(scope="session")
def webui(installation, tmp_path_factory):
    """The real WebUI, with PRSS installed as a user installs it."""
    url = commit_working_tree(tmp_path_factory.mktemp("origin"))
    with installation.launch() as host:
        host.packages_before, host.complaints_before = installation.pip("freeze"), installation.pip("check")
        host.call("install", url=url, folder="any name.will-do")
        host.reload_ui()
        host.generate("warm-up")
        yield host


@pytest.fixture(scope="session")
def stand_in(model, tmp_path_factory):
    host = StandInHost(model, tmp_path_factory.mktemp("stand-in"))
    host.generate("warm-up")
    return host


@pytest.fixture
def brief_calibrations(stand_in, monkeypatch):
    """The stand-in host calibrates on a few prompts, and forgets those calibrations afterwards."""
    monkeypatch.setattr("lib_prss.engine.calibrations.PROMPTS", PROMPTS[:12])
    monkeypatch.setattr("lib_prss.verify.calibration.SKETCHES", 4)
    before = stand_in.calibrations
    yield
    for path in stand_in.calibrations.keys() - before.keys():
        path.unlink()


@pytest.fixture(params=["stand_in", "webui"])
def host(request):
    return request.getfixturevalue(request.param)
