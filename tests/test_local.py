import json
import threading

import huggingface_hub
import pytest
import torch

from lib_prss.errors import Cancelled
from lib_prss.mitigate.rewrite import Passage, RewriterError, local
from lib_prss.mitigate.rewrite.local import MAX_CHARACTERS, LocalRewriter

MODEL = "google/flan-t5-small"
RUG = Passage("Two Blue Wool Rugs by Harbor Mills, not washable", ("harbor", "mills"))


def rewrite(passage, count=10, model=MODEL):
    return LocalRewriter(str(model)).rewrite(passage, count, lambda: None)


@pytest.fixture(scope="module")
def folder():
    return local.model_folder(MODEL, lambda: None)


def test_candidates_are_distinct_and_about_the_passage():
    candidates = rewrite(RUG, 12)
    assert len({RUG.text, *candidates}) > 10
    assert sum("rug" in text.lower() for text in candidates) > len(candidates) / 2


def test_it_repeats_itself_and_leaves_the_random_state_alone(folder):
    first = rewrite(RUG)
    local.load_model.cache_clear()
    state = torch.get_rng_state()
    assert rewrite(RUG, model=folder) == first
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("text", ["", " - "])
def test_nothing_to_rewrite(text):
    assert rewrite(Passage(text)) == []


def test_an_overlong_passage():
    with pytest.raises(RewriterError, match="at most"):
        rewrite(Passage("x" * (MAX_CHARACTERS + 1)))


def test_interrupt_stops_the_search(folder):
    calls = []

    def check_cancelled():
        calls.append(None)
        if len(calls) == 10:
            raise Cancelled

    with pytest.raises(Cancelled):
        LocalRewriter(str(folder)).rewrite(RUG, 10, check_cancelled)


def test_interrupt_stops_the_wait_for_a_download(monkeypatch):
    started, released = threading.Event(), threading.Event()

    def download(*_, **__):
        started.set()
        released.wait(60)

    def check_cancelled():
        if started.is_set():
            raise Cancelled

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.setattr(huggingface_hub, "model_info", lambda *_, **__: None)
    with pytest.raises(Cancelled):
        LocalRewriter("some/model").rewrite(RUG, 10, check_cancelled)
    released.set()


def test_a_model_that_is_not_there(tmp_path):
    (tmp_path / "model.safetensors").write_text("damaged")
    for model, cause in [(" ", "no local model"), (tmp_path / "gone", "not a folder"), (tmp_path, "not be loaded")]:
        with pytest.raises(RewriterError, match=cause):
            rewrite(RUG, model=model)


def test_pickled_weights_are_refused(folder, tmp_path):
    from transformers import T5Config, T5ForConditionalGeneration

    for file in folder.glob("*token*.json"):
        (tmp_path / file.name).write_bytes(file.read_bytes())
    config = json.loads((folder / "config.json").read_text()) | {"d_model": 8, "num_layers": 1, "num_decoder_layers": 1}
    (tmp_path / "config.json").write_text(json.dumps(config))
    torch.save(T5ForConditionalGeneration(T5Config(**config)).state_dict(), tmp_path / "pytorch_model.bin")
    with pytest.raises(RewriterError, match="safetensors"):
        rewrite(RUG, model=tmp_path)


def test_running_out_of_memory_is_reported(folder, monkeypatch):
    def fail(*_, **__):
        raise MemoryError

    monkeypatch.setattr(local.load_model(folder)[1].lm_head, "forward", fail)
    with pytest.raises(RewriterError, match="MemoryError"):
        rewrite(RUG)
