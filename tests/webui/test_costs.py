"""The U-Net rows and calls that PRSS adds to a safe job. Times are in tests/benchmarks."""

import pytest

from lib_prss.detection import Detector
from lib_prss.model import Predictor
from lib_prss.probe import Probe, seeded_noise
from tests.hosts.base import ON
from tests.prompts import CLEARLY_SAFE, LONG, MEMORIZED, ORDINARY, TAGGED

from .checks import skip_unless_offered

STARTS_LOWER = {"sampler_name": "DDIM", "steps": 20}


def extra_work(host, prompt, options=ON, **job):
    with host.watching() as bare:
        host.generate(prompt, None, **job)
    with host.watching() as guarded:
        assert host.generate(prompt, options, **job).verdicts == ["safe"]
    return guarded["rows"] - bare["rows"], guarded["calls"] - bare["calls"]


@pytest.mark.parametrize(
    ("prompt", "negative", "rows"),
    [(ORDINARY, "", 0), (ORDINARY, "blurry", 1), (TAGGED, "blurry", 2), (LONG, "blurry", 3)],
    ids=["one clause", "negative", "tagged", "long"],
)
def test_a_safe_prompt_costs_a_few_rows_in_one_call(host, prompt, negative, rows):
    assert extra_work(host, prompt, negative_prompt=negative) == (rows, min(rows, 1))


@pytest.mark.parametrize("sampler", ["DDIM", "DDIM CFG++", "PLMS", "UniPC", "LCM"])
def test_every_kind_of_sampler_lends_its_first_step(webui, sampler):
    skip_unless_offered(webui, sampler)
    job = {"sampler_name": sampler, "scheduler": "Automatic", "steps": 20}
    if sampler == "LCM":  # the host's is made for eps models
        job |= {"options": {**ON, "threshold": 1e6}, "settings": {"sd_model_checkpoint": "eps.safetensors"}}
    assert [extra_work(webui, CLEARLY_SAFE, negative_prompt=n, **job)[0] for n in ("", "blurry")] == [0, 1]


@pytest.mark.parametrize("negative", ["", "blurry"])
@pytest.mark.parametrize(("sampler", "timestep"), [("DDIM", 951), ("UniPC", 999)])
def test_a_lent_step_scores_as_a_direct_computation_does(webui, model, sampler, timestep, negative):
    skip_unless_offered(webui, sampler)
    probe = Probe(Predictor(model), seeded_noise(1, model.shape, model.device), float(model.sigmas[timestep]))
    (report,) = webui.generate(CLEARLY_SAFE, sampler_name=sampler, steps=20, negative_prompt=negative).reports
    (direct,) = Detector(probe, CLEARLY_SAFE, "auto").measure([CLEARLY_SAFE])
    assert report["score"] == pytest.approx(direct.score, rel=1e-2)


def test_a_flagged_prompt_has_one_score_under_every_sampler(webui):
    lower, top = (webui.generate(MEMORIZED, **job).reports[0] for job in (STARTS_LOWER, {}))
    assert (lower["verdict"], lower["score"]) == ("protected", pytest.approx(top["score"], rel=1e-3))


def test_a_start_far_down_the_schedule_clears_nothing(webui):
    assert extra_work(webui, ORDINARY, {**ON, "threshold": 1e6}, sampler_name="DDIM", steps=4) == (2, 1)


def test_a_zero_snr_schedule_is_judged_at_its_top(webui):
    """DDIM starts at a hundredth of that level, where an eps model's scores are as much smaller."""
    if webui.kind != "a1111":
        pytest.skip("the forks choose their schedules in ways of their own")
    settings = {"sd_model_checkpoint": "eps.safetensors", "sd_noise_schedule": "Zero Terminal SNR"}
    assert extra_work(webui, ORDINARY, {**ON, "threshold": 1e6}, settings=settings, **STARTS_LOWER) == (2, 1)


def test_no_text_is_encoded_once_the_unet_has_run(stand_in, monkeypatch):
    checkpoint, calls_before = stand_in.shared.sd_model, []

    def encode(texts, encode=checkpoint.encode):
        calls_before.append(stand_in.harness.watch["calls"])
        return encode(texts)

    monkeypatch.setattr(checkpoint, "encode", encode)
    with stand_in.watching():
        assert stand_in.generate(LONG).verdicts == ["safe"]
    assert calls_before == [0] * 4  # the prompt, the negative prompt and two clauses
