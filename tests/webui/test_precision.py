"""What the adapter does on cards and hosts that the tests' machine is not."""

import pytest
import torch

from tests.prompts import MEMORIZED, ORDINARY

from .checks import assert_stopped


@pytest.mark.parametrize(("dtype", "made"), [(torch.float16, 0), (torch.bfloat16, 2)], ids=str)
def test_only_a_coarse_precision_has_calibrations_of_its_own(stand_in, monkeypatch, brief_calibrations, dtype, made):
    before = len(stand_in.calibrations)
    monkeypatch.setattr(stand_in.devices, "dtype_unet", dtype)
    assert stand_in.generate(ORDINARY, steps=1).status == 200
    assert len(stand_in.calibrations) == before + made


def test_onnx_mode_is_refused(stand_in, monkeypatch):
    monkeypatch.setattr(stand_in.shared.opts, "onnx_enable", True, raising=False)
    assert_stopped(stand_in.generate(MEMORIZED), 422, "ONNX")
