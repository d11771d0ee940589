"""Files as people save them, and requests as clients send them."""

import csv
import json
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from lib_prss.audit.inputs import read_pasted, read_path
from lib_prss.audit.request import MOST_BYTES, parse_request
from lib_prss.audit.tables import read_table
from lib_prss.errors import Refused

CAT, DOG = "a cat, asleep", 'a "good" dog; café'
QUOTED_DOG = '"a ""good"" dog; café"'
PARAMETERS = "Steps: 20, Sampler: Euler, CFG scale: 7, Seed: 1"
PROMPTS = st.lists(
    st.text(st.sampled_from("ab é猫,;\t\"'\n=#\\\u2028"), min_size=1).map(str.strip).filter(bool), min_size=1
)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")

    def read(name, content):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return [entry.prompt for entry in read_path(folder / name)]

    return read


def write_png(path, parameters=None):
    info = PngInfo()
    if parameters:
        info.add_text("parameters", parameters)
    Image.new("RGB", (8, 8)).save(path, pnginfo=info)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.txt", f"{CAT}\n\n  {DOG} \n"),
        ("plain.csv", f'id,prompt\n1,"{CAT}"\n2,{QUOTED_DOG}'),
        ("spaced.csv", f'id, Prompt \n1, "{CAT}"\n2, {QUOTED_DOG}\n'),
        ("semicolons.csv", f";Caption;type\n0;{CAT};VM\n1;{QUOTED_DOG};TM\n"),
        ("blank rows.CSV", f'\nTEXT,id,\n,,\n"{CAT}",1,\n\n,7,\n{QUOTED_DOG},2,\n,,\n'),
        ("titled.csv", f'"Prompts, May",\nExported today,\n,\nid,prompt\n1,"{CAT}"\n2,{QUOTED_DOG}\n'),
        ("titled like a header.csv", f"Prompts;\n\nid;prompt\n1;{CAT}\n2;{QUOTED_DOG}\n"),
        ("one column.csv", f"Prompts\n{CAT}\n{QUOTED_DOG}\n"),
        ("plain.tsv", f"Prompt\tNote\n{CAT}\n{DOG}\t\n"),
        ("objects.jsonl", f'{{"Caption": "{CAT}", "others": ["x"]}}\n\n{json.dumps(DOG)}\n'),
    ],
)
def test_every_form_gives_the_same_prompts(read, name, text, mark, newline):
    assert read(name, mark + text.replace("\n", newline)) == [CAT, DOG]


def test_quotation_marks_in_plain_tsv_are_text(read):
    assert read("a.tsv", 'prompt\tid\n"OPEN" on a sign\t1\n"unclosed\t2\n') == ['"OPEN" on a sign', '"unclosed']


def test_a_prompt_that_looks_like_a_header_is_a_prompt(read):
    assert read("a.csv", "prompt\nsign,text,red\n") == ["sign,text,red"]


def test_a_table_keeps_its_other_columns(tmp_path):
    (tmp_path / "a.csv").write_text("Caption;Type\na cat;VM\n")
    assert list(read_table(tmp_path / "a.csv")) == [{"caption": "a cat", "type": "VM", "prompt": "a cat"}]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "prompt,caption\na,b\n", "line 1: the prompts could be under 'prompt' or 'caption'"),
        ("a.csv", "id,title\n1,a\n", "no column is named prompt"),
        ("a.csv", "id,prompt\n1,a\n2,a cat, asleep\n", "line 3: there are more cells"),
        ("a.csv", "id,prompt,\n1,a cat, asleep\n", "line 2: there are more cells"),
        ("a.csv", 'id,prompt\n1,"a cat\n2,a dog\n', "line 2: unexpected end"),
        ("a.csv", "id,prompt\n", "holds no prompts"),
        ("a.csv", "prompt\ncafé\n".encode("cp1252"), "not UTF-8"),
        ("a.txt", "a cat".encode("utf-16"), "not UTF-8"),
        ("a.txt", "a cat".encode("utf-16-le"), "Save it as UTF-8"),
        ("a.txt", "a\n" + "x" * 10_001, "line 2: a prompt may have 10,000 characters"),
        ("a.jsonl", '"a"\n{"prompt": \n', "line 2 is not JSON"),
        ("a.jsonl", '{"prompt": null}', "must be text"),
        ("a.jsonl", '{"title": "a"}', "nothing is named prompt"),
        ("a.png", "a cat", "cannot be read as a PNG"),
        ("a.xlsx", "a cat", "PRSS reads .txt"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_doubtful_file_gets_a_message_that_names_the_cause(read, name, content, cause):
    with pytest.raises(Refused, match=cause):
        read(name, content)


def test_a_folder_gives_captions_and_the_prompts_of_pictures(tmp_path):
    for name in ("more", ".hidden"):
        (tmp_path / name).mkdir()
    (tmp_path / "1.txt").write_text("a caption\nof two lines\n")
    write_png(tmp_path / "1.png", "the caption beside it counts instead")
    write_png(tmp_path / "2.png", f"{CAT}\nnapping\nNegative prompt: ugly\nblurry\n{PARAMETERS}")
    write_png(tmp_path / "3.png")
    write_png(tmp_path / "4.png", f"Negative prompt: ugly\n{PARAMETERS}")
    (tmp_path / "more/5.txt").write_text(f"a dog\n{PARAMETERS}\n")
    (tmp_path / "more/metadata.jsonl").write_text('{"file_name": "6.jpg", "text": "a fox"}')
    for name in (".hidden/7.txt", "._1.txt", "log.csv"):
        (tmp_path / name).write_text("passed over")
    assert list(read_path(tmp_path)) == [
        ("a caption\nof two lines", "1.txt"),
        (f"{CAT}\nnapping", "2.png"),
        ("a dog", "more/5.txt"),
        ("a fox", "more/metadata.jsonl, line 1"),
    ]


def test_a_linked_folder_is_read_once(tmp_path):
    for name in ("set", "elsewhere"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "1.txt").write_text(name)
    (tmp_path / "set/more").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "set")
    assert list(read_path(tmp_path / "set")) == [("set", "1.txt"), ("elsewhere", "more/1.txt")]


def test_an_unreadable_folder_is_an_error_not_a_pass(tmp_path, monkeypatch):
    (tmp_path / "locked").mkdir()
    (tmp_path / "1.txt").write_text("a cat")

    # Permissions do not bind root, who runs many a CI.
    def iterdir(folder, listing=Path.iterdir):
        if folder.name == "locked":
            raise PermissionError(folder)
        return listing(folder)

    monkeypatch.setattr(Path, "iterdir", iterdir)
    with pytest.raises(PermissionError, match="locked"):
        list(read_path(tmp_path))


def test_pasted_prompts_know_their_line():
    assert list(read_pasted(" a \r\n\r\nb")) == [("a", "pasted text, line 1"), ("b", "pasted text, line 3")]


@given(PROMPTS, st.sampled_from(",;\t"), st.sampled_from([(), ("id",)]), st.sampled_from([0, csv.QUOTE_ALL]))
def test_any_table_that_csv_writes_is_read_back(tmp_path_factory, prompts, delimiter, others, quoting):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows([*others, p] for p in ["Prompt", *prompts])
    assert [entry.prompt for entry in read_path(path)] == prompts


@given(PROMPTS, st.booleans())
def test_any_json_lines_are_read_back(read, prompts, escaped):
    assert read("a.jsonl", "\n".join(json.dumps({"text": p}, ensure_ascii=escaped) for p in prompts)) == prompts


@given(
    st.sampled_from(["csv", "jsonl", "txt", "png"]),
    st.lists(st.sampled_from([b"prompt", b"prompts", *(bytes([c]) for c in b'a1,;\t\n\r"{}[]: \0\xff')])),
)
def test_any_bytes_give_prompts_or_a_refusal(read, kind, pieces):
    with suppress(Refused):
        assert all(prompt and prompt == prompt.strip() for prompt in read(f"a.{kind}", b"".join(pieces)))


def test_a_request_keeps_its_prompts_as_sent():
    entries, size, options = parse_request(b'{"prompts": [" a ", "", " a "], "height": 768, "threshold": 2}')
    assert ([entry.prompt for entry in entries], size, options) == ([" a ", "", " a "], (512, 768), {"threshold": 2})


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"{", "not JSON"),
        (b"[" * 100_000, "not JSON"),
        (b" " * (MOST_BYTES + 1), "8 MB"),
        (["a"], "is an object"),
        ({"prompts": "a"}, "list of texts"),
        ({}, "1 to 10,000 prompts, not 0"),
        ({"prompts": ["a"] * 10_001}, "not 10,001"),
        ({"prompts": ["a", 1]}, r"prompts\[1\]: a prompt must be text"),
        ({"prompts": ["\ud800"]}, "not text"),
        ({"prompts": ["a" * 10_001]}, "10,000 characters"),
        ({"folder": "captions"}, "no key 'folder'"),
        *(({"prompts": ["a"], "width": side}, "'width' must be") for side in (100, 4096, "512", True, None)),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_refused_by_name(body, cause):
    with pytest.raises(Refused, match=cause):
        parse_request(body if isinstance(body, bytes) else json.dumps(body).encode())
