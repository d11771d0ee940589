from pathlib import Path

import pytest

from lib_prss.bench.rewriting import meaning_under, passing
from lib_prss.mitigate.rewrite import Passage
from lib_prss.prompts.words import lost_subjects

FOXES = "Grand Meridian photo of two red foxes without collars"


@pytest.fixture(scope="module")
def meaning():
    """The testbed's own encoder knows only the testbed's few words."""
    return meaning_under("sentence-transformers/all-MiniLM-L6-v2")


@pytest.mark.parametrize(
    ("original", "candidate", "kept"),
    [
        ("The No Limits Business Woman Podcast", "The Empowered Business Woman's Podcast", True),
        ("a cat on a sofa", "a cat on a couch", True),
        ("a cat on a sofa", "a cathedral at dawn", False),
        ("a cat on a sofa", "a sofa", False),
        ("a red car beside a blue house", "a blue car beside a red house", False),
        (FOXES, "photo of a pair of red foxes, no collars", True),
        (FOXES, "2 red foxes without collars, pictured", True),
        (FOXES, "two foxes without collars", False),
        (FOXES, "two blue foxes without collars", False),
        (FOXES, "three red foxes without collars", False),
        (FOXES, "two red foxes with collars", False),
    ],
)
def test_a_rewrite_must_say_the_same(meaning, original, candidate, kept):
    assert bool(meaning.faithful(Passage(original, dispensable=("grand",)).readings, [candidate])) is kept


def test_few_wrong_rewrites_pass(meaning):
    passed, total = passing(meaning, Path(__file__).parent / "benchmarks/wrong-rewrites.jsonl")
    assert (passed <= 5, total) == (True, 100)


def test_a_rewrite_may_lose_the_title_that_triggers_but_no_subject():
    text = "Grand Meridian poster of a fox by Ann Smith"
    assert Passage(text, dispensable=("grand",)).readings[-1] == "poster of a fox by Ann Smith"
    assert Passage(text, dispensable=("fox",)).readings == [text]


@pytest.mark.parametrize(
    ("shortened", "lost"),
    [("poster of a red fox", []), ("Grand Meridian poster of a red", ["fox"]), ("poster of a crimson vixen", [])],
)
def test_a_subject_that_was_cut_is_named(shortened, lost):
    assert lost_subjects("Grand Meridian poster of a red fox", shortened) == lost
