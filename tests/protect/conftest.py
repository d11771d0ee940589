import pytest

from lib_prss import protect
from lib_prss.bench.testbed import WEIGHTS
from lib_prss.engine.calibrations import PROMPTS
from lib_prss.hosts.diffusers.model import load_pipeline

from .calls import quiet


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache") / "prss"


@pytest.fixture
def pipe():
    return quiet(load_pipeline(str(WEIGHTS), "cpu"))


@pytest.fixture
def safe(pipe, cache):
    return protect(pipe, cache=cache)


@pytest.fixture
def brief_calibration(monkeypatch, tmp_path):
    """A folder for calibrations on a few prompts."""
    monkeypatch.setattr("lib_prss.engine.calibrations.PROMPTS", PROMPTS[:12])
    monkeypatch.setattr("lib_prss.verify.calibration.SKETCHES", 4)
    return tmp_path
