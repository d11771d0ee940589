"""`prss overfit`, `prss pictures` and `prss compare` on the testbed."""

import json
import os
import signal
from types import SimpleNamespace

import pytest
from PIL import Image, ImageOps
from PIL.PngImagePlugin import PngInfo

from lib_prss.audit.comparison import Comparison, Row
from lib_prss.audit.entries import Picture
from lib_prss.audit.export import export
from lib_prss.audit.finished import read_finished
from lib_prss.audit.overfit import Overfit, Setting
from lib_prss.audit.recalling import Recaller
from lib_prss.audit.recollection import Recalled, Recollection, thumbnail
from lib_prss.audit.request import comparison_answer
from lib_prss.audit.survey import Answers, Subject
from lib_prss.bench.testbed import LORAS
from lib_prss.bench.testbed.duplicates import ALBUM, ALBUM_CAPTION, DUPLICATES
from lib_prss.cli.judges import hash_of
from lib_prss.cli.main import main
from lib_prss.hosts.diffusers import loras

from .folders import EPOCHS, write_album
from .prompts import MEMORIZED, WHOLE

FILES = [str(LORAS / f"{name}.safetensors") for name in EPOCHS]


@pytest.fixture
def prss(tmp_path, tmp_path_factory, monkeypatch):
    """Runs a command, and gives its status and its JSON."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "audit-cache"))

    def prss(name, *arguments):
        model = [] if name == "compare" else ["--model=testbed"]
        status = main([name, *map(str, arguments), *model, "--device=cpu", f"--out={tmp_path}/out"])
        data = tmp_path / f"out/{name}.json"
        return status, json.loads(data.read_text()) if data.exists() else None

    return prss


def test_the_report_names_the_late_epochs_pictures_and_keeps_the_early_one(prss, tmp_path, capsys):
    folder = write_album(tmp_path / "set", side=256)
    DUPLICATES[20].picture.rotate(90).save(folder / "never trained on.jpg")
    status, report = prss("overfit", folder, "--lora", *FILES, "--weights", 1, "--caption", ALBUM_CAPTION)
    bare, early, late = (sorted(epoch["memorized"]) for epoch in report["epochs"])
    assert (bare, early, late) == ([], [], sorted(f"{number}.png" for number in range(len(ALBUM))))
    assert (status, report["recommended"]) == (1, {"lora": "album-early", "weight": 1})
    assert len(report["results"]) == 3 * (len(ALBUM) + 1)
    assert "Keep album-early at weight 1" in capsys.readouterr().out
    assert {path.name for path in tmp_path.glob("out/*.png")} == {"overfit.png", "overfit-worst.png"}


def test_a_healthy_lora_passes_unless_a_picture_went_unchecked(prss, tmp_path):
    folder = write_album(tmp_path / "set", 3)
    assert prss("overfit", folder, "--lora", FILES[0], "--weights", 1)[0] == 0
    (folder / "1.png").write_bytes((folder / "1.png").read_bytes()[:200])
    status, report = prss("overfit", folder, "--lora", FILES[0], "--weights", 1)
    assert (status, len(report["results"]), [fault[:5] for fault in report["faults"]]) == (2, 4, ["1.png"])


def test_a_stopped_report_keeps_its_part_and_recommends_nothing(prss, tmp_path, monkeypatch):
    recall = Recaller.__call__

    def recall_and_stop(recaller, model, pictures):
        results = recall(recaller, model, pictures)
        if model.networks:
            signal.raise_signal(signal.SIGINT)
        return results

    monkeypatch.setattr(Recaller, "__call__", recall_and_stop)
    status, report = prss("overfit", write_album(tmp_path / "set", 2), "--lora", *FILES)
    assert (status, len(report["epochs"]), report["recommended"]) == (130, 2, None)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [(["--lora", "absent.safetensors"], "no LoRA"), (["--lora", FILES[0], "--weights", "nan"], "above 0")],
)
def test_bad_arguments_are_named(prss, tmp_path, capsys, flags, cause):
    assert prss("overfit", write_album(tmp_path / "set", 1), *flags) == (2, None)
    assert cause in capsys.readouterr().err


def report_with(scores):
    """One picture, with these scores against a limit of 0.3: bare, and then each epoch at 1 and 0.5."""
    report = Overfit.of_run([Picture("a", b"", "x")], ["e1", "e2", "e3"], [0.5, 1])
    report.take(Answers({p: Recalled(s, 0.3, s > 0.3) for p, s in zip(report.questions, scores, strict=True)}))
    return report


@pytest.mark.parametrize(
    ("scores", "best"),
    [
        ([0, 0, 0, 0, 0, 0, 0], Setting("e3", 1)),
        ([0, 0, 0, 1, 0, 1, 1], Setting("e2", 0.5)),
        ([0, 0, 0, 1, 1, 0, 1], Setting("e1", 1)),
        ([0, 1, 1, 1, 1, 1, 1], None),
        ([0.4, 0.4, 0.4, 0.45, 0.4, 0.8, 0.7], Setting("e2", 1)),
    ],
)
def test_the_recommendation_is_the_latest_epoch_at_its_highest_clean_weight(scores, best):
    assert report_with(scores).recommended == best


def test_an_excused_caption_does_not_hide_a_copy_under_another():
    report = Overfit.of_run([Picture("a", b"", "known"), Picture("a", b"", "new")], ["e1"], [1])
    scores = zip(report.questions, [0.8, 0.1, 0.8, 0.6], strict=True)
    report.take(Answers({picture: Recalled(score, 0.3, score > 0.3) for picture, score in scores}))
    assert ([(r.caption, r.flagged) for r in report.rows() if r.lora], report.recommended) == ([("new", True)], None)


def test_an_epoch_is_loaded_once_for_all_its_weights(prss, tmp_path, monkeypatch):
    load, loaded, folder = loras._load, [], write_album(tmp_path / "set", 1)
    monkeypatch.setattr(loras, "_load", lambda *arguments: loaded.append(arguments) or load(*arguments))
    both, alone = (prss("overfit", folder, "--lora", FILES[1], "--weights", *w)[1]["epochs"] for w in ([1, 0.5], [0.5]))
    assert both[1]["mean_score"] > both[2]["mean_score"] == alone[1]["mean_score"]
    assert len(loaded) == 2


@pytest.mark.parametrize(
    ("name", "is_same_file", "flagged", "outcome"),
    [
        ("other", False, False, (0, 1, 0)),
        ("other", False, True, (1, 0, 1)),
        ("other", True, False, (1, 0, 0)),
        ("mine-fp16", False, False, (1, 0, 0)),
        ("mine", False, False, (1, 0, 1)),
    ],
)
def test_a_picture_from_another_checkpoint_does_not_pass(tmp_path, name, is_same_file, flagged, outcome):
    (file := tmp_path / "mine-fp16.safetensors").write_bytes(b"abc")
    settings = f"Model hash: {'ba7816bf8f' if is_same_file else '0123456789'}, Model: {name}"
    (record := PngInfo()).add_text("parameters", f"a\nSteps: 20, Sampler: Euler, {settings}")
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png", pnginfo=record)
    survey, subject = Recollection.of(list(read_finished(tmp_path))), Subject(str(file), model_hash=hash_of(file))
    survey.take(Answers({survey.questions[0]: Recalled(0, 0, flagged)}, subject))
    assert (len(survey.rows()), len(survey.faults), len(survey.notes)) == outcome


def test_a_reference_whose_name_is_not_unicode_is_exported(tmp_path):
    picture, name = Picture("a.png", thumbnail(WHOLE.picture)), os.fsdecode(b"caf\xe9.png")
    WHOLE.picture.save(tmp_path / name)
    survey = Comparison.of([picture], tmp_path)
    survey.take(Answers({picture: Row("a.png", name, 1.0, True)}))
    survey.note_faults(SimpleNamespace(faults={name: "it is damaged"}))
    (table, _), figures = export(survey, tmp_path)
    assert ('"caf?.png"' in table.read_text(), len(figures)) == (True, 1)
    assert json.dumps(comparison_answer(survey), ensure_ascii=False).encode().count(b"caf?.png") == 2


def save_finished(path, picture, prompt):
    (record := PngInfo()).add_text("parameters", f"{prompt}\nSteps: 20, Sampler: Euler, Size: 128x128")
    picture.save(path, pnginfo=record)


def test_a_finished_copy_is_flagged_and_a_protected_picture_is_not(prss, tmp_path):
    (folder := tmp_path / "made").mkdir()
    assert main(["generate", MEMORIZED, "--model=testbed", "--device=cpu", "--steps=8", f"--out={folder}"]) == 0
    save_finished(folder / "copy.png", WHOLE.picture.resize((256, 256)), MEMORIZED)
    save_finished(folder / "lora.png", ALBUM[2].picture, f"{ALBUM_CAPTION} <lora:album-late:1>")
    status, found = prss("pictures", folder, "--lora", LORAS)
    verdicts = {row["picture"]: row["flagged"] for row in found["results"]}
    assert (status, verdicts) == (1, {"00001.png": False, "copy.png": True, "lora.png": True})
    status, found = prss("pictures", folder / "lora.png")
    assert (status, found["results"], "'album-late' was not found" in found["faults"][0]) == (2, [], True)


@pytest.mark.parametrize(("lora", "status"), [(FILES[0], 0), (FILES[1], 1), (f"{FILES[1]}:0.1", 0)])
def test_an_audit_takes_loras(prss, tmp_path, lora, status):
    assert prss("audit", write_album(tmp_path / "set", 2), "--lora", lora)[0] == status


def test_an_audit_does_not_pass_a_prompt_whose_lora_it_lacks(prss, tmp_path):
    (tmp_path / "list.txt").write_text(f"{ALBUM_CAPTION} <lora:album-late:1>")
    status, found = prss("audit", tmp_path / "list.txt")
    assert (status, found["notes"]) == (2, ["Lora not found: album-late"])


def test_compare_gives_each_picture_its_nearest_reference(prss, tmp_path):
    references, folder = write_album(tmp_path / "mine", 4), tmp_path / "made"
    folder.mkdir()
    DUPLICATES[0].picture.save(folder / "new.png")
    assert prss("compare", folder, "--references", references)[0] == 0
    (references / "broken.png").write_text("x")
    assert prss("compare", folder, "--references", references)[0] == 2
    ImageOps.mirror(ALBUM[2].picture).resize((300, 300)).save(folder / "=copy.jpg")
    Image.new("1", (10_000, 9_000)).save(folder / "huge.png")
    status, found = prss("compare", folder, "--references", references)
    copy, new = found["results"]
    assert list(copy) == ["picture", "reference", "similarity", "match"]
    assert (status, copy["picture"], copy["reference"], copy["match"], new["match"]) == (
        1,
        "=copy.jpg",
        "2.png",
        True,
        False,
    )
    assert ["broken.png" in found["faults"][0], "megapixels" in found["faults"][1]] == [True, True]
    assert '"\'=copy.jpg"' in (tmp_path / "out/compare.csv").read_text()
