"""LoRAs on a protected pipeline."""

from contextlib import contextmanager

import pytest
import torch
from peft import LoraConfig
from peft.utils import get_peft_model_state_dict
from safetensors.torch import load_file, save_file

from lib_prss import protect
from lib_prss.bench.testbed import LORAS, WEIGHTS
from lib_prss.bench.testbed.duplicates import ALBUM_CAPTION
from lib_prss.errors import Refused
from lib_prss.hosts.diffusers.loras import lora_layers, with_loras
from lib_prss.hosts.diffusers.model import DiffusersModel, load_pipeline
from tests.prompts import ORDINARY

from .calls import COPYING_LORA, copies, difference, draw


@contextmanager
def lora(pipe, way):
    """The copying LoRA at 0.8, and the call's arguments for it."""
    with with_loras(pipe, [(COPYING_LORA, 0.4 if way == "scale" else 0.8)]):
        if way == "fused":
            pipe.fuse_lora()
        yield {"cross_attention_kwargs": {"scale": 2}} if way == "scale" else {}


@pytest.mark.parametrize("way", ["loaded", "fused", "scale"])
def test_a_lora_that_copies_is_lowered_for_that_call_alone(pipe, safe, way):
    with lora(pipe, way) as arguments:
        before, after, again = (draw(each, [ALBUM_CAPTION] * 2, (2, 3), **arguments) for each in (pipe, safe, pipe))
    assert (any(copies(before)), any(copies(after))) == (True, False)
    assert all(r.alternatives[0].lora_share < 1 for r, copy in zip(after.reports, copies(before), strict=True) if copy)
    assert difference(before.images, again.images) == 0


def test_calibration_is_made_without_the_loras(pipe, brief_calibration):
    bare = draw(protect(pipe, cache=brief_calibration / "bare"), ORDINARY).reports[0]
    with with_loras(pipe, [(LORAS / "collapsed.safetensors", 1)]):
        tuned = draw(protect(pipe, cache=brief_calibration / "tuned", on_risk="report"), ORDINARY).reports[0]
    assert (tuned.threshold, tuned.recall_threshold) == (bare.threshold, bare.recall_threshold)


def test_an_error_in_a_retry_leaves_the_pipeline_as_it_was(pipe, safe):
    def fail(pipeline, step, timestep, tensors):
        if next(iter(layer.scaling.values())) < 1:
            raise KeyboardInterrupt
        return tensors

    with with_loras(pipe, [(COPYING_LORA, 1)]):
        layer, before = lora_layers(pipe.unet)[0], draw(pipe, [ALBUM_CAPTION] * 2, (0, 1))
        with pytest.raises(KeyboardInterrupt):
            draw(safe, [ALBUM_CAPTION] * 2, (0, 1), callback_on_step_end=fail)
        after = draw(pipe, [ALBUM_CAPTION] * 2, (0, 1))
    assert (difference(before.images, after.images), hasattr(after, "reports")) == (0, False)


def test_lora_files_of_both_formats_reach_the_text_encoder_and_come_off(pipe, tmp_path):
    model, trained = DiffusersModel(pipe), load_pipeline(str(WEIGHTS), "cpu").text_encoder
    trained.add_adapter(LoraConfig(r=2, lora_alpha=2, target_modules=["q_proj", "out_proj"], init_lora_weights=False))
    state = get_peft_model_state_dict(trained)
    pipe.save_lora_weights(tmp_path, text_encoder_lora_layers=state, weight_name="diffusers.safetensors")
    kohya = {}
    for key, weight in state.items():
        layer, half = key.removeprefix("text_model.").removesuffix(".weight").split(".lora_")
        name = f"lora_te_text_model_{layer.replace('.', '_')}"
        kohya |= {f"{name}.lora_{'down' if half == 'A' else 'up'}.weight": weight, f"{name}.alpha": torch.tensor(1.0)}
    save_file(kohya, tmp_path / "kohya.safetensors")

    def encoded():
        return model.encode([ORDINARY])[0]["crossattn"]

    bare, expected = encoded(), trained(pipe.tokenizer([ORDINARY], padding="max_length", return_tensors="pt").input_ids)
    for name, weight in (("diffusers", 1), ("kohya", 2)):
        with with_loras(pipe, [(tmp_path / f"{name}.safetensors", weight)]):
            assert encoded().allclose(expected[0][0], atol=1e-5)
            assert not encoded().allclose(bare, atol=1e-3)
            with model.networks_at(0):
                assert encoded().equal(bare)
        assert (encoded().equal(bare), model.networks) == (True, "")


@pytest.mark.parametrize("key", ["dora_scale", "lora_magnitude_vector.weight"])
def test_a_dora_file_is_refused(pipe, tmp_path, key):
    state = load_file(COPYING_LORA)
    save_file({**state, f"{next(iter(state)).split('.')[0]}.{key}": torch.ones(1)}, file := tmp_path / "a.safetensors")
    with pytest.raises(Refused, match=r"a\.safetensors is a DoRA"), with_loras(pipe, [(file, 1)]):
        pass


def test_a_lora_file_that_is_missing_or_does_not_fit_is_named_and_the_others_stay(pipe, tmp_path):
    state = load_file(COPYING_LORA)
    save_file({key: weight[:3].clone() for key, weight in state.items()}, tmp_path / "narrow.safetensors")
    deeper = {key.replace("transformer_blocks_0", "transformer_blocks_7"): weight for key, weight in state.items()}
    save_file(deeper, tmp_path / "deeper.safetensors")
    with with_loras(pipe, [(COPYING_LORA, 0.5)]):
        before = draw(pipe, ALBUM_CAPTION).images
        for name in ("missing", "narrow", "deeper"):
            files = [(COPYING_LORA, 1), (tmp_path / f"{name}.safetensors", 1)]
            with pytest.raises(Refused, match=name), with_loras(pipe, files):
                pass
            assert difference(draw(pipe, ALBUM_CAPTION).images, before) == 0
