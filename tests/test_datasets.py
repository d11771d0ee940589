"""Training folders and folders of finished pictures, as people keep them."""

import json

import piexif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from piexif.helper import UserComment
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from lib_prss.audit.datasets import read_dataset
from lib_prss.audit.entries import Omission, Picture
from lib_prss.audit.finished import read_finished
from lib_prss.audit.framing import sizes_for
from lib_prss.audit.overfit import in_training_order
from lib_prss.audit.tags import named_loras, tag
from lib_prss.errors import Refused

PICTURE = None


def lay_out(folder, files):
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if content is PICTURE:
            Image.new("RGB", (8, 8)).save(path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def told_apart(found):
    """The pictures' captions, the faults, and what was passed over."""
    found = list(found)
    omitted = ([f.message for f in found if isinstance(f, Omission) and f.is_fault == kind] for kind in (True, False))
    return [(f.name, f.prompt) for f in found if isinstance(f, Picture)], *omitted


LAYOUTS = {
    "kohya": (
        {"img/10_sks dog/a.png": PICTURE, "img/10_sks dog/a.txt": "\ufeffa dog\r\n", "img/10_sks dog/b.JPG": PICTURE},
        [("img/10_sks dog/a.png", "a dog"), ("img/10_sks dog/b.JPG", "sks dog")],
    ),
    "kohya's other suffix": ({"a.v2.webp": PICTURE, "a.v2.caption": "café".encode("utf-16")}, [("a.v2.webp", "café")]),
    "kohya's metadata": (
        {"set/a.png": PICTURE, "meta_cap.json": json.dumps({"C:\\set\\a": {"caption": "a dog", "tags": "x"}})},
        [("set/a.png", "a dog, x")],
    ),
    "OneTrainer": ({"a.png": PICTURE, "a.txt": "one\n\ntwo\none"}, [("a.png", "one"), ("a.png", "two")]),
    "Hugging Face": (
        {
            **dict.fromkeys(["train/a.png", "train/x/a.png"], PICTURE),
            "train/metadata.jsonl": '{"file_name": "a.png", "text": "one"}\n{"file_name": "x/a.png", "text": ["2"]}\n',
        },
        [("train/a.png", "one"), ("train/x/a.png", "2")],
    ),
    "Hugging Face, from Excel": (
        {"a.png": PICTURE, "metadata.csv": "File_Name;Caption\r\na.png;a café, by night\r\n".encode("cp1252")},
        [("a.png", "a café, by night")],
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_picture_gets_its_caption(tmp_path, layout):
    files, captions = LAYOUTS[layout]
    assert told_apart(read_dataset(lay_out(tmp_path, files))) == (captions, [], [])


def test_nothing_is_left_out_in_silence(tmp_path):
    files = {"a.png": PICTURE, "a.txt": "one", "a-masklabel.png": PICTURE, "a.npz": "", "b.png": PICTURE}
    lay_out(tmp_path, {**files, "metadata.jsonl": "{"})
    captions, faults, passed_over = told_apart(read_dataset(tmp_path))
    assert (captions, passed_over) == ([("a.png", "one")], ["a-masklabel.png", "a.npz"])
    assert [fault.split()[0] for fault in faults] == ["metadata.jsonl", "b.png"]
    assert told_apart(read_dataset(tmp_path, "two"))[0] == [("a.png", "one"), ("b.png", "two")]


def test_a_listed_picture_that_is_missing_costs_only_itself(tmp_path):
    lines = '{"file_name": "gone.png", "text": "one"}\n{"file_name": "a.png", "text": "two"}'
    captions, faults, _ = told_apart(read_dataset(lay_out(tmp_path, {"a.png": PICTURE, "metadata.jsonl": lines})))
    assert (captions, ["gone.png" in fault for fault in faults]) == ([("a.png", "two")], [True])


@pytest.mark.parametrize("read", [read_dataset, read_finished])
def test_a_folder_without_pictures_is_refused(tmp_path, read):
    with pytest.raises(Refused, match="holds no pictures"):
        list(read(lay_out(tmp_path, {"a.txt": "one"})))


JSON = st.recursive(
    st.none() | st.integers() | st.sampled_from(["a.png", "a", "", "\0"]),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["file_name", "text", "prompt", "a"]), inner),
    max_leaves=6,
)


@given(JSON, st.sampled_from(["metadata.jsonl", "meta.json"]))
def test_any_metadata_gives_a_caption_or_a_fault(tmp_path_factory, value, name):
    folder = lay_out(tmp_path_factory.mktemp("set"), {"a.png": PICTURE, name: json.dumps(value)})
    captions, faults, _ = told_apart(read_dataset(folder))
    assert captions or any("a.png has no caption" in fault for fault in faults)


def test_finished_pictures_bring_their_own_parameters(tmp_path):
    text = (
        "a, Size: 99x99, b <lora:x:1>\nNegative prompt: c\nSteps: 9, Sampler: Euler, Size: 64x96, Model: m-1, Seed: 1"
    )
    (record := PngInfo()).add_text("parameters", text)
    lay_out(tmp_path, {"b.jpg": PICTURE, "b.txt": text, "bare.png": PICTURE, "broken.png": "x", "notes.md": ""})
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png", pnginfo=record)
    found = list(read_finished(tmp_path))
    made = {(f.prompt, f.size, f.made_with) for f in found if isinstance(f, Picture)}
    captions, faults, passed_over = told_apart(found)
    assert (len(captions), made) == (2, {("a, Size: 99x99, b <lora:x:1>", (64, 96), "m-1")})
    assert ([fault.split()[0] for fault in faults], passed_over) == (["bare.png", "broken.png"], ["notes.md"])


@pytest.mark.parametrize(
    ("picture", "given", "sizes"),
    [
        ((130, 128), None, [(128, 128)]),
        ((1024, 1024), None, [(512, 512)]),
        ((1024, 1536), (512, 768), [(512, 768)]),
        ((2000, 1500), (512, 512), [(512, 512), (576, 448), (512, 384)]),
        ((400, 400), (512, 512), [(512, 512), (384, 384)]),
        ((512, 768), None, [(512, 768), (512, 512), (384, 640), (384, 576)]),
    ],
)
def test_a_picture_is_framed_as_a_trainer_would_frame_it(picture, given, sizes):
    assert sizes_for(picture, given, 512) == sizes


def test_a_models_own_size_is_tried_where_the_sliders_were_left_far_below_it():
    assert sizes_for((1024, 1024), (512, 512), 1024) == [(512, 512), (1024, 1024)]


@given(st.tuples(*[st.integers(1, 2048)] * 2), st.none() | st.tuples(*[st.integers(10, 9999)] * 2))
def test_every_framing_is_a_size_that_a_model_takes(picture, given):
    assert all(side % 8 == 0 and 64 <= side <= 2048 for size in sizes_for(picture, given, 1024) for side in size)


@pytest.mark.parametrize(
    "names",
    [
        ["me-000002", "me-000010", "me"],
        ["e1", "e2", "e10"],
        ["v2-1", "v2-2", "v2"],
        ["2024-01-02-save-90-1", "2024-01-03-save-200-2"],
    ],
)
def test_numbered_epochs_are_put_in_order(names):
    assert in_training_order(names[::-1]) == in_training_order(sorted(names)) == names


def test_other_names_keep_the_order_given():
    assert in_training_order(["start", "middle", "end"]) == ["start", "middle", "end"]
    assert in_training_order(["me", "me-01", "me-step500"]) == ["me-01", "me-step500", "me"]


@pytest.mark.parametrize("weights", ["0.8", "1:0.8", "unet=0.8", "te=0.8", "te=1:unet=0.8:dyn=4"])
def test_every_way_of_weighting_a_lora_is_read(weights):
    assert named_loras(f"<lora:x:{weights}>") == [("x", 0.8)]


GRAPH = {
    "1": {"inputs": {"positive": ["2", 0]}},
    "2": {"inputs": {"text": "a cat"}},
    "3": {"inputs": {"lora_name": "pets\\x.safetensors", "strength_model": 0.5}},
}
FOOOCUS = {"prompt": "a cat", "loras": [["x.safetensors", 0.5, "hash"]]}


SWARM = {"sui_image_params": {"prompt": "a cat", "loras": ["pets/x"], "loraweights": ["0.5"]}}
POWER = {f"lora_{on:d}": {"on": on, "lora": f"{'yx'[on]}.safetensors", "strength": 0.5} for on in (False, True)}
STEPS = "\nSteps: 9, Sampler: Euler"


def finished(folder, **chunks):
    record = PngInfo()
    for key, value in chunks.items():
        record.add_text(key, value if isinstance(value, str) else json.dumps(value, indent=2))
    Image.new("RGB", (8, 8)).save(folder / "a.png", pnginfo=record)
    captions, faults, _ = told_apart(read_finished(folder))
    return [prompt for _, prompt in captions], faults


@pytest.mark.parametrize(
    "chunks",
    [
        {"prompt": GRAPH},
        {"prompt": {**GRAPH, "3": {"inputs": POWER}}},
        {"prompt": GRAPH, "parameters": f'a cat{STEPS}, Lora hashes: "x: 12"'},
        {"parameters": FOOOCUS},
        {"parameters": f'a cat{STEPS}, Lora hashes: "x: 12", Lora weights: "x: 0.5"'},
        {"parameters": SWARM},
    ],
)
def test_other_tools_pictures_keep_their_loras(tmp_path, chunks):
    assert finished(tmp_path, **chunks) == (["<lora:x:0.5>a cat"], [])


@pytest.mark.parametrize(
    ("chunks", "cause"),
    [
        ({"parameters": f'a <lora:x:1>{STEPS}, Lora hashes: "x: 12, y: 34"'}, "network 'y'"),
        ({"parameters": f"a{STEPS}, AddNet Model 1: y(12)"}, "network 'y(12)'"),
        ({"prompt": {**GRAPH, "3": {"inputs": {"lora_01": "y.safetensors"}}}}, "under 'lora_01'"),
    ],
)
def test_a_picture_is_not_judged_without_its_lora(tmp_path, chunks, cause):
    prompts, (fault,) = finished(tmp_path, **chunks)
    assert (prompts, cause in fault) == ([], True)


def test_a_lora_of_the_hires_pass_is_judged_under_that_prompt(tmp_path):
    text = f'a <lora:x,1:1>{STEPS}, Hires prompt: "b <lora:y:1>", Lora hashes: "x1: 12, y: 34"'
    assert finished(tmp_path, parameters=text) == (["a <lora:x,1:1>", "b <lora:y:1>"], [])


@pytest.mark.parametrize("text", ["Postprocess upscale by: 2, Postprocess upscaler: Lanczos", "Screenshot", "  ", "{}"])
def test_other_text_in_a_picture_gives_way_to_the_file_beside_it(tmp_path, text):
    exif = piexif.dump({"Exif": {piexif.ExifIFD.UserComment: UserComment.dump(text)}})
    Image.new("RGB", (8, 8)).save(tmp_path / "a.jpg", exif=exif)
    for beside in ("", "Postprocess upscale by: 2"):
        prompts, faults = finished(lay_out(tmp_path, {"a.txt": beside}), parameters=text)
        assert (prompts, ["holds no parameters" in fault for fault in faults]) == ([], [True, True])
    assert finished(lay_out(tmp_path, {"a.txt": f"a cat{STEPS}"}), parameters=text) == (["a cat"] * 2, [])


def test_parameters_are_read_within_the_limits_of_any_picture(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "b.png", "EPS")
    Image.new("1", (9_000, 9_000)).save(tmp_path / "c.png")
    _, (other, huge), _ = told_apart(read_finished(tmp_path))
    assert ("is not a picture" in other, "megapixels" in huge) == (True, True)


@given(st.text(min_size=1), st.integers(1, 500))
def test_a_tag_reads_back_or_is_refused(name, hundredths):
    if set(name) & set("<>:#\n"):
        with pytest.raises(Refused):
            tag(name, 1)
    else:
        assert named_loras(tag(name, hundredths / 100)) == [(name, hundredths / 100)]
