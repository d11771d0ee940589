"""What release f96e7f5 stored still works. It wrote every file in format_1/, on today's testbed."""

import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from lib_prss.engine.calibrations import CalibrationStore
from lib_prss.engine.guard import Guard
from lib_prss.hosts.webui import infotext
from lib_prss.hosts.webui.page import card, results
from lib_prss.mitigate.rewrite.keys import key_for
from lib_prss.model.batching import Predictor
from lib_prss.options import Options

from .chat_server import ChatServer
from .hosts.base import ON, Result, difference
from .prompts import MEMORIZED, ORDINARY

STORED = Path(__file__).with_name("format_1")
INFOTEXT = (STORED / "infotext.txt").read_text().strip()
SETTINGS = json.loads((STORED / "settings.json").read_text())
# What that release read from its calibration on 60 own prompts, for 1% false alarms at the first step.
OWN_THRESHOLD = 0.116586
(ENTRIES,) = Result(200, info={"infotexts": [INFOTEXT], "index_of_first_image": 0}).entries


def test_a_calibration_on_own_prompts(model, tmp_path):
    folder = shutil.copytree(STORED / "diffusers", tmp_path / "calibrations")
    (stored,) = folder.iterdir()
    guard = Guard(Options(false_alarms=0.02), CalibrationStore(folder))
    guard.recall(Predictor(model), model.shape)
    assert guard.detector(Predictor(model), model.shape).threshold == pytest.approx(OWN_THRESHOLD, rel=1e-4)
    assert stored.read_bytes() == (STORED / "diffusers" / stored.name).read_bytes()


def test_a_webuis_calibration_on_own_prompts(webui):
    if webui.kind != "a1111":
        pytest.skip("a calibration belongs to its host")
    (stored,) = (STORED / "webui").iterdir()
    copy = Path(shutil.copy(stored, webui.data / ".prss/calibrations"))
    try:
        (report,) = webui.generate(ORDINARY, {**ON, "false_alarms": 0.02}).reports
    finally:
        copy.unlink()
    assert (report["verdict"], report["threshold"]) == ("safe", pytest.approx(OWN_THRESHOLD, rel=1e-4))


def test_the_key():
    assert key_for(STORED, SETTINGS["prss_chat_address"]) == "not-a-real-key"


def test_the_settings(host):
    with (
        ChatServer("a red circle in a meadow, as a poster") as server,
        host.configured(**{**SETTINGS, "prss_chat_address": server.address}),
    ):
        assert "as a poster" in host.generate(MEMORIZED).entries[0]["PRSS prompt"]
    assert server.requests[0].body["model"] == SETTINGS["prss_chat_model"]


def test_the_infotexts_alternative_gives_its_picture(host):
    options = {**ON, "replay": infotext.pasted_replay(ENTRIES)}
    result = host.generate(MEMORIZED, options, seed=3, negative_prompt="blurry")
    assert result.entries[0]["PRSS prompt"] == ENTRIES["PRSS prompt"]
    assert difference(result.images[0], Image.open(STORED / "picture.png")) <= 2


def test_pasting_the_infotext(webui):
    result = webui.generate(prss=None, infotext=INFOTEXT)
    assert difference(result.images[0], Image.open(STORED / "picture.png")) <= 2
    assert [result.entries[0][f"PRSS {key}"] for key in ("false alarms", "candidates")] == ["0.02", "12"]


@pytest.mark.parametrize("has_report", [True, False])
def test_the_report_and_the_infotext_make_a_card(has_report):
    reports = [json.loads((STORED / "report.json").read_text())] * has_report
    info = {"infotexts": [INFOTEXT], "index_of_first_image": 0, "extra_generation_params": {infotext.REPORTS: reports}}
    (report,) = results.read(info, lambda _: ENTRIES).images.values()
    assert (report.alternatives[0].prompt, bool(report.triggers)) == (ENTRIES["PRSS prompt"], has_report)
    assert "Picture score" not in card.render(report)
