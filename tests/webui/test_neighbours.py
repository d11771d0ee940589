"""Beside the real ADetailer and ControlNet. PRSS_ADETAILER and PRSS_CONTROLNET name their folders."""

import os
import re
import shutil

import pytest

from lib_prss.bench.testbed.similarity import is_copy
from tests.hosts.base import ON, SMALL_JOB, as_base64, difference
from tests.hosts.real import REPOSITORY, Installation
from tests.prompts import MEMORIZED, ORDINARY

from .test_pictures import BLIND


@pytest.fixture(scope="module")
def crowded(installation, tmp_path_factory):
    folders = {name: os.environ.get(f"PRSS_{name.upper()}") for name in ("adetailer", "controlnet")}
    if installation.kind != "a1111" or not all(folders.values()):
        pytest.skip("needs AUTOMATIC1111, with PRSS_ADETAILER and PRSS_CONTROLNET set")
    own = Installation(installation.webui, tmp_path_factory.mktemp("crowded"))
    for name, folder in {**folders, "prss": REPOSITORY}.items():
        shutil.copytree(folder, own.data / "extensions" / name, ignore=shutil.ignore_patterns(".*"))
    # ControlNet counts on Stable Diffusion's number of blocks.
    hook = own.data / "extensions/controlnet/scripts/hook.py"
    hook.write_text(re.sub(r"(put_block_indices = )\[.*\]", r"\1[3, 4, 5]", hook.read_text()))
    (own.data / "models/adetailer").mkdir()
    (own.data / "models/adetailer/whole.pt").touch()
    with own.launch("--ad-no-huggingface") as host:
        host.call("detect_the_whole_frame")
        yield host


def generate(host, prompt, options, scripts):
    scripts = {name: {"args": args} for name, args in {**scripts, "PRSS": [options or False]}.items()}
    result = host.submit({"prompt": prompt, **SMALL_JOB, "alwayson_scripts": scripts})
    assert result.status == 200, result.error
    return result


def repaint(prompt):
    return {"ADetailer": [True, False, {"ad_model": "whole.pt", "ad_prompt": prompt, "ad_denoising_strength": 1.0}]}


@pytest.fixture(scope="module")
def reference(crowded):
    image = as_base64(generate(crowded, ORDINARY, None, {}).images[0])
    unit = {"enabled": True, "module": "reference_only", "image": image, "weight": 1.0, "threshold_a": 0.5}
    return {"ControlNet": [unit]}


@pytest.mark.parametrize("options", [ON, BLIND], ids=["both checks", "the picture's alone"])
def test_adetailers_pass_is_checked_with_controlnet_installed(crowded, options):
    assert is_copy(generate(crowded, ORDINARY, None, repaint(MEMORIZED)).images[0])
    image = generate(crowded, ORDINARY, options, repaint(MEMORIZED)).images[0]
    assert not is_copy(image)
    assert difference(image, generate(crowded, ORDINARY, None, {}).images[0]) > 50  # the pass did run


def test_an_ordinary_job_is_unchanged_beside_either(crowded, reference):
    plain = generate(crowded, ORDINARY, ON, {})
    calibrations = crowded.calibrations
    for scripts in (repaint("a green star at night"), reference):
        off, on = (generate(crowded, ORDINARY, options, scripts) for options in (None, ON))
        assert difference(off.images[0], plain.images[0]) > 0
        assert (on.verdicts, difference(off.images[0], on.images[0])) == (["safe"], 0)
    assert (generate(crowded, ORDINARY, ON, {}).reports, crowded.calibrations) == (plain.reports, calibrations)


def test_a_flagged_job_keeps_its_controlnet_unit(crowded, reference):
    assert is_copy(generate(crowded, MEMORIZED, None, reference).images[0])
    result = generate(crowded, MEMORIZED, ON, reference)
    typed = generate(crowded, result.entries[0]["PRSS prompt"], None, reference)
    assert (result.verdicts, is_copy(result.images[0])) == (["protected"], False)
    assert difference(result.images[0], typed.images[0]) <= 2
