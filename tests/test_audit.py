"""Scoring, export, and the `prss audit` command on the testbed."""

import csv
import gc
import io
import json
import re
import signal
import sys
from dataclasses import fields

import pytest
import torch
from PIL import Image

from lib_prss.audit.entries import Entry
from lib_prss.audit.export import export
from lib_prss.audit.ranking import CHUNK, Audit, Result
from lib_prss.audit.remote import Remote
from lib_prss.audit.request import answer
from lib_prss.audit.scoring import score_chunk, score_piece
from lib_prss.audit.survey import Answers
from lib_prss.bench.testbed import WEIGHTS
from lib_prss.bench.testbed.captions import ordinary_prompts
from lib_prss.bench.testbed.duplicates import ALBUM_CAPTION, DUPLICATES
from lib_prss.bench.trials import counting_rows
from lib_prss.cli.main import main
from lib_prss.engine.forecast import forecast
from lib_prss.engine.guard import Guard
from lib_prss.errors import Refused
from lib_prss.hosts.webui.api.schema import report_schema
from lib_prss.model.batching import Predictor
from lib_prss.model.probe import Probe
from lib_prss.options import Options
from lib_prss.report import Report

from .prompts import LONG, MEMORIZED, ORDINARY

EVERYDAY = [prompt for prompt, _ in ordinary_prompts(300, seed=5)]


@pytest.fixture
def score(model, calibrations):
    def score(prompts, **options):
        guard = Guard(Options(**options), calibrations)
        pieces = Audit(prompts, signal=guard.options.signal).pieces()
        return [result for piece in pieces for result in score_chunk(guard, model, model.shape, piece.questions)]

    return score


@pytest.fixture
def command(tmp_path, tmp_path_factory, monkeypatch):
    """The arguments that audit these prompts into `tmp_path`."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "audit-cache"))

    def command(prompts, *flags):
        (tmp_path / "list.txt").write_text("\n".join(prompts))
        return ["audit", f"{tmp_path}/list.txt", "--model=testbed", "--device=cpu", f"--out={tmp_path}", *flags]

    return command


def written(folder):
    return json.loads((folder / "audit.json").read_text(encoding="utf-8"))


def test_every_planted_caption_is_flagged_and_few_ordinary_prompts(score):
    assert [
        r.prompt
        for r in score([duplicate.caption for duplicate in DUPLICATES if duplicate.kind != "sometimes"])
        if not r.flagged
    ] == []
    assert sum(result.flagged for result in score(EVERYDAY)) <= 0.02 * len(EVERYDAY)


@pytest.mark.parametrize("name", ["auto", "magnitude", "masked"])
def test_the_score_is_a_jobs_on_the_same_noise(score, model, calibrations, name):
    prompts, options = [f"masterpiece, {MEMORIZED}", ORDINARY], {"signal": name, "threshold": 1e6}
    guard = Guard(Options(**options), calibrations)
    probe = Probe.seeded(Predictor(model), model.shape)
    expected = [forecast(guard, probe, prompt).score for prompt in prompts]
    assert [result.score for result in score(prompts, **options)] == pytest.approx(expected, rel=1e-3)


def test_a_bare_prompt_costs_about_one_row(score, model):
    prompts = [prompt for prompt in EVERYDAY if "," not in prompt][:64]
    score([ORDINARY])
    with counting_rows(model.pipeline.unet) as rows:
        score(prompts)
    assert len(prompts) < sum(rows) <= 1.1 * len(prompts)
    assert len(rows) <= len(prompts) / 4


def test_a_lora_that_copies_fails_and_a_healthy_one_passes(with_lora, calibrations):
    models, guard = map(with_lora, ["album-late", "collapsed", "album-early"]), Guard(Options(), calibrations)
    assert [score_chunk(guard, m, m.shape, [ALBUM_CAPTION])[0].flagged for m in models] == [True, True, False]


def test_scoring_keeps_no_tensors(score):
    def tensors():
        gc.collect()
        return sum(type(item) is torch.Tensor for item in gc.get_objects())

    score([ORDINARY])
    before = tensors()
    results = score(EVERYDAY[:64])
    assert (len(results), tensors()) == (64, before)


def test_export_ranks_and_keeps_formulas_as_text(tmp_path):
    prompts = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", 'a "b",\nc']
    audit = Audit.of([Entry(prompt, "=name.txt") for prompt in [*prompts, "not reached"]])
    results = {prompt: Result(prompt, 9.0 - place, 7.5, place < 2) for place, prompt in enumerate(prompts)}
    audit.take(Answers(dict(reversed(results.items()))))
    (table, _), (histogram,) = export(audit, tmp_path)
    with table.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["prompt"] for row in rows] == [*(f"'{prompt}" for prompt in prompts[:-1]), prompts[-1]]
    assert {row["source"] for row in rows} == {"'=name.txt"}
    assert [row["prompt"] for row in written(tmp_path)["results"]] == prompts
    assert audit.summary == "Stopped after 6 of 7 prompts. 2 of 6 flagged as memorized (33.3%)."
    with Image.open(histogram) as picture:
        assert picture.format == "PNG"


@pytest.mark.parametrize(
    ("prompts", "flags", "status"),
    [([ORDINARY], [], 0), ([ORDINARY, MEMORIZED], [], 1), ([ORDINARY, MEMORIZED], ["--allow=1"], 0)],
)
def test_the_status_says_whether_the_audit_passed(command, tmp_path, capsys, prompts, flags, status):
    assert main(command(prompts, *flags)) == status
    assert [row["prompt"] for row in written(tmp_path)["results"]] == prompts[::-1]
    assert [written(tmp_path)[key] for key in ("checkpoint", "width", "height")] == [str(WEIGHTS), 128, 128]
    assert (tmp_path / "audit.csv").read_text().splitlines()[1].endswith(f'"{WEIGHTS}",128,128')
    assert f"{len(prompts) - 1} of {len(prompts)} flagged" in capsys.readouterr().out


def test_a_folder_with_a_bad_file_is_audited_and_does_not_pass(command, tmp_path, capsys):
    (folder := tmp_path / "set").mkdir()
    (folder / "a.txt").write_text(ORDINARY)
    (folder / "b.png").write_text("damaged")
    name, _, *flags = command([])
    assert main([name, str(folder), *flags]) == 2
    assert ([row["prompt"] for row in written(tmp_path)["results"]], len(written(tmp_path)["faults"])) == (
        [ORDINARY],
        1,
    )
    assert "b.png is not a picture" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("prompts", "flags", "cause"), [([], [], "holds no prompts"), (["a"], ["--threshold=0"], "'threshold'")]
)
def test_bad_input_is_an_error_not_a_pass(command, capsys, prompts, flags, cause):
    assert main(command(prompts, *flags)) == 2
    assert cause in capsys.readouterr().err


def test_a_bad_tag_or_lora_costs_only_its_prompts(tmp_path, command, monkeypatch):
    (unfit := tmp_path / "unfit.safetensors").write_text("x")
    monkeypatch.setattr("lib_prss.cli.judges.lora_files", lambda *_: {"unfit": unfit})
    assert main(command(["a <lora:x:{0.5|0.8}>", "a <lora:unfit:1>", "a <hypernet:x:1>", ORDINARY])) == 2
    assert [row["prompt"] for row in written(tmp_path)["results"]] == [ORDINARY]
    causes = zip(written(tmp_path)["faults"], ["NAME:WEIGHT", "does not fit", "<hypernet:x:1>"], strict=True)
    assert all(f"line {line}: " in fault and cause in fault for line, (fault, cause) in enumerate(causes, 1))


def test_a_prompt_that_the_webui_refuses_costs_only_itself(model, calibrations, monkeypatch):
    def post(remote, route, body):
        served = Audit.of([Entry(prompt, f"prompts[{place}]") for place, prompt in enumerate(body["prompts"])])
        served.take(Answers(score_piece(Guard(Options(), calibrations), model, model.shape, *served.pieces(), str)))
        if served.faults:
            raise Refused(served.faults[-1])
        return answer(served)["results"], None, []

    readings, many = model.readings, list(map(str, range(100)))
    monkeypatch.setattr(model, "readings", lambda text, *rest: many if text == "many" else readings(text, *rest))
    monkeypatch.setattr(Remote, "_post", post)
    audit = Audit.of([Entry(ORDINARY, "first"), Entry("many", "second")])
    list(audit.work_through(Remote("", None, {}).score))
    assert (list(audit.results), [fault[:19] for fault in audit.faults]) == ([ORDINARY], ["second: PRSS checks"])


@pytest.mark.parametrize("source", ["audit.csv", "."])
def test_an_input_is_not_overwritten(tmp_path, monkeypatch, capsys, source):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "audit.csv").write_text("prompt\na cat\n")
    assert main(["audit", source, "--model=absent.safetensors", f"--out={tmp_path}"]) == 2
    assert "would be overwritten" in capsys.readouterr().err
    assert (tmp_path / "audit.csv").read_text() == "prompt\na cat\n"


def test_an_audit_of_the_current_folder_can_be_repeated(command, tmp_path, monkeypatch):
    command([ORDINARY])
    monkeypatch.chdir(tmp_path)
    assert [main(["audit", ".", "--model=testbed", "--device=cpu"]) for _ in range(2)] == [0, 0]
    assert len(written(tmp_path / "prss-audit")["results"]) == 1


def test_the_summary_says_what_was_not_read_as_a_webui_would(command, capsys):
    main(command([ORDINARY]))
    assert not re.search("Wildcards|token", capsys.readouterr().out)
    main(command([f"{ORDINARY}, __styles__", LONG]))
    assert len(re.findall("Wildcards|token 75", capsys.readouterr().out)) == 2


def test_a_caption_that_only_just_passes_is_sketched(score, monkeypatch):
    (found,) = score([MEMORIZED])
    monkeypatch.setattr("lib_prss.detect.calibration.threshold", lambda *_: 1.1 * found.score)
    (near,) = score([MEMORIZED])
    assert (near.score < near.threshold, near.flagged) == (True, True)


def test_standard_input_is_read_as_a_file_is(command, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(f"\ufeff{ORDINARY}\r{MEMORIZED}\r".encode())))
    name, _, *flags = command([])
    assert main([name, "-", *flags]) == 1
    assert [row["prompt"] for row in written(tmp_path)["results"]] == [MEMORIZED, ORDINARY]


def fail():
    raise RuntimeError("out of memory")


@pytest.mark.parametrize(("event", "status"), [(lambda: signal.raise_signal(signal.SIGINT), 130), (fail, 2)])
def test_a_stopped_audit_keeps_what_is_done(command, tmp_path, monkeypatch, event, status):
    def scorer(guard, model, shape, prompts):
        if EVERYDAY[CHUNK] in prompts:
            event()
        return score_chunk(guard, model, shape, prompts)

    monkeypatch.setattr("lib_prss.audit.scoring.score_chunk", scorer)
    assert main(command(EVERYDAY)) == status
    assert CHUNK <= len(written(tmp_path)["results"]) <= 2 * CHUNK
    assert not written(tmp_path)["complete"]


def test_the_schema_describes_every_field_and_allows_null():
    properties = report_schema()["properties"]
    assert list(properties) == [field.name for field in fields(Report)]
    assert properties["score"] == {"anyOf": [{"type": "number"}, {"type": "null"}]}
    assert "withheld" in properties["verdict"]["enum"]
    assert properties["trials"]["items"]["properties"]["safe"] == {"type": "boolean"}
