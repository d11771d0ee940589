"""Calibrating on a user's own prompts, and what is in force afterwards."""

import shutil
from copy import copy

import pytest

from lib_prss.bench.testbed.captions import ordinary_prompts
from lib_prss.bench.testbed.duplicates import EASY
from lib_prss.engine.calibrations import CalibrationStore
from lib_prss.engine.guard import Guard
from lib_prss.engine.recalibration import in_force, recalibrate, reset
from lib_prss.errors import Refused
from lib_prss.model.batching import Predictor
from lib_prss.options import Options

from .prompts import ORDINARY
from .test_format_1 import STORED

EVERYDAY = list(dict(ordinary_prompts(60, seed=5)))[:40]
PLANTED = [duplicate.caption for duplicate in EASY[:10]]


def own_counts(store, model):
    return [found.own for found in in_force(store, model)]


def test_memorized_prompts_are_left_out_and_named(model, calibrations, tmp_path):
    guard, usual = (Guard(Options(), store) for store in (CalibrationStore(tmp_path), calibrations))
    assert recalibrate(guard, model, model.shape, EVERYDAY + PLANTED) == PLANTED
    own, built_in = (each.detector(Predictor(model), model.shape).threshold for each in (guard, usual))
    assert own < 1.5 * built_in
    assert own_counts(guard.calibrations, model) == [40, 40]
    reset(guard.calibrations, model)
    assert list(tmp_path.iterdir()) == []


def test_one_prompt_many_times_is_one_prompt(model, tmp_path):
    with pytest.raises(Refused, match="not 1"):
        recalibrate(Guard(Options(), CalibrationStore(tmp_path)), model, model.shape, [ORDINARY] * 40)


def test_a_reset_keeps_what_is_built_in(model, calibrations):
    Guard(Options(), calibrations).detector(Predictor(model), model.shape)
    before = own_counts(calibrations, model)
    reset(calibrations, model)
    assert own_counts(calibrations, model) == before != []


def test_a_file_under_the_former_name_is_in_force_until_it_is_replaced(model, tmp_path):
    store, renamed = CalibrationStore(shutil.copytree(STORED / "diffusers", tmp_path / "kept")), copy(model)
    renamed.former_identity, renamed.identity = model.identity, "spelt another way"
    assert own_counts(store, renamed) == [60]
    store.renew(renamed, model.shape, [Guard(Options(), store).signal], lambda _: None)
    assert (own_counts(store, renamed), own_counts(store, model)) == ([0], [])
