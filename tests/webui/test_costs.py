"""The U-Net rows and calls that PRSS adds to a safe job. Times are in tests/benchmarks."""

import pytest

from lib_prss.bench.testbed.similarity import is_copy
from lib_prss.detect.scoring import Scorer
from lib_prss.detect.signals import SIGNALS
from lib_prss.model.batching import Predictor
from lib_prss.model.probe import Probe, seeded_noise
from tests.hosts.base import ON, difference
from tests.prompts import LONG, MEMORIZED, NAME, ORDINARY, STUBBORN, TAGGED

from .checks import skip_unless_offered
from .test_jobs import HIRES, IMG2IMG
from .test_pictures import BLIND


def extra_work(host, prompt, options=ON, **job):
    with host.watching() as bare:
        host.generate(prompt, None, **job)
    with host.watching() as guarded:
        assert host.generate(prompt, options, **job).verdicts == ["safe"]
    return guarded["rows"] - bare["rows"], guarded["calls"] - bare["calls"]


@pytest.mark.parametrize(
    ("prompt", "negative", "rows"),
    [(ORDINARY, "", 1), (ORDINARY, "blurry", 2), (TAGGED, "", 1), (LONG, "blurry", 2)],
    ids=["one clause", "negative", "tagged", "long"],
)
def test_a_safe_image_costs_one_row_and_a_negative_prompt_another(host, prompt, negative, rows):
    assert extra_work(host, prompt, negative_prompt=negative) == (rows, rows)


@pytest.mark.parametrize("sampler", ["DDIM", "DDIM CFG++", "PLMS", "UniPC", "LCM"])
def test_every_kind_of_sampler_lends_its_first_step(webui, sampler):
    skip_unless_offered(webui, sampler)
    # At seed 1, LCM's is one of the few safe pictures that get a look half-way.
    job = {"sampler_name": sampler, "scheduler": "Automatic", "steps": 20, "seed": 2}
    if sampler == "LCM":  # the host's is made for eps models
        job |= {"settings": {"sd_model_checkpoint": "exact-eps.safetensors"}}
    webui.generate(ORDINARY, **job)
    assert [extra_work(webui, ORDINARY, negative_prompt=n, **job)[0] for n in ("", "blurry")] == [1, 2]


@pytest.mark.parametrize("negative", ["", "blurry"])
@pytest.mark.parametrize(("sampler", "timestep"), [("DDIM", 951), ("UniPC", 999)])
def test_a_lent_step_scores_as_a_direct_computation_does(webui, model, sampler, timestep, negative):
    skip_unless_offered(webui, sampler)
    sigma = float(model.sigmas[timestep])
    probe = Probe(Predictor(model), seeded_noise(1, model.shape, model.device) * (sigma**2 + 1) ** 0.5, sigma)
    (report,) = webui.generate(ORDINARY, sampler_name=sampler, steps=20, negative_prompt=negative).reports
    direct = Scorer.for_prompt(probe, SIGNALS["auto"], ORDINARY).highest([ORDINARY])
    assert report["score"] == pytest.approx(direct, rel=1e-2)


@pytest.mark.parametrize("job", [{"sampler_name": "DDIM", "steps": 4}, IMG2IMG], ids=["DDIM in 4 steps", "img2img"])
def test_a_start_far_down_the_schedule_is_read_too(webui, job):
    webui.generate(ORDINARY, **job)  # it may ask the fixed noise, once for each prompt
    assert extra_work(webui, ORDINARY, **job) == (1, 1)
    (report,) = webui.generate(MEMORIZED, **job).reports
    assert report["score"] > report["threshold"]


def test_a_render_is_stopped_once_it_is_known_to_be_a_copy(host):
    job = {"prompt": MEMORIZED, "steps": 20}
    with host.watching() as seen:
        assert host.generate(prss={**BLIND, "on_risk": "block"}, **job).status == 403
    assert seen["calls"] < 16
    # In a batch that must go on, the same draft decides.
    alone = host.generate(prss=BLIND, **job)
    beside = host.generate(prss=BLIND, other={"prompts": [MEMORIZED, ORDINARY]}, batch_size=2, **job)
    assert (beside.verdicts, is_copy(alone.images[0])) == (["protected", "safe"], False)
    assert difference(alone.images[0], beside.images[0]) <= 2


def test_a_hires_pass_costs_one_more_row(webui):
    assert extra_work(webui, ORDINARY, **{**HIRES, "hr_scale": 1.5}) == (2, 2)


def test_no_text_is_encoded_once_the_unet_has_run(stand_in, monkeypatch):
    checkpoint, calls_before = stand_in.shared.sd_model, []

    def encode(texts, encode=checkpoint.encode):
        calls_before.append(stand_in.harness.watch["calls"])
        return encode(texts)

    stand_in.generate(ORDINARY)
    monkeypatch.setattr(checkpoint, "encode", encode)
    with stand_in.watching():
        assert stand_in.generate(LONG).verdicts == ["safe"]
    assert calls_before == [0] * 2  # the prompt and the negative prompt


def test_a_calibration_encodes_its_texts_in_two_turns(stand_in, monkeypatch, brief_calibrations):
    checkpoint, calls_before = stand_in.shared.sd_model, set()

    def encode(texts, encode=checkpoint.encode):
        calls_before.add(stand_in.harness.watch["calls"])
        return encode(texts)

    before = stand_in.calibrations
    monkeypatch.setattr(checkpoint, "encode", encode)
    with stand_in.watching():
        assert stand_in.generate(ORDINARY, width=72, height=64, steps=1).status == 200
    assert len(stand_in.calibrations) == len(before) + 2
    assert len(calls_before - {0}) == 2


def test_with_medvram_the_unet_stays_on_the_card(webui, installation):
    if webui.kind != "a1111":
        pytest.skip("on a CPU, the forks move nothing")

    def moves(prompt, options, **job):
        host.call("count_unet_moves")
        assert host.generate(prompt, options, **job).status == 200
        return host.call("count_unet_moves")

    with installation.launch("--medvram") as host:
        bare, before = moves(ORDINARY, None), host.calibrations
        assert bare == 2  # in and out
        assert moves(ORDINARY, ON, settings={"CLIP_stop_at_last_layers": 3}) == bare
        assert len(host.calibrations) == len(before) + 2
        assert [moves(prompt, ON) for prompt in (MEMORIZED, NAME.caption, STUBBORN.caption)] == [bare] * 3
