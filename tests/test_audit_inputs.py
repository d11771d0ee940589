"""Files as people save them, and requests as clients send them."""

import csv
import json
import os
from contextlib import suppress
from pathlib import Path

import piexif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from piexif.helper import UserComment
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from lib_prss.audit.entries import Entry, Omission
from lib_prss.audit.inputs import read_pasted, read_path
from lib_prss.audit.ranking import Audit
from lib_prss.audit.request import MOST_BYTES, parse_request
from lib_prss.audit.tables import read_table
from lib_prss.audit.text import decode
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
        return [entry.prompt for entry in read_path(folder / name) if isinstance(entry, Entry)]

    return read


def write_png(path, parameters=None, **chunks):
    info = PngInfo()
    for key, text in ({"parameters": parameters} if parameters else chunks).items():
        info.add_text(key, text)
    Image.new("RGB", (8, 8)).save(path, pnginfo=info)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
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
        ("one titled column.csv", f"My list\nprompt\n{CAT}\n{QUOTED_DOG}\n"),
        ("title just above.csv", f'"May, 2024",\nid,text\n1,"{CAT}"\n2,{QUOTED_DOG}\n'),
        ("blocks.txt", f"{CAT}\n{PARAMETERS}\n{DOG}\nNegative prompt: ugly\n{PARAMETERS}\n"),
        ("ruled.txt", f"{CAT}\nNegative prompt: x\n{PARAMETERS}\nTemplate: y\n\n---\n{DOG}\n{PARAMETERS}"),
        ("block and list.txt", f"{CAT}\n{PARAMETERS}\n\n{DOG}\n"),
        ("nested.json", json.dumps({"prompt": CAT, "negative": ["ugly"], "variants": [{"prompt": DOG}]})),
        ("nested.jsonl", json.dumps({"prompt": CAT, "variants": [{"prompt": DOG}]})),
        ("one column.csv", f"Prompts\n{CAT}\n{QUOTED_DOG}\n"),
        ("plain.tsv", f"Prompt\tNote\n{CAT}\n{DOG}\t\n"),
        ("objects.jsonl", f'{{"Caption": "{CAT}", "others": ["x"]}}\n\n{json.dumps(DOG)}\n{{"text": null}}'),
        ("array.json", json.dumps([CAT, {"prompt": DOG}])),
        ("kohya.json", json.dumps({"a.jpg": {"caption": CAT, "size": [8, 8]}, "b.jpg": {"caption": DOG}}, indent=1)),
        ("wildcards.yaml", f"pets:\n  cats: &cats\n    - {CAT}\n  again: *cats\n  dogs:\n    - {DOG}\n"),
    ],
)
def test_every_form_gives_the_same_prompts(read, name, text, encoding, newline):
    assert read(name, text.replace("\n", newline).encode(encoding)) == [CAT, DOG]


def test_quotation_marks_in_plain_tsv_are_text(read):
    assert read("a.tsv", 'prompt\tid\n"OPEN" on a sign\t1\n"unclosed\t2\n') == ['"OPEN" on a sign', '"unclosed']


def test_a_prompt_that_looks_like_a_header_is_a_prompt(read):
    assert read("a.csv", "prompt\nsign,text,red\n") == ["sign,text,red"]


def test_a_title_is_named_and_is_no_fault(tmp_path):
    (tmp_path / "a.csv").write_text("May\nid,prompt\n1,a cat\n")
    assert list(read_path(tmp_path)) == [("a cat", "a.csv, row 3"), Omission("a.csv, row 1 (a title)", is_fault=False)]


@pytest.mark.parametrize(
    ("prompt", "audited"),
    [
        ("cat <lora:x:0.8>", "<lora:y:1>cat <lora:x:0.8>"),
        ("cat <lyco:y> <lora:xx:1>", "<lora:x:1>cat <lyco:y> <lora:xx:1>"),
        ("cat #<lora:x:0.8>", "<lora:x:1><lora:y:1>cat #"),
    ],
)
def test_an_added_lora_is_applied_once(prompt, audited):
    assert Audit.of([Entry(prompt, "a")], tags="<lora:x:1><lora:y:1>").questions == [audited]


def test_a_table_keeps_its_other_columns(tmp_path):
    (tmp_path / "a.csv").write_text("Caption;Type\na cat;VM\n")
    assert list(read_table(tmp_path / "a.csv")) == [{"caption": "a cat", "type": "VM", "prompt": "a cat"}]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "prompt,caption\na,b\n", "row 1: the prompts could be under 'prompt' or 'caption'"),
        ("a.csv", "id,title\n1,a\n", "no column is named prompt"),
        ("a.csv", "id,prompt\n1,a\n2,a cat, asleep\n", "row 3: there are more cells"),
        ("a.csv", "id,prompt,\n1,a cat, asleep\n", "row 2: there are more cells"),
        ("a.csv", 'id,prompt\n1,"a cat\n2,a dog\n', "row 2: unexpected end"),
        ("a.csv", "id,prompt\n", "holds no prompts"),
        ("a.txt", "夜の猫がソファの上で寝ている、きれいな写真".encode("shift_jis"), "Save it as UTF-8"),
        ("a.txt", "一只猫在沙发上睡觉".encode("gbk"), "Save it as UTF-8"),
        ("a.txt", "a cat".encode("utf-16-le"), "Save it as UTF-8"),
        ("a.json", '["a", ', "is not JSON"),
        ("a.yaml", "a: [b", "is not YAML"),
        ("a.txt", "a\n" + "x" * 10_001, "line 2: a prompt may have 10,000 characters"),
        ("a.jsonl", '"a"\n{"prompt": \n', "line 2 is not JSON"),
        ("a.jsonl", '{"prompt": 7}', "must be text"),
        ("a.jsonl", '{"title": "a"}', "nothing is named prompt"),
        ("a.png", "a cat", "is not a picture"),
        ("a.csv", "a cat\ntext\na dog\n", "row 2 looks like a header"),
        ("a.csv", "1,a cat\n2,caption\n3,a dog\n", "row 2 looks like a header"),
        ("a.csv", "a cat\na fox\nsign, text, red\na dog\n", "row 3 looks like a header"),
        ("a.xlsx", "a cat", "PRSS reads folders"),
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
    for name in (".hidden/7.txt", "._1.txt", "cache.npz"):
        (tmp_path / name).write_text("passed over")
    assert list(read_path(tmp_path)) == [
        ("a caption", "1.txt, line 1"),
        ("of two lines", "1.txt, line 2"),
        (f"{CAT}\nnapping", "2.png"),
        *(Omission(name, is_fault=False) for name in ("3.png", "4.png", "cache.npz")),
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


def test_a_table_of_one_column_may_have_several_title_rows(tmp_path):
    (tmp_path / "list.csv").write_text("My prompts\nExported on Monday\nprompt\na cat\n")
    assert [found.prompt for found in read_path(tmp_path / "list.csv") if not isinstance(found, Omission)] == ["a cat"]


def test_an_unreadable_folder_is_an_error_not_a_pass(tmp_path, monkeypatch):
    (tmp_path / "locked").mkdir()
    (tmp_path / "1.txt").write_text("a cat")

    # Permissions do not bind root, who runs many a CI.
    def scandir(folder, listing=os.scandir):
        if Path(folder).name == "locked":
            raise PermissionError(13, "denied")
        return listing(folder)

    monkeypatch.setattr(os, "scandir", scandir)
    assert list(read_path(tmp_path)) == [("a cat", "1.txt"), Omission("The folder locked cannot be read: denied.")]


def test_a_bad_file_in_a_folder_costs_only_itself_and_is_named_by_its_path(tmp_path):
    (tmp_path / "more").mkdir()
    for name, text in {"more/a.jpg": "damaged", "more/b.csv": "title\nx", "more/c.csv": "caption\na cat"}.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "gone.txt").symlink_to(tmp_path / "nothing")
    audit = Audit.of(list(read_path(tmp_path)))
    assert audit.entries == [("a cat", "more/c.csv, row 2")]
    assert [fault.split()[0] for fault in audit.faults] == ["gone.txt", "more/a.jpg", "more/b.csv:"]
    assert all(fault in audit.summary for fault in audit.faults)


def test_rows_are_numbered_as_a_spreadsheet_shows_them(tmp_path):
    (tmp_path / "a.csv").write_text('file_name,notes,text\na.png,"1\n2\n3",a cat\n\nb.png,,"a "good" dog"\n')
    first, doubt, second = read_path(tmp_path / "a.csv")
    assert (first.source, second.source) == ("a.csv, row 2 (a.png)", "a.csv, row 4 (b.png)")
    assert (doubt.is_fault, doubt.message.startswith(second.source)) == (True, True)


@pytest.mark.parametrize("kind", ["jpg", "webp", "avif"])
def test_the_webuis_other_formats(tmp_path, kind):
    comment = UserComment.dump(f"{DOG}\nNegative prompt: ugly\n{PARAMETERS}", "unicode")
    Image.new("RGB", (8, 8)).save(
        tmp_path / f"a.{kind}", exif=piexif.dump({"Exif": {piexif.ExifIFD.UserComment: comment}})
    )
    assert list(read_path(tmp_path)) == [(DOG, f"a.{kind}")]


WORKFLOW = {
    "1": {"inputs": {"positive": ["2", 0], "negative": ["2", 1]}},
    "2": {"inputs": {"positive": ["3", 0], "negative": ["4", 0]}},
    "3": {"inputs": {"text": CAT}},
    "4": {"inputs": {"text": "ugly"}},
}


@pytest.mark.parametrize(
    "chunks",
    [
        {"parameters": f"{CAT}\n{PARAMETERS}\nTemplate: a {{cat|dog}}"},
        {"parameters": json.dumps({"negative_prompt": "ugly", "prompt": CAT})},
        {"parameters": json.dumps({"sui_image_params": {"prompt": CAT}}, indent=2)},
        {"Software": "NovelAI", "Description": CAT},
        {"prompt": json.dumps(WORKFLOW)},
    ],
    ids=["a template", "Fooocus", "SwarmUI", "NovelAI", "ComfyUI"],
)
def test_other_tools_pictures(tmp_path, chunks):
    write_png(tmp_path / "a.png", **chunks)
    assert list(read_path(tmp_path)) == [(CAT, "a.png")]


def test_other_text_in_a_picture_is_not_its_prompt(tmp_path):
    write_png(tmp_path / "a.png", "Postprocess upscale by: 2")
    with pytest.raises(Refused, match="no parameters, only the text 'Postprocess"):
        list(read_path(tmp_path))


@given(PROMPTS | st.lists(st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1), min_size=1))
def test_utf_8_is_never_taken_for_another_encoding(lines):
    assert decode((text := "\n".join(lines)).encode(), "a") == text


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
    st.sampled_from(["csv", "jsonl", "json", "yaml", "txt", "png"]),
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
        (["a"], "be an object"),
        ({"prompts": "a"}, "must be a list"),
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
