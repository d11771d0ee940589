import json
import threading

import huggingface_hub
import pytest
import torch

from lib_prss.errors import Cancelled
from lib_prss.mitigate.rewrite import Passage, RewriterError, local
from lib_prss.mitigate.rewrite.local import MAX_CHARACTERS, LocalRewriter
from lib_prss.prompts.meaning import keeps_meaning
from lib_prss.prompts.syntax import words_of

MODEL = "google/flan-t5-small"
RUG = Passage("Two Blue Wool Rugs by Harbor Mills, not washable", ("harbor", "mills"))


def rewrite(passage, count=10, model=MODEL):
    return LocalRewriter(str(model)).rewrite(passage, count, lambda: None)


@pytest.fixture(scope="module")
def folder():
    return local.model_folder(MODEL, lambda: None)


def test_candidates_are_distinct_and_keep_the_meaning():
    candidates = rewrite(RUG, 12)
    assert len({tuple(words_of(text)) for text in [RUG.text, *candidates]}) == 13
    assert all(keeps_meaning(RUG.text, text) for text in candidates)


def test_it_repeats_itself_and_leaves_the_random_state_alone(folder):
    first = rewrite(RUG)
    local.load_model.cache_clear()
    state = torch.get_rng_state()
    assert rewrite(RUG, model=folder) == first
    assert torch.equal(torch.get_rng_state(), state)


def test_who_does_what_is_never_reordered():
    # Neither animal is a word of the model's vocabulary, so neither is swapped.
    candidates = rewrite(Passage("a stoat chasing a gecko under a table", ("gecko", "stoat")))
    assert len(candidates) == 10
    for words in map(words_of, candidates):
        assert "under" in words
        assert words.index("stoat") < words.index("gecko")


def test_synonyms_are_english_and_inflected_alike(folder):
    model = local.load_model(folder)
    assert {"young", "huge"} <= set(model.words)
    assert not {"junge", "jeunes"} & set(model.words)
    assert "picture" in model.synonyms("photo")
    assert "photos" not in model.synonyms("photo")


def test_words_that_the_model_cannot_spell_survive():
    candidates = rewrite(Passage("猫 poster </s> 🦊 café"), 3)
    assert len(candidates) == 3
    assert all("猫" in text and "</s> 🦊" in text for text in candidates)


@pytest.mark.parametrize("text", ["", " - ", "of"])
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

    monkeypatch.setattr(local.load_model(folder).network.lm_head, "forward", fail)
    with pytest.raises(RewriterError, match="MemoryError"):
        rewrite(RUG)
