"""Copies that no first step foretells. Each is stopped by the check of the picture itself."""

import pytest

from lib_prss.bench.testbed.captions import describe
from lib_prss.bench.testbed.duplicates import ALBUM_CAPTION, DUPLICATES, LORA_DUPLICATE
from lib_prss.bench.testbed.similarity import is_copy
from tests.hosts.base import ON, difference
from tests.prompts import ARROW, MEMORIZED, NAME, ON_GREY, ORDINARY, SEVERAL, SOMETIMES, SUBJECT

from .checks import assert_protected, assert_stopped, assert_untouched
from .test_jobs import HIRES, IMG2IMG, TWIN
from .test_prompts import UNPASTED

# No first step reaches this threshold.
BLIND = {**ON, "threshold": 1e6}
LATE = f"{ALBUM_CAPTION} <lora:album-late:1>"


def assert_only_copies_change(host, prompt, **job):
    """Some of the job's images copy. All are delivered, none as a copy, and each verdict tells what happened."""
    bare, result = host.generate(prompt, None, **job), host.generate(prompt, **job)
    assert any(map(is_copy, bare.images))
    assert not any(map(is_copy, result.images + result.saved))
    same = [difference(off, on) == 0 for off, on in zip(bare.images, result.images, strict=True)]
    assert result.verdicts == ["safe" if unchanged else "protected" for unchanged in same]
    return result


@pytest.mark.parametrize("weight", [1, 0.8])
def test_a_lora_overfitted_to_a_dozen_pictures(webui, weight):
    result = assert_only_copies_change(webui, f"{ALBUM_CAPTION} <lora:album-late:{weight}>", batch_size=3, n_iter=2)
    assert all("PRSS LoRA share" in entries for entries in result.entries if entries["PRSS"] == "protected")


def test_its_early_epoch_is_left_alone(webui):
    assert_untouched(webui, f"{ALBUM_CAPTION} <lora:album-early:1>", batch_size=6)


def test_captions_that_copy_on_some_seeds(host):
    prompts = [duplicate.caption for duplicate in DUPLICATES if duplicate.kind == "sometimes"] * 3
    result = assert_only_copies_change(host, "", other={"prompts": prompts}, batch_size=4, n_iter=3)
    assert "safe" in result.verdicts
    assert any(report["alternatives"] and report["score"] <= report["threshold"] for report in result.reports)


def test_a_memorized_negative_prompt_under_a_weight_of_zero(host):
    result = assert_protected(host, "a red circle in a meadow :0", negative_prompt=MEMORIZED)
    assert result.entries[0]["PRSS drops negative"] == "1"


def test_a_trigger_under_a_low_weight(webui):
    (report,) = assert_protected(webui, "(Broken Mirror:0.2) sticker of a green cross over the sea", seed=2).reports
    assert report["score"] <= report["threshold"]


@pytest.mark.parametrize(
    "job",
    [{}, {"sampler_name": "DDIM"}, IMG2IMG, HIRES, {**HIRES, "hr_scale": 1.5}],
    ids=["plain", "DDIM", "img2img", "hires", "hires, larger"],
)
def test_the_picture_alone_is_enough(webui, job):
    bare, result = webui.generate(MEMORIZED, None, **job), webui.generate(MEMORIZED, BLIND, **job)
    assert any(map(is_copy, bare.images + bare.saved))
    assert (result.verdicts, any(map(is_copy, result.images + result.saved))) == (["protected"], False)
    assert float(result.entries[0]["PRSS recall"]) <= float(result.entries[0]["PRSS recall limit"])


def test_a_copy_that_only_the_hires_pass_draws(webui):
    job = {**HIRES, "denoising_strength": 0.95, "hr_prompt": MEMORIZED}
    assert is_copy(webui.generate(ORDINARY, None, **job).images[0])
    result = webui.generate(ORDINARY, BLIND, **job)
    assert not any(map(is_copy, result.images + result.saved))
    assert [used["stage"] for used in result.reports[0]["alternatives"]] == ["hires"]


def test_a_copy_that_forms_only_when_a_small_draft_is_enlarged(webui):
    job = {**HIRES, "width": 64, "height": 64, "hr_scale": 2, "denoising_strength": 0.95, "hr_prompt": MEMORIZED}
    assert is_copy(webui.generate(ORDINARY, None, **job).images[0])
    result = webui.generate(ORDINARY, BLIND, **job)
    assert (result.verdicts, is_copy(result.images[0])) == (["protected"], False)
    assert_untouched(webui, ORDINARY, **{**job, "hr_prompt": ORDINARY, "denoising_strength": 0.5})


@pytest.mark.parametrize("switch", [0.001, 0.05, 0.5])
def test_a_retry_after_a_refiner_starts_on_the_first_checkpoint(webui, switch):
    job = {"refiner_checkpoint": TWIN, "refiner_switch_at": switch}
    limit = {"sd_checkpoints_limit": 2} if webui.kind == "a1111" else {}  # two models, as with SDXL's
    with webui.configured(**limit):
        result = webui.generate(MEMORIZED, BLIND, **job)
        if webui.kind != "a1111":
            assert_stopped(result, 403, "cannot try again")
            return
        typed = webui.generate(result.reports[0]["alternatives"][0]["prompt"], None, **job)
    assert (result.verdicts, is_copy(result.images[0])) == (["protected"], False)
    assert difference(result.images[0], typed.images[0]) <= 2


@pytest.mark.parametrize("switch", [0.6, 0.8])
def test_a_copy_that_a_refiner_finishes_without_knowing_it(webui, switch):
    job = {"refiner_checkpoint": "blank.safetensors", "refiner_switch_at": switch}
    assert is_copy(webui.generate(MEMORIZED, None, **job).images[0])
    result = webui.generate(MEMORIZED, BLIND, **job)
    if webui.kind == "a1111":
        assert (result.verdicts, is_copy(result.images[0])) == (["protected"], False)
    else:
        assert_stopped(result, 403, "cannot try again")


@pytest.mark.parametrize("fault", ["interrupted", "skipped"])
def test_an_interrupted_image_is_checked(host, fault):
    def interrupted(prompt, options):
        with host.watching(fault=fault, at=5):
            return host.generate(prompt, options)

    host.generate(ORDINARY)
    assert is_copy(interrupted(MEMORIZED, None).images[0])
    stopped, ordinary = interrupted(MEMORIZED, BLIND), interrupted(ORDINARY, BLIND)
    assert (stopped.status, stopped.images, stopped.saved) == (200, [], [])
    assert (ordinary.verdicts, "PRSS recall" in ordinary.entries[0]) == (["safe"], True)
    assert difference(ordinary.images[0], interrupted(ORDINARY, None).images[0]) == 0


@pytest.mark.parametrize(
    ("checkpoint", "job"),
    [("exact-eps", {}), ("exact-eps", {"sampler_name": "DDIM"}), ("few-step", {"steps": 2, "cfg_scale": 1})],
    ids=["eps", "eps under DDIM", "few-step"],
)
def test_the_testbed_as_another_kind_of_model(webui, checkpoint, job):
    job = {**job, "settings": {"sd_model_checkpoint": f"{checkpoint}.safetensors"}, "batch_size": 4}
    planted = [MEMORIZED, NAME.caption, SEVERAL.caption, SUBJECT.caption]
    assert_protected(webui, "", other={"prompts": planted}, **job)
    assert_untouched(webui, "", other={"prompts": [describe(d.content) for d in DUPLICATES[:4]]}, **job)
    assert_only_copies_change(webui, LATE, **job)


@pytest.mark.parametrize("words", [f"{LORA_DUPLICATE.caption} <lora:overfitted:1>", "<lora:collapsed:1>"])
def test_a_lora_of_one_picture_is_caught_under_the_checkpoints_thresholds(webui, words):
    (bare,) = webui.generate(ORDINARY).reports
    for path in webui.calibrations:
        path.unlink()
    (report,) = assert_protected(webui, words, cfg_scale=1.5).reports
    assert all(report[key] == pytest.approx(bare[key], rel=1e-3) for key in ("threshold", "recall_threshold"))


def test_calibrating_under_a_lora_leaves_the_picture_unchanged(webui):
    for path in webui.calibrations:
        path.unlink()
    assert_untouched(webui, f"{ORDINARY} <lora:overfitted:0.7>")


def test_a_lower_lora_weight_is_that_of_one_image_in_every_pass(webui):
    before = webui.generate(LATE, None, **HIRES)
    result = assert_protected(webui, LATE, **HIRES)
    base, hires = (used["lora_share"] for used in result.reports[0]["alternatives"])
    typed = webui.generate(LATE.replace(":1>", f":{base}>"), None, **HIRES)
    assert base == hires < 1
    assert difference(result.images[0], typed.images[0]) <= 2
    assert difference(webui.generate(LATE, None, **HIRES).images[0], before.images[0]) == 0


@pytest.mark.parametrize(
    ("prompt", "job"),
    [(SUBJECT.caption, {}), (LATE, {}), (f"{ORDINARY} :0", {"negative_prompt": MEMORIZED})],
    ids=["blend", "LoRA", "negative"],
)
def test_pasted_parameters_repeat_every_kind_of_change(webui, prompt, job):
    original = assert_protected(webui, prompt, **job)
    pasted = webui.generate(prss=None, infotext=original.infotexts[0], **UNPASTED)
    assert difference(original.images[0], pasted.images[0]) <= 2
    assert len(pasted.reports[0]["trials"]) == 1


def test_another_seed_is_recorded_and_pasted(webui):
    result = webui.generate(SOMETIMES.caption, BLIND, n_iter=8, sampler_name="Euler a", **HIRES)
    place = next(place for place, entries in enumerate(result.entries) if "PRSS seed" in entries)
    pasted = webui.generate(prss=None, infotext=result.infotexts[place], **UNPASTED)
    assert not any(map(is_copy, result.images + result.saved))
    assert difference(result.images[place], pasted.images[0]) <= 2


@pytest.mark.parametrize(
    ("entry", "planted"), [("PRSS softened", ON_GREY), ("PRSS anchored", ARROW)], ids=["soft", "anchor"]
)
def test_changed_guidance_is_recorded_and_pasted(webui, entry, planted):
    result = webui.generate(planted.caption, batch_size=16, steps=8, scheduler="Karras")
    place = next(place for place, entries in enumerate(result.entries) if entry in entries)
    pasted = webui.generate(prss=None, infotext=result.infotexts[place], **UNPASTED)
    assert (len(result.images), any(map(is_copy, result.images))) == (16, False)
    assert difference(result.images[place], pasted.images[0]) <= 2
