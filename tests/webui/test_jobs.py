"""Every kind of job that the real WebUI can run."""

import sys
from types import SimpleNamespace

import pytest
from PIL import Image, ImageDraw

from lib_prss.bench.testbed.similarity import is_copy
from lib_prss.detect.scoring import Scorer
from lib_prss.detect.signals import SIGNALS
from lib_prss.model.batching import Predictor
from lib_prss.model.probe import Probe
from tests.hosts.base import ON, as_base64, difference
from tests.prompts import MEMORIZED, ORDINARY, STUBBORN, VAGUE, WHOLE

from .checks import assert_protected, assert_stopped, assert_untouched, skip_unless_offered, unsafe_alternative

SAMPLERS = [
    "DPM++ 2M", "DPM++ SDE", "DPM++ 2M SDE", "DPM++ 2M SDE Heun", "DPM++ 2S a", "DPM++ 3M SDE", "Euler a", "Euler",
    "LMS", "Heun", "DPM2", "DPM2 a", "DPM fast", "DPM adaptive", "Restart", "DDIM", "DDIM CFG++", "PLMS", "UniPC",
    "LCM",
]  # fmt: skip
SCHEDULES = [
    "Automatic", "Uniform", "Karras", "Exponential", "Polyexponential", "SGM Uniform", "KL Optimal", "Align Your Steps",
    "Simple", "Normal", "DDIM", "Beta",
]  # fmt: skip
TWIN = "testbed-twin.safetensors"
# At another size the testbed redraws its motifs, which would hide a copy made in the hires pass.
HIRES = {"enable_hr": True, "hr_scale": 1, "denoising_strength": 0.4, "hr_second_pass_steps": 4}
GREY = [as_base64(Image.new("RGB", (128, 128), "grey"))]
IMG2IMG = {"init_images": GREY, "denoising_strength": 0.9}


def mask():
    image = Image.new("L", (128, 128), 255)
    ImageDraw.Draw(image).rectangle([0, 0, 15, 15], 0)
    return as_base64(image)


JOBS = {
    **{f"sampler {name}": {"sampler_name": name, "scheduler": "Automatic", "cfg_scale": 4} for name in SAMPLERS},
    "sampler PLMS": {"sampler_name": "PLMS", "steps": 20, "cfg_scale": 4},  # in fewer steps it draws noise
    **{f"schedule {name}": {"scheduler": name} for name in SCHEDULES},
    "batches": {"batch_size": 2, "n_iter": 2},
    "hires": HIRES,
    "hires, larger": {**HIRES, "hr_scale": 1.5},
    "hires through pixels": {**HIRES, "hr_upscaler": "Lanczos", "hr_sampler_name": "DDIM"},
    "hires checkpoint": {**HIRES, "hr_checkpoint_name": TWIN},
    "refiner": {"refiner_checkpoint": TWIN, "refiner_switch_at": 0.2},
    "late refiner": {"refiner_checkpoint": TWIN, "refiner_switch_at": 0.8},
    "refiner in batches": {"refiner_checkpoint": TWIN, "refiner_switch_at": 0.2, "n_iter": 2, "sampler_name": "DDIM"},
    "hires and refiner": {**HIRES, "refiner_checkpoint": TWIN, "refiner_switch_at": 0.8},
    "img2img": IMG2IMG,
    "img2img DDIM in batches": {**IMG2IMG, "sampler_name": "DDIM", "n_iter": 2},
    "inpainting": {**IMG2IMG, "mask": mask(), "inpaint_full_res": False, "inpainting_fill": 1},
    "inpainting model": {
        "settings": {"sd_model_checkpoint": "inpainting.safetensors"},
        **HIRES,
        "hr_upscaler": "Lanczos",
    },
    "inpainting with its model": {
        **IMG2IMG,
        "mask": mask(),
        "inpaint_full_res": False,
        "settings": {"sd_model_checkpoint": "inpainting.safetensors"},
    },
    "CFG 1": {"cfg_scale": 1},
    "hires at CFG 1": {**HIRES, "hr_cfg": 1},  # what the forks' API does unasked
    "NGMS": {"settings": {"s_min_uncond": 15.0, "s_min_uncond_all": True}},
    "skipped early CFG": {"settings": {"skip_early_cond": 0.5}},
    "unbatched": {"settings": {"batch_cond_uncond": False}, "batch_size": 2},
    "padded": {"settings": {"pad_cond_uncond": True}, "negative_prompt": "blurry, " * 50},
    "long negative prompt": {"negative_prompt": "blurry, " * 50},
    "NV noise": {"settings": {"randn_source": "NV"}, "sampler_name": "Euler a"},
    "variation seed": {"subseed": 5, "subseed_strength": 0.4},
}


def test_every_further_sampler_and_schedule_of_the_host(webui):
    samplers = webui.samplers - set(SAMPLERS)
    schedules = webui.schedules - set(SCHEDULES)
    assert bool(samplers) == bool(schedules) == (webui.kind != "a1111")
    usable = sorted(name for name in samplers if not name.endswith("RF"))  # those are for flow models
    jobs = [{"sampler_name": name, "cfg_scale": 1.5 if "CFG++" in name else 4} for name in usable]
    jobs += [{"scheduler": name} for name in sorted(schedules)]
    copies = []
    for job in jobs:
        if (bare := webui.generate(STUBBORN.caption, None, **job)).status != 200:
            continue  # the host cannot run it either
        copies += filter(is_copy, bare.images)
        result = webui.generate(STUBBORN.caption, **job)
        assert (result.verdicts, is_copy(result.images[0])) == (["protected"], False), job
        assert_untouched(webui, ORDINARY, **job)
    assert len(copies) >= 0.8 * len(jobs)  # some draw noise in so few steps


@pytest.mark.parametrize("name", JOBS)
def test_job(webui, name):
    skip_unless_offered(webui, **JOBS[name])
    assert_protected(webui, STUBBORN.caption, **JOBS[name])
    assert_untouched(webui, ORDINARY, **JOBS[name])


@pytest.mark.parametrize(
    "name", ["sampler DDIM", "sampler DDIM CFG++", "CFG 1", "NGMS", "inpainting", "late refiner", "hires"]
)
def test_re_anchoring_acts(webui, name):
    """Both runs sample the same alternative, so they differ by the anchor alone."""
    skip_unless_offered(webui, **JOBS[name])
    forced = unsafe_alternative(VAGUE)
    loose, anchored = (webui.generate(VAGUE, {**forced, "method": m}, **JOBS[name]) for m in ("search", "auto"))
    assert loose.entries[0]["PRSS prompt"] == anchored.entries[0]["PRSS prompt"]
    assert anchored.reports[0]["alternatives"][0]["anchored"]
    assert difference(loose.images[0], anchored.images[0]) > 20


@pytest.mark.parametrize(
    "options",
    [{"method": "search"}, {"method": "pe"}, {"method": "pe-anchor"}, {"method": "search", "signal": "masked"}],
    ids=str,
)
def test_the_papers_methods_and_signals(webui, options):
    result = webui.generate(STUBBORN.caption, {**ON, "signal": "magnitude", "false_alarms": 0.4, **options})
    if webui.kind in ("forge", "neo") and options["method"].startswith("pe"):
        assert_stopped(result, 422, "need gradients")
        return
    assert result.reports[0]["alternatives"][0]["score"] < result.reports[0]["score"]
    assert result.verdicts == ["flagged"] or not is_copy(result.images[0])
    assert difference(result.images[0], webui.generate(STUBBORN.caption, None).images[0]) > 100


def test_the_masked_score_is_the_same_as_on_diffusers(webui, model):
    probe = Probe.seeded(Predictor(model), model.shape, 1)
    result = webui.generate(MEMORIZED, {**ON, "signal": "masked", "threshold": 1e6})
    expected = Scorer.for_prompt(probe, SIGNALS["masked"], MEMORIZED).highest([MEMORIZED])
    assert result.reports[0]["score"] == pytest.approx(expected, rel=1e-2)


def test_a_hires_prompt_of_its_own(webui):
    result = assert_protected(webui, ORDINARY, **{**HIRES, "denoising_strength": 0.95}, hr_prompt=MEMORIZED)
    assert "PRSS hires prompt" in result.entries[0]
    assert "PRSS prompt" not in result.entries[0]
    assert len(result.saved) == 2


def test_a_picture_that_only_the_refiner_memorized(webui):
    job = {"refiner_checkpoint": "testbed.safetensors", "refiner_switch_at": 0.05}
    result = assert_protected(webui, MEMORIZED, settings={"sd_model_checkpoint": "wordless.safetensors"}, **job)
    assert [used["stage"] for used in result.reports[0]["alternatives"]] == ["refiner"]


def test_img2img_does_not_hand_back_the_training_image(webui):
    job = {"init_images": [as_base64(WHOLE.picture)], "denoising_strength": 0.2}
    assert_protected(webui, MEMORIZED, **job)
    for strength in (0.01, 0.0):
        assert is_copy(webui.generate(MEMORIZED, None, **{**job, "denoising_strength": strength}).images[0])
        assert_stopped(webui.generate(MEMORIZED, **{**job, "denoising_strength": strength}), 403, "source")


def test_img2img_that_takes_no_step(webui):
    assert_untouched(webui, ORDINARY, init_images=GREY, denoising_strength=0.0, sampler_name="DDIM")


@pytest.mark.parametrize("name", ["eps", "sd2", "sdxl", "sdxl-inpainting"])
def test_model_families(webui, name):
    assert_family_works(webui, name)


def assert_family_works(host, name):
    """Random weights memorize nothing, so a tiny threshold forces the flagged path."""
    if (host.kind, name) == ("neo", "sd2"):  # it has dropped that family
        return
    job = {"settings": {"sd_model_checkpoint": f"{name}.safetensors"}, "steps": 3, "width": 64, "height": 64, **HIRES}
    job |= {"hr_scale": 1.5, "hr_upscaler": "Lanczos"}
    assert_untouched(host, ORDINARY, negative_prompt="blurry", **job)
    forced = {**ON, "threshold": 1e-6, "candidates": 2}
    bare = host.generate(ORDINARY, None, **job)
    searched, anchored = (
        host.generate(ORDINARY, {**forced, "method": method}, **job) for method in ("search", "paper")
    )
    typed = host.generate(searched.entries[0]["PRSS prompt"], None, **job)
    assert difference(searched.images[0], typed.images[0]) < difference(searched.images[0], bare.images[0])
    assert difference(searched.images[0], anchored.images[0]) > 0


def test_neos_quick_refiner_does_not_let_a_copy_through(webui):
    if webui.kind != "neo":
        pytest.skip("only Neo swaps a refiner's weights in place")
    job = {"refiner_checkpoint": "testbed.safetensors", "refiner_switch_at": 0.05}
    with webui.configured(refiner_fast_sd=True):
        assert_protected(webui, MEMORIZED, settings={"sd_model_checkpoint": "wordless.safetensors"}, **job)
        assert webui.call("configure", refiner_fast_sd=True) == {"refiner_fast_sd": True}


def test_an_unknown_family_is_refused_by_name(webui):
    if webui.kind == "a1111":  # the forks cannot run it at all
        result = webui.generate(ORDINARY, **IMG2IMG, settings={"sd_model_checkpoint": "pix2pix.safetensors"})
        assert_stopped(result, 422, "InstructPix2Pix")
        return
    webui.generate(ORDINARY, None)
    webui.call("swap_flow_schedule")
    try:
        assert webui.generate(ORDINARY, None).status == 200
        assert_stopped(webui.generate(ORDINARY), 422, "flow model")
    finally:
        webui.call("swap_flow_schedule")


@pytest.mark.parametrize("version", ["3.0", "classic", None])
def test_an_unknown_host_is_refused_by_name(stand_in, monkeypatch, version):
    if version:
        monkeypatch.setitem(sys.modules, "modules_forge", SimpleNamespace())
        monkeypatch.setitem(sys.modules, "modules_forge.forge_version", SimpleNamespace(version=version))
    else:
        monkeypatch.delitem(sys.modules, "modules.sd_samplers_cfg_denoiser")
    assert_stopped(stand_in.generate(ORDINARY), 422, f"Forge {version}" if version else "this host")


def test_a_patched_unet_is_judged_without_its_patch_and_sampled_with_it(webui):
    if webui.kind == "a1111":
        pytest.skip("only the forks have a U-Net patcher")
    job = {"other": {"patch_unet": True}, "batch_size": 2}
    assert_untouched(webui, ORDINARY, negative_prompt="blurry", **job)
    patched, plain = assert_protected(webui, MEMORIZED, **job), webui.generate(MEMORIZED)
    assert patched.reports[0]["score"] == pytest.approx(plain.reports[0]["score"], rel=1e-3)
    typed = webui.generate(patched.entries[0]["PRSS prompt"], None, **job)
    assert difference(patched.images[0], typed.images[0]) <= 2 < difference(patched.images[0], plain.images[0])


@pytest.mark.parametrize("size", [(64, 64), (128, 192), (200, 136), (512, 512)], ids=str)
def test_a_flagged_image_is_drawn_from_its_alternative_at_any_size(webui, size):
    """The testbed copies only at its own size, so the picture is compared with those of the two prompts."""
    job = {"width": size[0], "height": size[1], "steps": 4}
    assert_untouched(webui, ORDINARY, **job)
    result = webui.generate(STUBBORN.caption, **job)
    (used,) = result.reports[0]["alternatives"]
    bare, typed = (webui.generate(text, None, **job).images[0] for text in (STUBBORN.caption, used["prompt"]))
    assert difference(result.images[0], bare) > 50
    assert used["blend"] < 1 or difference(result.images[0], typed) <= 2


def test_the_largest_size(webui):
    job = {"width": 2048, "height": 2048, "steps": 1, "settings": {"sd_vae_decode_method": "Approx cheap"}}
    assert_untouched(webui, ORDINARY, **job)


def test_a_style_that_brings_the_phrase_in(webui):
    webui.call("add_style", style="planted", prompt=f"{STUBBORN.title} of {{prompt}}")
    assert_protected(webui, STUBBORN.caption.split(" featuring ")[1], styles=["planted"])


@pytest.mark.parametrize("when", ["prompts", "late_prompts"])
def test_scripts_that_change_the_prompt(host, when):
    assert_protected(host, "__wildcard__", other={when: [MEMORIZED]})


def test_built_in_scripts_that_run_many_jobs(webui):
    script = {
        "script_name": "prompts from file or textbox",
        "script_args": [False, False, "start", f"{ORDINARY}\n{MEMORIZED}"],
    }
    if webui.kind == "forge":
        script["script_args"].append(False)  # no combined picture
    assert is_copy(webui.generate("", None, **script).images[1])
    result = webui.generate("", **script)
    assert result.verdicts == ["safe", "protected"]
    script["script_args"][3] = f"{MEMORIZED}\n{ORDINARY}"
    assert webui.generate("", {**ON, "on_risk": "block"}, **script).verdicts == ["safe"]
    assert not any(map(is_copy, result.images + result.saved))


def test_a_script_that_needs_every_image_is_stopped_with_the_reason(webui):
    script = {"script_name": "prompt matrix", "script_args": [True, False, "positive", "space", 0], "batch_size": 2}
    assert_stopped(webui.generate(f"|{MEMORIZED}", {**ON, "on_risk": "block"}, **script), 403, "block")


def test_hypertile_draws_the_same_tiles_as_without_prss(webui):
    if webui.kind != "a1111":
        pytest.skip("the forks leave the host's Hypertile out")

    def next_tiling(options, on):
        webui.generate(ORDINARY, options, negative_prompt="blurry", settings={"hypertile_enable_unet": on})
        return webui.call("next_tiling")

    assert next_tiling(ON, True) == next_tiling(None, True) != next_tiling(None, False)


@pytest.mark.parametrize(
    "more", [{}, {"step_round": "process_images_inner"}, {"step_round": "create_sampler"}], ids=str
)
def test_an_inner_pass_of_another_script(webui, more):
    job = {"other": {"inner_prompt": MEMORIZED, **more}}
    assert is_copy(webui.generate(ORDINARY, None, **job).images[0])
    result = webui.generate(ORDINARY, **job)
    assert difference(result.images[0], webui.generate(ORDINARY).images[0]) > 50  # the inner pass did run
    assert (result.verdicts, result.reports[0]["verdict"]) == (["protected"], "protected")
    assert result.entries[0]["PRSS note"].startswith("other, pass 1 of 1: Protected")
    assert not any(map(is_copy, result.images + result.saved))
