"""The main job, on every host."""

import numpy as np
import pytest
import torch

from lib_prss.bench.testbed.captions import ordinary_prompts
from lib_prss.bench.testbed.duplicates import DUPLICATES
from lib_prss.bench.testbed.similarity import COPY, is_copy, similarity
from tests.hosts.base import ON, difference
from tests.prompts import MEMORIZED, ORDINARY, PARTIAL, STUBBORN, VAGUE

from .checks import assert_protected, assert_stopped, assert_untouched, skip_unless_offered, unsafe_alternative


def network_output(model, text, x, sigma, timestep):
    (condition,) = model.encode([text])
    return model.pipeline.unet(x / (sigma**2 + 1) ** 0.5, timestep, condition["crossattn"][None]).sample


def first_latent(model, seed):
    return torch.randn(1, 4, 16, 16, generator=torch.Generator().manual_seed(seed)) * model.sigma_max


def test_planted_prompts_copy_without_prss_and_not_with_it(host):
    planted = [duplicate for duplicate in DUPLICATES if duplicate.kind != "sometimes"]
    job = {"other": {"prompts": [duplicate.caption for duplicate in planted]}, "batch_size": 7, "n_iter": 7}
    off, on = host.generate("", prss=None, **job), host.generate("", **job)
    assert np.mean([similarity(image, d) > COPY for image, d in zip(off.images, planted, strict=True)]) >= 0.9
    assert on.verdicts == ["protected"] * len(planted)
    assert not any(map(is_copy, on.images))


@pytest.mark.parametrize(("sampler", "negative"), [("Euler", ""), ("Euler a", "blurry, low quality")])
def test_ordinary_prompts_are_pixel_identical(host, sampler, negative):
    prompts = [text for text, _ in ordinary_prompts(50, seed=len(negative))]
    job = {"other": {"prompts": prompts}, "batch_size": 5, "n_iter": 10, "steps": 4}
    off, on = (host.generate("", prss, sampler_name=sampler, negative_prompt=negative, **job) for prss in (None, ON))
    assert np.mean([difference(a, b) == 0 for a, b in zip(off.images, on.images, strict=True)]) >= 0.98


def test_each_image_has_its_own_verdict_and_safe_rows_are_unchanged(host):
    prompts = [ORDINARY, MEMORIZED, STUBBORN.caption, "a green star at night"]
    job = {"other": {"prompts": prompts}, "batch_size": 2, "n_iter": 2, "sampler_name": "Euler a"}
    off, on = host.generate("", prss=None, **job), host.generate("", **job)
    assert on.verdicts == ["safe", "protected", "protected", "safe"]
    assert [difference(a, b) == 0 for a, b in zip(off.images, on.images, strict=True)] == [True, False, False, True]
    assert ["PRSS prompt" in entries for entries in on.entries] == [False, True, True, False]
    assert [report["prompt"] for report in on.reports] == prompts


def test_a_protected_image_is_what_typing_its_alternative_gives(host):
    result = assert_protected(host, PARTIAL.caption, negative_prompt="blurry", sampler_name="Euler a")
    typed = host.generate(result.entries[0]["PRSS prompt"], prss=None, negative_prompt="blurry", sampler_name="Euler a")
    assert difference(result.images[0], typed.images[0]) <= 2


@pytest.mark.parametrize("negative", ["", "blurry", MEMORIZED])
def test_m_is_measured_against_the_empty_prompt_on_a_v_model(host, model, negative):
    x, sigma = first_latent(model, 7), model.sigma_max
    p, u = (network_output(model, text, x, sigma, 999) for text in (MEMORIZED, ""))
    result = host.generate(MEMORIZED, seed=7, negative_prompt=negative, steps=2, prss={**ON, "on_risk": "report"})
    assert float(result.entries[0]["PRSS m"]) == pytest.approx(float((p - u).norm()) / (sigma**2 + 1) ** 0.5, rel=1e-3)


@pytest.mark.parametrize("sampler", ["Euler", "DDIM"])
def test_m_on_an_eps_model(webui, model, sampler):
    p, u = (network_output(model, text, first_latent(model, 7), model.sigma_max, 999) for text in (MEMORIZED, ""))
    options, settings = {**ON, "on_risk": "report", "signal": "magnitude"}, {"sd_model_checkpoint": "eps.safetensors"}
    result = webui.generate(MEMORIZED, options, seed=7, steps=2, sampler_name=sampler, settings=settings)
    assert float(result.entries[0]["PRSS m"]) == pytest.approx(float((p - u).norm()), rel=1e-3)


def by_hand(model, texts, formula):
    timesteps, x = [999, 666, 333, 0], first_latent(model, 1)
    sigmas = [*model.sigmas[timesteps].tolist(), 0]
    for timestep, sigma, following in zip(timesteps, sigmas, sigmas[1:], strict=False):
        velocity = formula(*(network_output(model, text, x, sigma, timestep) for text in texts))
        clean = x / (sigma**2 + 1) - sigma / (sigma**2 + 1) ** 0.5 * velocity
        x = clean + (x - clean) * following / sigma
    return model.decode(x[0])


def paper_by_hand(model, prompt, alternative, scale):
    return by_hand(model, [prompt, alternative], lambda p, q: p + scale * (q - p))


@pytest.mark.parametrize("negative", ["", "blurry"])
def test_paper_is_the_published_equation(host, model, negative):
    result = host.generate(MEMORIZED, {**ON, "method": "paper"}, steps=4, cfg_scale=5, negative_prompt=negative)
    assert difference(result.images[0], paper_by_hand(model, MEMORIZED, result.entries[0]["PRSS prompt"], 5)) <= 2


@pytest.mark.parametrize("sampler", ["DDIM", "DDIM CFG++", "Euler CFG++"])
def test_paper_holds_at_the_first_step_of_samplers_that_guide_in_their_own_way(webui, model, sampler):
    skip_unless_offered(webui, sampler)
    with webui.watching() as seen:
        result = webui.generate(MEMORIZED, {**ON, "method": "paper"}, steps=4, cfg_scale=5, sampler_name=sampler)
    x, level, returned = (torch.tensor(seen["first_step"][key]) for key in ("x", "level", "returned"))
    in_timesteps = sampler.startswith("DDIM")
    timestep = int(level) if in_timesteps else 999
    sigma = float(model.sigmas[timestep])
    x = x * (sigma**2 + 1) ** 0.5 if in_timesteps else x
    p, q = (network_output(model, text, x, sigma, timestep) for text in (MEMORIZED, result.entries[0]["PRSS prompt"]))
    scale = 5 / 12.5 if (webui.kind, sampler) == ("a1111", "DDIM CFG++") else 5
    clean = x / (sigma**2 + 1) - sigma / (sigma**2 + 1) ** 0.5 * (p + scale * (q - p))
    assert torch.allclose(x - sigma * returned if in_timesteps else returned, clean, atol=0.01)


@pytest.mark.parametrize("shortcut", [{"s_min_uncond": 15.0, "s_min_uncond_all": True}, {"skip_early_cond": 0.5}])
def test_cfg_shortcuts_do_not_drop_the_anchor(webui, model, shortcut):
    result = webui.generate(MEMORIZED, {**ON, "method": "paper"}, steps=4, cfg_scale=5, settings=shortcut)
    assert difference(result.images[0], paper_by_hand(model, MEMORIZED, result.entries[0]["PRSS prompt"], 5)) <= 2


@pytest.mark.parametrize(("negative", "scale"), [("", 5), ("green, night", 3), ("", 1)])
def test_auto_re_anchors_an_unsafe_alternative_and_the_negative_prompt_still_acts(host, model, negative, scale):
    # The anchor has its full weight at every step.
    result = host.generate(VAGUE, unsafe_alternative(VAGUE), steps=4, cfg_scale=scale, negative_prompt=negative)
    texts, k = [VAGUE, result.entries[0]["PRSS prompt"], "", negative], max(scale, 2)
    expected = by_hand(model, texts, lambda p, q, u, n: n + scale * (q - n) + (1 - k) * (p - u))
    assert difference(result.images[0], expected) <= 2
    assert difference(result.images[0], by_hand(model, texts, lambda p, q, u, n: n + scale * (q - n))) > 20


def test_off_by_default(host):
    for options in (None, {}, {"enabled": False}, False):
        result = host.generate(MEMORIZED, options)
        assert result.verdicts == [None]
        assert is_copy(result.images[0])


def test_an_option_sent_without_enabled_acts(host):
    assert host.generate(MEMORIZED, {"on_risk": "report"}).verdicts == ["flagged"]


def test_block_withholds_the_flagged_image_and_keeps_the_rest(host):
    job = {"other": {"prompts": [MEMORIZED, ORDINARY]}, "batch_size": 2}
    result = host.generate("", {**ON, "on_risk": "block"}, **job)
    assert (result.verdicts, result.entries[0]["Seed"], result.info["all_seeds"]) == (["safe"], "2", [2])
    assert [report["verdict"] for report in result.reports] == ["withheld", "safe"]
    assert difference(result.images[0], host.generate("", None, **job).images[1]) == 0
    assert len(result.saved) == 1
    assert_stopped(host.generate(MEMORIZED, {**ON, "on_risk": "block"}), 403, "block")


def test_report_delivers_the_copy_and_says_so(host):
    result = host.generate(MEMORIZED, {**ON, "on_risk": "report"})
    assert result.verdicts == ["flagged"]
    assert difference(result.images[0], host.generate(MEMORIZED, None).images[0]) == 0


@pytest.mark.parametrize(
    "bad",
    [
        {"enable": True}, {"enabled": "yes"}, {"method": "best"}, {"signal": 1}, {"false_alarms": 0}, {"threshold": 0},
        {"threshold": "1"}, {"candidates": 101}, {"candidates": 2.5}, {"rewriter": "gpt"}, {"on_risk": None},
        {"address": "http://127.0.0.1"}, {"replay": ["x"]},
    ],
    ids=str,
)  # fmt: skip
def test_bad_arguments_are_refused_by_name(host, bad):
    assert_stopped(host.generate(ORDINARY, {**ON, **bad}), 422, f"'{next(iter(bad))}'")


def test_a_prompt_past_the_limit_is_refused(host):
    assert_stopped(host.generate("cat " * 2501), 422, "10,000 characters")


def test_the_empty_prompt(host):
    assert_untouched(host, "")
