import pytest
from hypothesis import given
from hypothesis import strategies as st

from lib_prss.prompts.syntax import Prompt, as_plain_words, words_of

FRAGMENTS = [
    "cat", "red", "two", "5", "1.2", " ", " ", ", ", "\n", "(", ")", "[", "]", ":", "|", ":1.2)", ":0.5]", r"\(", r"\)",
    " AND ", " BREAK ", "<lora:x:1>", "<", ">", "my_style", "é", "夜", "🌙", "#", "-", "'", "__", "{", "\\",
]  # fmt: skip
texts = st.lists(st.sampled_from(FRAGMENTS), max_size=16).map("".join) | st.text(max_size=30)
NAMES = ["my_style"]


@given(texts)
def test_pieces_join_up_to_the_prompt(text):
    assert "".join(piece.text for piece in Prompt(text, NAMES).pieces) == text


@given(texts)
def test_a_rewriters_text_has_no_syntax(text):
    plain = as_plain_words(text)
    assert Prompt(plain).syntax == []
    assert not set(plain) & set("#{}<>\n")


@given(texts, texts)
def test_rewording_keeps_syntax_or_gives_up(text, words):
    prompt = Prompt(text, NAMES)
    for span in [prompt.whole, *prompt.clauses()]:
        result = prompt.reword(span, as_plain_words(words))
        assert result is None or result.syntax == prompt.syntax


@given(st.lists(st.sampled_from(["a", "red", "cat", "hat", "on", "sofa"]), min_size=1, max_size=8))
def test_rewording_says_the_new_words(words):
    prompt = Prompt("a (red cat:1.2) on [a sofa]")
    assert words_of(prompt.reword(prompt.whole, " ".join(words)).plain()) == words


@pytest.mark.parametrize(
    ("text", "words", "expected"),
    [
        ("(old king:1.2) on a throne", "aged king on a throne", "(aged king:1.2) on a throne"),
        ("<lora:a:1> old king, my_style", "aged king", "<lora:a:1> aged king my_style"),
        ("[old king:young queen:0.5]", "aged king, young queen", "[aged king:young queen:0.5]"),
        ("old king :0.7 AND [fog|rain]", "a view of old king, fog, rain", "a view of old king :0.7 AND [fog|rain]"),
        (r"Lifted Up \(1985\) cover", "LiftedUp 1985 cover", r"LiftedUp \(1985\) cover"),
    ],
)
def test_weights_stay_on_their_words(text, words, expected):
    prompt = Prompt(text, NAMES)
    assert prompt.reword(prompt.whole, words).text == expected


@pytest.mark.parametrize("joined", ["PaperTiger", "Paper-Tiger"])
def test_words_of_two_weights_are_not_joined(joined):
    apart, together = Prompt("(Paper:1.3) (Tiger:0.9)"), Prompt("(Paper Tiger:1.3)")
    assert apart.reword(apart.whole, joined) is None
    assert together.reword(together.whole, joined).text == f"({joined}:1.3)"


def test_an_embedding_cannot_be_brought_in():
    prompt = Prompt("a cat", NAMES)
    assert prompt.reword(prompt.whole, "a cat, My_Style") is None


def test_clauses():
    prompt = Prompt("(best:1.2), a [red] cat <lora:x:1> BREAK fog\nrain AND [a|b]")
    assert [prompt.plain(span) for span in prompt.clauses()] == ["best", "a red cat", "fog", "rain", "a", "b"]


def test_words_stay_whole_and_apart():
    assert words_of("ताजमहल की तस्वीर") == ["ताजमहल", "की", "तस्वीर"]
    assert Prompt("(red car)(blue sky), cat<lora:x:1>dog").plain() == "red car blue sky, cat dog"
