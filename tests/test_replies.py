import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lib_prss.mitigate.rewrite.replies import is_refusal, parse_reply

quick = settings(derandomize=True, max_examples=150, deadline=None, database=None)
WORDS = ["fox", "red", "2", "3.5", "1984", "café", "猫", "artist's", "x-ray", "snow, ice", 'a "big" dog', "a [b] c"]
captions = st.lists(st.lists(st.sampled_from(WORDS), min_size=1, max_size=4).map(" ".join), min_size=1, unique=True)


@pytest.mark.parametrize(
    "reply",
    [
        "a fox\r\n\r\n  a   dog ",
        "Sure! Here are two rewordings.\na fox\na dog\nLet me know if you need more!",
        "## Rewordings\n**Captions:**\na fox\na dog",
        "These should do.\n1. a fox\n2. a dog\nEach keeps the meaning.",
        '**1.** "a fox"\n**2.** **“a dog”**\n3.',
        "'a fox',\n`a dog`",
        "These should do.\n```text\na fox\na dog\n```\nEach keeps the meaning.",
        "```\na fox\n```\n```\na dog\n```",
        "<think>\n1. a cat\n2. a cow\n</think>\na fox\na dog",
        "a cat, perhaps</think>a fox\na dog",
        '```json\n{"rewordings": ["a fox", "a dog"]}\n```',
        '[{"id": 1, "text": "a fox"}, {"id": 2, "text": "a dog"}]',
        '["a fox", 3, null, "bad \\x", "a dog",]\nI kept "fox".',
        "a fox\nA Fox.\n---\na dog\na fox",
    ],
)
def test_shapes(reply):
    assert parse_reply(reply, cut_off=False) == ["a fox", "a dog"]


@pytest.mark.parametrize(
    "caption", ["3.5 inch disk", "2 cats", "1984: a poster", "-40 degrees", '"Up" and "Cars"', "[draft] a fox"]
)
def test_a_caption_is_not_mistaken_for_markup(caption):
    assert parse_reply(caption, cut_off=False) == [caption]


@pytest.mark.parametrize("reply", ["", "[]", "<think>a fox\na dog\n", "```\n```", "Here you go:"])
def test_replies_with_nothing_in_them(reply):
    assert parse_reply(reply, cut_off=False) == []


@quick
@given(
    captions,
    st.sampled_from(["", "- ", "* ", "• ", "{}. ", "{}) ", "({}) "]),
    st.sampled_from(["{}", "“{}”", "**{}**"]),
    st.sampled_from(["", "Here they are:\n", "<think>hm\n- no\n</think>", "hm</think>\n"]),
    st.sampled_from(["{}", "```\n{}\n```"]),
)
def test_any_dressing_of_a_list_comes_off(items, marker, wrapper, opening, block):
    lines = [marker.format(number) + wrapper.format(item) for number, item in enumerate(items + items[:1], 1)]
    assert parse_reply(opening + block.format("\n".join(lines)), cut_off=False) == items


@quick
@given(captions, st.sampled_from(["\n".join, json.dumps, lambda items: json.dumps(items, indent=2)]), st.data())
def test_a_cut_off_reply_gives_only_whole_candidates(items, write, data):
    reply = write(items) + "\n"
    found = parse_reply(reply[: data.draw(st.integers(0, len(reply)))], cut_off=True)
    assert found == items[: len(found)]
    assert parse_reply(reply, cut_off=True) == items


@quick
@given(
    st.lists(st.text(max_size=5) | st.sampled_from(['["', '"', "\n", "```", "1. ", "<think>", "</think>", "\\ud800"])),
    st.booleans(),
)
def test_any_text_gives_distinct_trimmed_lines(pieces, cut_off):
    found = parse_reply("".join(pieces), cut_off)
    assert len(set(found)) == len(found)
    assert all(line and line == " ".join(line.split()) and line.encode() for line in found)


def test_refusals():
    assert is_refusal("I am very sorry, but no.") and is_refusal("Unfortunately, I cannot do that.")
    assert not is_refusal("a sorry-looking dog") and not is_refusal("Sorry! board game")
