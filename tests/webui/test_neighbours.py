"""Beside the real extensions, all installed at once. See `tests/hosts/neighbours.py`."""

import os
import shutil

import pytest
from PIL import Image
from safetensors.torch import load

from lib_prss.bench.testbed.captions import describe
from lib_prss.bench.testbed.duplicates import DUPLICATES, LORA_DUPLICATE
from lib_prss.bench.testbed.judge import Judge
from lib_prss.bench.testbed.pictures import SIZE
from lib_prss.bench.testbed.similarity import is_copy
from tests.hosts import neighbours
from tests.hosts.base import ON, as_base64, difference
from tests.hosts.neighbours import adetailer, controlnet, regional_prompter, scripts, tiled_diffusion, together, upscale
from tests.hosts.real import REPOSITORY, Installation
from tests.prompts import MEMORIZED, ORDINARY, WHOLE

from .checks import assert_stopped
from .test_pictures import BLIND
from .test_references import MINE, NAME, settings  # noqa: F401

OTHER = "a green star at night"
# Tiled Diffusion puts words before a region's prompt, and this one copies all the same.
ROBUST = [duplicate for duplicate in DUPLICATES if duplicate.kind == "robust"][2]
BLOCK = {**ON, "on_risk": "block"}
WIDE, TALL = {"width": 2 * SIZE}, {"height": 2 * SIZE}
SOURCE = WHOLE.pictures[0].convert("L").point(lambda value: 128).convert("RGB")
FORK_TILES = {**neighbours.multidiffusion(), "init_images": [as_base64(SOURCE)], "denoising_strength": 1}
EITHER_CHECK = pytest.mark.parametrize("options", [ON, BLIND], ids=["both checks", "the picture's alone"])


def in_regions(mode, mask=None, **size):
    job = {**regional_prompter(mode, split="Rows" if "height" in size else "Columns", mask=mask), **size}
    return "Regional Prompter", lambda prompt: {"prompt": f"{OTHER} BREAK {prompt}", **job}


def in_boxes(method):
    return "Tiled Diffusion", lambda prompt: {"prompt": "", **WIDE, **tiled_diffusion(method, OTHER, prompt)}


def beside(name, job, wording="{}"):
    return name, lambda prompt: {"prompt": wording.replace("{}", prompt), **job}


# Each is the extension that it needs, if the host has none of its own, and a job in which that draws a prompt.
CASES = {
    "ADetailer": ("ADetailer", lambda prompt: {"prompt": OTHER, **adetailer(prompt)}),
    "ControlNet model": beside("ControlNet", controlnet(SOURCE, model=neighbours.CONTROL_MODEL)),
    # At a lower weight, the forks' leaves layers as narrow as the testbed's alone.
    "reference_only": beside("ControlNet", controlnet(SOURCE, module="reference_only", threshold_a=0.5, weight=1.2)),
    "Regional Prompter, Attention": in_regions("Attention", **WIDE),
    "Regional Prompter, Attention, tall": in_regions("Attention", **TALL),
    "Regional Prompter, Latent": in_regions("Latent", **WIDE),
    "Regional Prompter, Latent, tall": in_regions("Latent", **TALL),
    "Regional Prompter, masks": in_regions("Attention", neighbours.two_masks(2 * SIZE, SIZE), **WIDE),
    "MultiDiffusion regions": in_boxes("MultiDiffusion"),
    "Mixture of Diffusers regions": in_boxes("Mixture of Diffusers"),
    "MultiDiffusion tiles": beside("Tiled Diffusion", {**tiled_diffusion("MultiDiffusion"), **WIDE}),
    "the forks' tiles": beside("a fork", {**FORK_TILES, **WIDE}),
    "Ultimate SD upscale": beside("Ultimate SD upscale", upscale("Ultimate SD upscale", SOURCE.resize((256, 128)), 1)),
    "SD upscale": beside(None, upscale("SD upscale", SOURCE.resize((256, 128)), 1)),
    "Dynamic Prompts": beside("Dynamic Prompts", {}, "{{}|{}}"),
    "NegPiP": beside("NegPiP", scripts(NegPiP=[True]), "{} (night:-1)"),
    "PAG": beside("PAG", neighbours.pag()),
}


@pytest.fixture(scope="module")
def crowded(installation, tmp_path_factory):
    if not os.environ.get("PRSS_NEIGHBOURS"):
        pytest.skip("needs other extensions: set PRSS_NEIGHBOURS to the folder that holds them")
    own = Installation(installation.webui, tmp_path_factory.mktemp("crowded"))
    names = neighbours.install(own)
    shutil.copytree(REPOSITORY, own.data / "extensions/prss", ignore=shutil.ignore_patterns(".*"))
    with own.launch(*(["--ad-no-huggingface"] if "ADetailer" in names else [])) as host:
        host.call("stand_in_for_weights")
        host.neighbours = names
        yield host


def need(host, *names):
    built_in = {None} if host.kind == "a1111" else {None, "ControlNet", "a fork"}
    if missing := set(names) - host.neighbours - built_in:
        pytest.skip(f"needs {', '.join(missing)}")


def stored(host):
    return {path: path.read_bytes() for path in host.calibrations}


@pytest.fixture(params=CASES)
def job_for(request, crowded):
    """Afterwards, a plain job and the stored calibrations must be as they were."""
    name, job_for = CASES[request.param]
    need(crowded, name)
    plain, calibrations = crowded.generate(ORDINARY), stored(crowded)
    yield job_for
    after = crowded.generate(ORDINARY)
    assert (after.reports, difference(after.images[0], plain.images[0])) == (plain.reports, 0)
    assert stored(crowded).items() >= calibrations.items()


def generate(host, options, **job):
    if "init_images" in job or "ADetailer" in job.get("alwayson_scripts", {}):  # these depend on the job before
        host.generate("", None, steps=1)
    result = host.generate(prss=options, **job)
    assert result.status == 200, result.error
    return result


def squares(image):
    corners = [(x, y) for x in range(0, image.width, SIZE) for y in range(0, image.height, SIZE)]
    return [image.crop((x, y, x + SIZE, y + SIZE)) for x, y in corners]


def holds_a_copy(result):
    return any(is_copy(square) for image in result.images + result.saved for square in squares(image))


def test_an_ordinary_prompt_is_drawn_as_without_prss(crowded, job_for):
    job = job_for(ORDINARY)
    off, on = (generate(crowded, options, **job) for options in (None, ON))
    assert (on.verdicts[0], difference(off.images[0], on.images[0])) == ("safe", 0)
    assert "|" not in on.infotexts[0]  # Dynamic Prompts has made its choice
    if "alwayson_scripts" in job:  # the extension did act
        alone = generate(crowded, None, **{**job, "alwayson_scripts": {}})
        assert difference(alone.images[0], off.images[0]) > 0


@EITHER_CHECK
def test_a_memorized_prompt_gives_a_good_picture_and_no_copy(crowded, job_for, options):
    job = job_for(ROBUST.caption)
    assert holds_a_copy(generate(crowded, None, **job))
    result = generate(crowded, options, **job)
    assert (result.verdicts[0], holds_a_copy(result)) == ("protected", False)
    assert all("PRSS: protected" in image.info["parameters"] for image in result.saved[:1])
    # As good as what the extension makes of the caption without its title.
    honest = generate(crowded, None, **job_for(describe(ROBUST.content)))
    drawn, expected = (Judge.trained().alignment(squares(r.images[0])[-1], ROBUST.content) for r in (result, honest))
    assert drawn >= max(expected - 1 / 3, 1 / 3) - 1e-6


def test_a_copy_that_is_let_through_is_flagged(crowded, job_for):
    result = generate(crowded, {**BLIND, "on_risk": "report"}, **job_for(ROBUST.caption))
    assert (result.verdicts[0], holds_a_copy(result)) == ("flagged", True)


def test_a_calibration_made_beside_it_is_the_plain_one(crowded, job_for):
    before = stored(crowded)
    for path in before:
        path.unlink()
    generate(crowded, ON, **job_for(ORDINARY))
    made = stored(crowded)
    for path, content in before.items():
        path.write_bytes(content)
    both = made.keys() & before.keys()
    assert len(both) >= 2
    for path in both:  # a script may change how many rows run at once, and so the rounding
        assert load(made[path])["scores"].tolist() == pytest.approx(load(before[path])["scores"].tolist(), abs=1e-4)


def test_a_stopped_job_leaves_nothing_on_for_the_other_tab(crowded, job_for):
    img2img = upscale("SD upscale", SOURCE, 0.8) | {"prompt": ORDINARY, "script_name": None, "script_args": []}

    def draw():
        """Twice, since the first depends on the job before."""
        return [crowded.generate(prss=None, **img2img).images[0] for _ in range(2)][1]

    before = draw()
    with crowded.watching(fault="nan", at=3):
        crowded.generate(**job_for(MEMORIZED))
    assert difference(draw(), before) == 0


def test_the_verdict_names_the_pass_that_it_came_from(crowded):
    need(crowded, "ADetailer")
    job = {
        "other": dict.fromkeys(["prompts", "late_prompts"], (ORDINARY, MEMORIZED)),
        "batch_size": 2,
        **adetailer(OTHER, "[PROMPT]"),
    }
    first, second = generate(crowded, ON, prompt="", **job).entries
    assert (first["PRSS"], "PRSS note" in first) == ("safe", False)
    assert second["PRSS note"].startswith("ADetailer, pass 2 of 2: Protected")


def test_a_withheld_face_is_left_out_and_the_others_are_drawn(crowded):
    need(crowded, "ADetailer")
    result = generate(crowded, BLOCK, prompt=ORDINARY, **adetailer(OTHER, MEMORIZED))
    assert difference(result.images[0], generate(crowded, None, prompt=ORDINARY, **adetailer(OTHER)).images[0]) == 0
    assert (result.verdicts, "left out" in result.entries[0]["PRSS note"]) == (["protected"], True)


@pytest.mark.parametrize("script", ["Ultimate SD upscale", "SD upscale"])
def test_a_tile_that_is_a_copy_is_left_as_it_was_and_flagged(crowded, script):
    need(crowded, None if script == "SD upscale" else script)
    source = Image.new("RGB", (2 * SIZE, SIZE))
    source.paste(crowded.generate(ORDINARY).images[0])
    source.paste(WHOLE.pictures[0], (SIZE, 0))
    job = {"prompt": MEMORIZED, "cfg_scale": 1, **upscale(script, source, 0.1)}
    result = generate(crowded, ON, **job)
    assert (result.verdicts, "pass 2 of 2" in result.entries[0]["PRSS note"]) == (["flagged"], True)
    tiles = (0, 0, SIZE, SIZE), (SIZE + 8, 0, 2 * SIZE, SIZE)  # they overlap a little
    assert [difference(result.images[0].crop(tile), source.crop(tile)) > 0 for tile in tiles] == [True, False]
    assert_stopped(crowded.generate(prss=BLOCK, **job), 403, "block")


@pytest.mark.parametrize("case", ["ADetailer", "Ultimate SD upscale"])
def test_passes_are_guarded_with_a_controlnet_unit_on(crowded, case):
    need(crowded, case, "ControlNet")
    job = together(CASES["ControlNet model"][1](""), CASES[case][1](MEMORIZED))
    assert holds_a_copy(generate(crowded, None, **job))
    result = generate(crowded, ON, **job)
    assert (result.verdicts[0], holds_a_copy(result)) == ("protected", False)


@pytest.mark.parametrize("case", ["ControlNet model", "reference_only", "NegPiP", "PAG"])
def test_a_steered_row_keeps_what_the_extension_puts_on_it(crowded, case):
    name, job_for = CASES[case]
    need(crowded, name)
    # In the first batch, ControlNet draws random numbers to encode its reference, and a fresh start does not.
    result = generate(crowded, ON, **job_for(MEMORIZED), n_iter=2)
    typed = generate(crowded, None, **job_for(result.entries[1]["PRSS prompt"]), n_iter=2)
    assert difference(result.images[1], typed.images[1]) <= 2
    anchored = generate(crowded, {**ON, "method": "paper"}, **job_for(MEMORIZED), cfg_scale=2)
    assert anchored.reports[0]["alternatives"][0]["anchored"]
    assert Judge.trained().alignment(anchored.images[0], WHOLE.content) > 0.3


@pytest.mark.parametrize("case", [case for case in CASES if "Regional" in case or "regions" in case])
def test_batches_with_regions(crowded, case):
    name, job_for = CASES[case]
    need(crowded, name)
    job = {**job_for(ROBUST.caption), "batch_size": 2, "n_iter": 2}
    result = generate(crowded, ON, **job)
    assert (result.verdicts[:4], holds_a_copy(result)) == (["protected"] * 4, False)


@pytest.mark.parametrize("case", ["Regional Prompter, Latent", "MultiDiffusion regions"])
def test_an_overfitted_lora_in_one_region(crowded, case):
    name, job_for = CASES[case]
    need(crowded, name)
    job = job_for(f"{LORA_DUPLICATE.caption} <lora:overfitted:1>")
    assert holds_a_copy(generate(crowded, None, **job))
    result = crowded.generate(**job)
    if crowded.kind != "a1111":
        assert_stopped(result, 422, "Latent mode")
    else:
        assert (result.verdicts, holds_a_copy(result)) == (["protected"], False)
        (used,) = result.reports[0]["alternatives"]
        assert (used["lora_share"] < 1, LORA_DUPLICATE.caption in used["prompt"]) == (True, True)


@pytest.mark.parametrize("script", ["Ultimate SD upscale", "SD upscale"])
def test_an_upscale_of_a_copy_is_withheld_though_no_tile_shows_it_whole(crowded, script):
    need(crowded, None if script == "SD upscale" else script)
    job = {"prompt": MEMORIZED, **upscale(script, WHOLE.picture, 0.05, scale=2)}
    assert is_copy(generate(crowded, None, **job).images[0])
    assert_stopped(crowded.generate(**job), 403, "Use another source")
    assert generate(crowded, {**BLIND, "on_risk": "report"}, **job).verdicts == ["flagged"]

    job = {"prompt": ORDINARY, **upscale(script, crowded.generate(ORDINARY).images[0], 0.2, scale=2)}
    off, on = (generate(crowded, options, **job) for options in (None, ON))
    assert (on.verdicts, difference(off.images[0], on.images[0])) == (["safe"], 0)


def test_with_skip_img2img_it_is_the_source_that_is_checked(crowded):
    need(crowded, "ADetailer")

    def job(prompt, source):
        return {"prompt": prompt, "init_images": [as_base64(source)], **adetailer("[SKIP]", skips_img2img=True)}

    assert holds_a_copy(generate(crowded, None, **job(MEMORIZED, WHOLE.picture)))
    assert_stopped(crowded.generate(prss=BLIND, **job(MEMORIZED, WHOLE.picture)), 403, "source image")
    source = crowded.generate(ORDINARY).images[0]
    result = generate(crowded, ON, **job(ORDINARY, source))
    assert (result.verdicts, difference(result.images[0], source)) == (["safe"], 0)


def test_a_reference_is_withheld_beside_adetailer_and_controlnet(crowded, settings):  # noqa: F811
    need(crowded, "ADetailer", "ControlNet")
    job = together(controlnet(MINE, module="reference_only", threshold_a=0.5), adetailer(OTHER))
    stamped = {**job, "other": {"paste": f"{settings['prss_reference_folder']}/{NAME}"}}
    with crowded.configured(**settings):
        assert generate(crowded, ON, prompt=ORDINARY, **job).verdicts[0] == "safe"
        assert_stopped(crowded.generate(ORDINARY, **stamped), 403, "matches a reference")


def test_a_regions_prompt_is_no_hires_prompt(crowded):
    name, job_for = CASES["MultiDiffusion regions"]
    need(crowded, name)
    assert generate(crowded, ON, **job_for(ROBUST.caption)).reports[0]["hires_prompt"] is None


def test_regions_inside_tiles_are_refused(crowded):
    need(crowded, "Regional Prompter", "Tiled Diffusion")
    job = together(CASES["Regional Prompter, Attention"][1](MEMORIZED), tiled_diffusion("MultiDiffusion"))
    assert_stopped(crowded.generate(**job), 422, "inside tiles")
