"""`protect(pipe)`, called as diffusers' users call their pipelines."""

import diffusers
import numpy as np
import pytest
import torch
from accelerate import cpu_offload
from diffusers.callbacks import SDCFGCutoffCallback
from transformers import CLIPImageProcessor

from lib_prss import protect
from lib_prss.bench.trials import counting_rows
from lib_prss.engine import reasons
from lib_prss.errors import Refused
from lib_prss.hosts.diffusers.loras import with_loras
from lib_prss.mitigate.replay import fingerprint
from tests import tiny_pipelines
from tests.prompts import LONG, MEMORIZED, NAME, ORDINARY, PARTIAL, SOMETIMES

from .calls import BLIND, COPYING_LORA, STEPS, copies, difference, draw, img2img, quiet, seeded, verdicts

CALLS = {
    "a batch": lambda: {"prompt": [ORDINARY, "a green star"], "num_images_per_prompt": 2, "seeds": range(4)},
    "one generator": lambda: {"prompt": ORDINARY, "num_images_per_prompt": 2, "generator": seeded(3)[0]},
    "no generator": lambda: {"prompt": ORDINARY, "generator": None},
    "latents": lambda: {"prompt": ORDINARY, "latents": torch.randn(1, 4, 16, 16)},
    "a negative prompt": lambda: {"prompt": ORDINARY, "negative_prompt": "blurry", "guidance_rescale": 0.5},
    "no guidance": lambda: {"prompt": ORDINARY, "negative_prompt": MEMORIZED, "guidance_scale": 0.5},
    "no words": lambda: {"prompt": ""},
    "timesteps": lambda: {"prompt": ORDINARY, "timesteps": [900, 600, 300, 20], "num_inference_steps": None},
    "guidance cut off": lambda: {"prompt": ORDINARY, "callback_on_step_end": SDCFGCutoffCallback(0.5)},
}


@pytest.mark.parametrize("arguments", CALLS.values(), ids=CALLS)
def test_an_ordinary_call_gives_the_pipelines_own_pixels(pipe, safe, arguments):
    outputs, next_numbers = [], []
    for pipeline in (pipe, safe):
        torch.manual_seed(1)
        outputs.append(draw(pipeline, **arguments(), output_type="np"))
        next_numbers.append(torch.rand(1))
    assert difference(outputs[0].images, outputs[1].images) == 0
    assert verdicts(outputs[1]) == ["safe"] * len(outputs[0].images)
    assert next_numbers[0] == next_numbers[1]


@pytest.mark.parametrize(
    ("scheduler", "config"),
    [
        ("EulerAncestralDiscreteScheduler", {}),
        ("DPMSolverMultistepScheduler", {"use_karras_sigmas": True, "algorithm_type": "sde-dpmsolver++"}),
        ("HeunDiscreteScheduler", {}),
        ("UniPCMultistepScheduler", {"timestep_spacing": "leading"}),
        ("DDIMScheduler", {"clip_sample": False, "timestep_spacing": "leading"}),
    ],
)
@pytest.mark.parametrize("options", [{}, BLIND], ids=["steered", "drawn again"])
def test_each_scheduler_cures_a_copy_and_leaves_its_neighbour(pipe, cache, scheduler, config, options):
    safe = protect(pipe, cache=cache, **options)
    pipe.scheduler = getattr(diffusers, scheduler).from_config(pipe.scheduler.config, **config)
    before, after = (
        draw(each, [MEMORIZED, ORDINARY], generator=seeded(0)[0], guidance_scale=2) for each in (pipe, safe)
    )
    assert (copies(before), copies(after), verdicts(after)) == ([True, False], [False, False], ["protected", "safe"])
    assert difference(before.images[1], after.images[1]) <= 1


@pytest.mark.parametrize("prediction", ["v_prediction", "epsilon"])
def test_an_alternative_is_drawn_as_the_pipeline_would_draw_it(pipe, brief_calibration, prediction):
    if prediction == "epsilon":
        pipe = quiet(tiny_pipelines.sdxl())
    other, settings = "a green star", {"negative_prompt": "blurry", "guidance_rescale": 0.7}
    replay = {fingerprint("base", ORDINARY): other}
    safe = protect(pipe, cache=brief_calibration, method="search", threshold=1e-9, replay=replay)
    output = draw(safe, ORDINARY, **settings)
    assert output.reports[0].alternatives[0].prompt == other
    assert difference(output.images[0], draw(pipe, other, **settings).images[0]) <= 1


@pytest.mark.parametrize(("negative", "extra"), [(None, 1), ("blurry", 2)])
def test_a_safe_image_costs_a_row_and_a_negative_prompt_another(pipe, safe, negative, extra):
    draw(safe, ORDINARY)
    with counting_rows(pipe.unet) as rows:
        draw(safe, ORDINARY, (1, 2), negative_prompt=negative, num_images_per_prompt=2)
    assert sum(rows) == 2 * (2 * STEPS + extra)


def test_a_known_memorized_prompt_costs_two_rows_more(pipe, safe):
    draw(safe, MEMORIZED)
    with counting_rows(pipe.unet) as rows:
        assert verdicts(draw(safe, MEMORIZED, [5])) == ["protected"]
    assert sum(rows) <= 2 * STEPS + 1 + 2


def test_a_retry_draws_only_its_own_rows_and_the_batch_is_decoded_once(pipe, cache):
    safe, decoded = protect(pipe, cache=cache, **BLIND), []
    draw(safe, ORDINARY)
    pipe.vae.decoder.register_forward_pre_hook(lambda _, args: decoded.append(len(args[0])))
    with counting_rows(pipe.unet) as rows:
        assert verdicts(draw(safe, [MEMORIZED, *[ORDINARY] * 6], range(7)))[0] == "protected"
    assert (rows.count(2 * 7), rows.count(2) >= STEPS, decoded) == (STEPS, True, [7])


def test_new_seeds_differ_where_one_generator_serves_many_images(pipe, cache):
    output = draw(protect(pipe, cache=cache, **BLIND), [SOMETIMES.caption] * 12, generator=seeded(0)[0])
    seeds = [used.seed for report in output.reports for used in report.alternatives if used.seed is not None]
    assert (len(set(seeds)), any(copies(output))) == (len(seeds), False)
    assert len(seeds) > 1


@pytest.mark.parametrize("output_type", ["pil", "np", "pt", "latent"])
@pytest.mark.parametrize("options", [{}, BLIND], ids=["first step", "picture"])
def test_a_withheld_image_is_black_in_its_place(pipe, cache, output_type, options):
    safe = protect(pipe, cache=cache, on_risk="block", **options)
    output = draw(safe, [MEMORIZED, ORDINARY], (0, 1), output_type=output_type, return_dict=False)
    images, unsafe = output
    assert (verdicts(output), unsafe) == (["withheld", "safe"], None)
    assert [bool(np.asarray(image).any()) for image in images] == [False, True]


def test_a_blocked_prompt_is_not_sampled(pipe, cache):
    steps = []
    output = draw(protect(pipe, cache=cache, on_risk="block"), MEMORIZED, callback_on_step_end=steps.append)
    assert (verdicts(output), steps) == (["withheld"], [])


def test_a_negative_prompt_that_draws_a_copys_negative_is_left_out(pipe, safe):
    before, after = (draw(p, [""] * 4, range(4), negative_prompt=[PARTIAL.caption] * 4) for p in (pipe, safe))
    assert (any(copies(before)), any(copies(after))) == (True, False)
    assert any("without the negative prompt" in report.summary for report in after.reports)


def test_callbacks_see_zeros_for_a_flagged_image_and_can_change_the_others(pipe, safe):
    seen, older = [], []

    def darken(pipeline, step, timestep, tensors):
        seen.append((pipeline, [bool(row.any()) for row in tensors["latents"]]))
        return {"latents": tensors["latents"] * 0.98}

    prompts = {"prompt": [MEMORIZED, ORDINARY], "seeds": (0, 1)}
    untouched, expected = draw(safe, **prompts), draw(pipe, **prompts, callback_on_step_end=darken)
    seen.clear()
    with pytest.warns(FutureWarning):
        legacy = {"callback": lambda _, __, latents: older.append(bool(latents[0].any())), "callback_steps": 1}
        output = draw(safe, **prompts, callback_on_step_end=darken, **legacy)
    assert (seen, older) == ([(safe, [False, True])] * STEPS, [False] * STEPS)
    assert difference(output.images[0], untouched.images[0]) <= 1 < difference(output.images[1], untouched.images[1])
    assert difference(output.images[1], expected.images[1]) <= 1


@pytest.mark.parametrize(("last_step", "verdict"), [(STEPS - 3, "withheld"), (STEPS - 1, "safe")])
def test_an_interrupted_image_is_withheld(safe, last_step, verdict):
    def stop(pipeline, step, timestep, tensors):
        pipeline._interrupt = step == last_step
        return tensors

    (report,) = draw(safe, ORDINARY, callback_on_step_end=stop).reports
    assert (report.verdict, report.note) == (verdict, reasons.INTERRUPTED if verdict == "withheld" else None)
    assert verdicts(draw(safe, MEMORIZED)) == ["protected"]


def test_a_callback_may_not_bring_in_another_prompt_or_lora(pipe, safe):
    memorized = torch.cat(pipe.encode_prompt(MEMORIZED, "cpu", 1, True)[::-1])
    with pytest.raises(Refused, match="changed `prompt_embeds`"):
        draw(safe, ORDINARY, callback_on_step_end=lambda *_: {"prompt_embeds": memorized})
    with with_loras(pipe, [(COPYING_LORA, 0.1)]), pytest.raises(Refused, match="changed the LoRAs"):
        draw(safe, ORDINARY, callback_on_step_end=lambda *_: pipe.set_adapters(pipe.get_active_adapters(), 1.0) or {})


def test_embeddings_are_judged_as_their_words_are(pipe, safe):
    embeds, negative = pipe.encode_prompt([MEMORIZED, ORDINARY], "cpu", 1, True)
    given = {"prompt_embeds": embeds.repeat(1, 2, 1), "negative_prompt_embeds": negative.repeat(1, 2, 1)}
    before, after = (draw(each, seeds=(0, 1), **given) for each in (pipe, safe))
    assert (copies(before), copies(after), verdicts(after)) == ([True, False], [False, False], ["protected", "safe"])
    assert difference(before.images[1], after.images[1]) <= 1


def test_clip_skip_holds_for_an_alternative_and_not_for_the_empty_prompt(pipe, brief_calibration):
    # diffusers looks for the last norm where transformers 4 kept it.
    vars(pipe.text_encoder).setdefault("text_model", pipe.text_encoder)
    replay = {fingerprint("base", ORDINARY): "a green star"}
    safe = protect(pipe, cache=brief_calibration, method="search", threshold=1e-9, replay=replay)
    skipped, plain = (draw(pipe, "a green star", clip_skip=layers).images[0] for layers in (1, None))
    assert difference(draw(safe, ORDINARY, clip_skip=1).images[0], skipped) <= 1 < difference(plain, skipped)


def test_a_prompt_that_is_cut_says_so(safe):
    long, short = draw(safe, [LONG, ORDINARY], (0, 1)).reports
    assert ("reads 75 tokens" in long.summary, "wind" in long.note, short.note) == (True, True, None)


def test_the_safety_checker_sees_the_delivered_picture(pipe, safe):
    expected, seen = draw(safe, MEMORIZED, output_type="pt").images, []

    def stop_all(images, clip_input):
        seen.append(images / 2 + 0.5)
        return torch.zeros_like(images), [True]

    pipe.safety_checker, pipe.feature_extractor = stop_all, CLIPImageProcessor()
    output = draw(safe, MEMORIZED)
    assert (output.nsfw_content_detected, np.asarray(output.images[0]).any(), len(seen)) == ([True], False, 1)
    assert seen[0].clamp(0, 1).allclose(expected, atol=1e-4)


def offload_each_layer(pipe):
    """As `enable_sequential_cpu_offload` does, which itself fails where the CPU also computes."""
    for network in (pipe.text_encoder, pipe.unet, pipe.vae):
        cpu_offload(network, torch.device("cpu"))


@pytest.mark.parametrize(
    "offload", [lambda pipe: pipe.enable_model_cpu_offload(device="cpu"), offload_each_layer], ids=["models", "layers"]
)
def test_offloading_changes_neither_the_picture_nor_the_calibration(pipe, safe, cache, offload):
    expected, files = draw(safe, MEMORIZED).images[0], set(cache.rglob("*"))
    offload(pipe)
    assert difference(draw(protect(pipe, cache=cache), MEMORIZED).images[0], expected) <= 1
    assert (set(cache.rglob("*")), hasattr(pipe.unet, "_hf_hook"), copies(draw(pipe, MEMORIZED))) == (
        files,
        True,
        [True],
    )


def test_half_precision_is_kept(brief_calibration):
    pipe = quiet(tiny_pipelines.sd2().to(torch.bfloat16))
    before, after = (
        draw(each, ORDINARY, output_type="latent").images
        for each in (pipe, protect(pipe, cache=brief_calibration, on_risk="report"))
    )
    assert (after.dtype, after.equal(before), pipe.vae.dtype) == (torch.bfloat16, True, torch.bfloat16)


def test_img2img_keeps_ordinary_pixels_and_cures_a_memorized_prompt(pipe, cache):
    settings = {"image": draw(pipe, ORDINARY).images[0], "strength": 0.9, "seeds": (0, 1)}
    plain = img2img(pipe)
    before, after = (draw(each, [MEMORIZED, ORDINARY], **settings) for each in (plain, protect(plain, cache=cache)))
    assert (copies(before), copies(after), verdicts(after)) == ([True, False], [False, False], ["protected", "safe"])
    assert difference(before.images[1], after.images[1]) <= 1


def test_img2img_withholds_a_source_that_is_a_copy_unless_other_words_paint_it_out(pipe, cache):
    safe, copy = protect(img2img(pipe), cache=cache), draw(pipe, NAME.caption).images[0]
    output = draw(safe, NAME.caption, image=copy, strength=0.3)
    assert (verdicts(output), "source image" in output.reports[0].note) == (["withheld"], True)
    output = draw(safe, MEMORIZED, image=draw(pipe, MEMORIZED).images[0], strength=0.3)
    assert (verdicts(output), copies(output)) == (["protected"], [False])
    with pytest.raises(Refused, match="no step is drawn"):
        draw(safe, MEMORIZED, image=copy, strength=0.01)
