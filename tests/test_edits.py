import pytest
from hypothesis import given
from hypothesis import strategies as st

from lib_prss.mitigate.rewrite import Passage
from lib_prss.mitigate.rewrite.edits import EditsRewriter
from lib_prss.mitigate.rewrite.proposals import usable
from lib_prss.prompts.syntax import words_of

CAPTION = "Grand Meridian photo of two red foxes without collars"


def edits(text, *triggers):
    return EditsRewriter().rewrite(Passage(text, triggers, triggers), 25, lambda: None)


def test_edits_are_aimed_at_the_triggers_and_start_gently():
    first, *rest = edits(CAPTION, "meridian", "grand")
    assert first == CAPTION.replace("Grand Meridian", "GrandMeridian")
    assert CAPTION.replace("Grand Meridian", "Grand-Meridian") in rest
    assert "photo of two red foxes without collars" in rest
    assert all("two red foxes without collars" in text for text in rest)


@pytest.mark.parametrize(
    "text", [CAPTION, "cat", "Ann Smith", "夜の猫", "1985", "the", "<i>Linen</i> curtain, fabric: 392-05"]
)
def test_any_caption_has_ten_usable_edits(text):
    assert len(usable(text, edits(text))) >= 10


@given(st.text(max_size=40))
def test_edits_are_distinct_and_keep_some_word(text):
    found = edits(text)
    assert len(set(found)) == len(found) <= 25
    assert all(words_of(candidate) for candidate in found if words_of(text))


@given(st.lists(st.sampled_from(["$5", "</i>", "<b>", "#1", "fabric:", "{x}", "__a__", "50%"]), min_size=1, max_size=3))
def test_edits_keep_the_marks_of_the_users_text(marks):
    text = f"Grand Meridian poster, {' '.join(marks)}"
    assert usable(text, edits(text, "meridian", "grand"))[0] == text.replace("Grand Meridian", "GrandMeridian")


@given(st.permutations(["Fire", "Truck", "Toy", "red", "on", "shelf", "2"]), st.integers(0, 3), st.data())
def test_edits_lose_no_word_but_those_that_must_go(words, count, data):
    triggers = tuple(data.draw(st.permutations(["fire", "truck", "toy", "shelf"])))
    for text in EditsRewriter().rewrite(Passage(" ".join(words), triggers, triggers[:count]), 25, lambda: None):
        assert all(word.lower() in text.lower() for word in words if word.lower() not in triggers[:count])
