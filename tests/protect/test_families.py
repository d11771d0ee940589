"""Which pipelines `protect` takes, and which it refuses."""

import inspect
import json

import diffusers
import pytest
import torch
from PIL import Image

from lib_prss import protect
from lib_prss.bench.testbed.duplicates import ALBUM_CAPTION
from lib_prss.cli.main import main
from lib_prss.errors import Refused
from lib_prss.hosts.diffusers.loras import with_loras
from lib_prss.hosts.diffusers.model import DiffusersModel, load_pipeline
from lib_prss.mitigate.replay import fingerprint
from tests import tiny_pipelines
from tests.prompts import MEMORIZED, ORDINARY

from .calls import COPYING_LORA, STEPS, difference, draw, img2img, quiet, verdicts

SOURCE = {"image": torch.linspace(0, 1, 3 * 64 * 64).view(1, 3, 64, 64), "strength": 0.6}
SIZES = {"original_size": (96, 96), "negative_original_size": (32, 32), "negative_target_size": (64, 64)}
FAMILIES = {
    "SD 2": (tiny_pipelines.sd2, {}),
    "SD 2 img2img": (lambda: img2img(tiny_pipelines.sd2()), SOURCE),
    "SDXL": (tiny_pipelines.sdxl, {"prompt_2": "a green star", "negative_prompt": "", "clip_skip": 1}),
    "SDXL with sizes": (tiny_pipelines.sdxl, {**SIZES, "width": 96, "height": 64}),
    "SDXL img2img": (lambda: img2img(tiny_pipelines.sdxl()), SOURCE),
    "SDXL's refiner": (lambda: tiny_pipelines.sdxl(is_refiner=True), SOURCE),
}


@pytest.mark.parametrize(("build", "arguments"), FAMILIES.values(), ids=FAMILIES)
def test_each_family_keeps_its_pixels_and_its_signature(brief_calibration, build, arguments):
    pipe = quiet(build())
    safe = protect(pipe, cache=brief_calibration, on_risk="report")
    before, after = (draw(each, ORDINARY, output_type="np", **arguments) for each in (pipe, safe))
    assert (difference(before.images, after.images), after.reports[0].recall is None) == (0, False)
    assert (isinstance(safe, type(pipe)), isinstance(after, type(before))) == (True, True)
    assert inspect.signature(safe.__call__) == inspect.signature(pipe.__call__)


def test_sdxls_two_prompts_are_reworded_apart_with_clip_skip(brief_calibration):
    pipe, asked = quiet(tiny_pipelines.sdxl()), f"{ORDINARY} | <prompt:2> a red star"
    replay = {fingerprint("base", asked): f"{ORDINARY} | <prompt:2> a green heart"}
    safe = protect(pipe, cache=brief_calibration, method="search", threshold=1e-9, replay=replay)
    after, expected = (
        draw(each, ORDINARY, prompt_2=second, clip_skip=1, output_type="latent")
        for each, second in ((safe, "a red star"), (pipe, "a green heart"))
    )
    assert (after.reports[0].prompt, after.images.allclose(expected.images, atol=1e-2)) == (asked, True)


def test_the_second_text_encoder_is_part_of_the_model():
    pipe = tiny_pipelines.sdxl()
    before = DiffusersModel(pipe).identity
    pipe.text_encoder_2.text_projection.weight.mul_(2)
    assert DiffusersModel(pipe).identity != before


def test_a_pipeline_made_from_a_protected_one_can_be_protected(pipe, safe, cache):
    assert verdicts(draw(protect(safe, cache=cache, on_risk="report"), MEMORIZED)) == ["flagged"]
    assert verdicts(draw(safe.from_pipe(pipe), MEMORIZED)) == ["protected"]
    output = draw(protect(img2img(safe), cache=cache), ORDINARY, image=draw(pipe, ORDINARY).images[0])
    assert verdicts(output) == ["safe"]


def test_other_pipelines_and_options_are_refused_by_name(pipe, safe):
    with pytest.raises(Refused, match="StableDiffusionInpaintPipeline"):
        protect(diffusers.StableDiffusionInpaintPipeline(**pipe.components, requires_safety_checker=False))
    with pytest.raises(Refused, match="no option 'metod'"):
        protect(pipe, metod="auto")
    pipe.scheduler = diffusers.EDMEulerScheduler()
    with pytest.raises(Refused, match="EDMEulerScheduler"):
        safe(ORDINARY)


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ({"denoising_end": 0.8}, "denoising_end"),
        ({"ip_adapter_image_embeds": [torch.zeros(1)]}, "ip_adapter_image_embeds"),
        ({"cross_attention_kwargs": {"gligen": {}}}, "gligen"),
    ],
)
def test_other_arguments_are_refused_by_name(cache, arguments, name):
    with pytest.raises(Refused, match=name):
        protect(tiny_pipelines.sdxl(), cache=cache)(ORDINARY, **arguments)


def test_generate_draws_what_protect_does_and_records_its_loras(pipe, safe, cache, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache.parent))
    flags = ["--model", "testbed", "--steps", str(STEPS), "--scale", "7.5", "--seed", "3", "--out", str(tmp_path)]
    assert main(["generate", ALBUM_CAPTION, *flags, "--lora", f"{COPYING_LORA}:0.8"]) == 0
    with with_loras(pipe, [(COPYING_LORA, 0.8)]):
        expected = draw(safe, ALBUM_CAPTION, [3]).images[0]
    written = Image.open(tmp_path / "00001.png")
    record = json.loads(written.info["prss"])
    assert (difference(written, expected), record["verdict"]) == (0, "protected")
    assert record["loras"] == [{"name": COPYING_LORA.stem, "weight": 0.8}]


@pytest.mark.parametrize("source", ["absent.safetensors", "models/absent.safetensors", "./no/such/folder"])
def test_a_missing_model_is_called_missing(source):
    with pytest.raises(Refused, match=r"no such file or folder\.$"):
        load_pipeline(source)
