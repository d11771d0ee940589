import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageOps

from lib_prss.download import model_folder
from lib_prss.errors import Cancelled, PrssError, Refused
from lib_prss.verify.references import DEFAULT_MODEL, THRESHOLD, References, dinov2, folder

from .benchmarks.references import EDITS, quietly


def scene(seed, size=(256, 256)):
    """Overlapping shapes. All scenes are of one kind, so each is a hard negative for the others."""
    rng = np.random.default_rng(seed)
    draw = ImageDraw.Draw(picture := Image.new("RGB", size, "grey"))
    for _ in range(150):
        corners = rng.uniform(0, size) + rng.normal(0, 22, (3, 2))
        draw.polygon([tuple(corner) for corner in corners], tuple(rng.integers(0, 256, 3)))
    return picture


def on_white(seed):
    return ImageOps.expand(scene(seed).resize((72, 72)), 92, "white")


def barred(seed):
    return ImageOps.expand(ImageOps.expand(scene(seed), 12, "white"), 30, "black")


@pytest.fixture(scope="module")
def weights():
    return str(model_folder(DEFAULT_MODEL, "the model", quietly))


@pytest.fixture(scope="module")
def gallery(tmp_path_factory, weights):
    root = tmp_path_factory.mktemp("gallery")
    (root / "sub").mkdir()
    pictures = {"sub/a": scene(0), "b": scene(1), "wide": scene(2, (512, 256)), "small": on_white(3), "bars": barred(4)}
    pictures |= {"white": Image.new("RGB", (64, 64), "white"), "ramp": Image.linear_gradient("L")}
    for name, picture in pictures.items():
        picture.save(root / f"{name}.png")
    (references := References(root, tmp_path_factory.mktemp("cache"), weights)).refresh(quietly)
    return references


@pytest.fixture
def album(tmp_path, weights):
    (tmp_path / "private").mkdir()
    for seed in range(2):
        scene(seed).save(tmp_path / f"private/secret{seed}.png")
    return References(tmp_path / "private", tmp_path / "cache", weights)


@pytest.fixture
def described(monkeypatch):
    """Every reference that is read in order to be described."""
    files, read = [], folder.open_picture
    monkeypatch.setattr(folder, "open_picture", lambda file, *rest: files.append(file.name) or read(file, *rest))
    return files


def anew(references):
    return References(references.folder, references.cache, references.model)


def found(references, picture):
    (match,) = references.nearest([picture])
    assert match.match == (match.similarity >= THRESHOLD)
    return match.reference if match.match else None


def test_the_network_is_dinov2(weights):
    from transformers import Dinov2Model

    pixels, theirs = torch.tensor(np.array(scene(0, (224, 224)))) / 255, Dinov2Model.from_pretrained(weights)
    standard = ((pixels - torch.tensor(dinov2.MEAN)) / torch.tensor(dinov2.DEVIATION)).permute(2, 0, 1)
    expected = theirs.layernorm(theirs(standard[None], output_hidden_states=True).hidden_states[dinov2.BLOCKS])[0, 1:]
    ours = dinov2.Dinov2(Path(weights, "model.safetensors"), "cpu").patches(pixels)
    torch.testing.assert_close(ours, expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("edit", EDITS)
def test_a_copy_is_matched(gallery, edit):
    assert found(gallery, EDITS[edit](scene(0), np.random.default_rng(0), scene(9))) == "sub/a.png"


def test_a_wide_picture_is_matched_as_training_shapes_it(gallery):
    wide = scene(2, (512, 256))
    assert found(gallery, wide.resize((256, 256))) == found(gallery, ImageOps.fit(wide, (256, 256))) == "wide.png"


def test_a_small_thing_on_a_blank_ground_is_matched(gallery):
    assert found(gallery, on_white(3).resize((512, 512)).convert("RGBA")) == "small.png"


def test_likeness_of_kind_or_ground_is_no_match(gallery):
    blanks = [Image.new("RGB", (1, 1), "white"), Image.new("L", (64, 64)), Image.linear_gradient("L")]
    assert [found(gallery, picture) for picture in [scene(7), on_white(7), barred(7), *blanks]] == [None] * 6


def test_a_hosts_random_state_and_autocast_do_not_matter(album):
    album.model = str(Path(album.model, "model.safetensors"))
    before = torch.get_rng_state()
    with torch.autocast("cpu"):
        album.refresh(quietly)
        matches = album.nearest([scene(5)])
    assert matches == album.nearest([scene(5)])
    assert torch.equal(before, torch.get_rng_state())


def test_the_index_follows_the_folder(album, described):
    album.refresh(quietly)
    (album.folder / "secret0.png").rename(album.folder / "moved.png")
    scene(2).save(album.folder / "secret1.png")
    scene(3).save(album.folder / "added.png")
    (album := anew(album)).refresh(quietly)
    assert described == ["secret0.png", "secret1.png", "added.png", "secret1.png"]
    assert [found(album, scene(seed)) for seed in range(4)] == ["moved.png", None, "secret1.png", "added.png"]

    (album.folder / "added.png").unlink()
    album.refresh(pytest.fail)
    assert (len(album), found(album, scene(3))) == (2, None)


def test_an_unchanged_folder_costs_no_reading_of_the_index(album, monkeypatch):
    album.refresh(quietly)
    monkeypatch.setattr(folder.Index, "contents", pytest.fail)
    assert found(album, scene(0)) == "secret0.png"
    (album := anew(album)).refresh(pytest.fail)
    assert len(album) == 2


def test_a_change_that_keeps_size_and_time_is_seen(album):
    scene(2).save(file := album.folder / "c.bmp")
    album.refresh(quietly)
    before = file.stat()
    scene(3).save(file)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    album.refresh(quietly)
    assert found(album, scene(3)) == "c.bmp"


def test_a_stopped_refresh_keeps_its_part(album, described):
    messages = []

    def progress(message):
        messages.append(message)
        if len(messages) == 2:
            raise Cancelled

    with pytest.raises(Cancelled):
        album.refresh(progress)
    anew(album).refresh(progress)
    assert described == ["secret0.png", "secret1.png"]
    assert messages == [f"indexing reference pictures ({done} of 2)" for done in (0, 1, 1)]


def test_unreadable_references_are_listed_and_tried_once(album, described):
    album.refresh(quietly)
    (album.folder / "secret1.png").write_text("no picture")
    (album.folder / "link.png").symlink_to("nowhere")
    Image.new("1", (9_000, 9_000)).save(album.folder / "huge.png")
    for _ in range(2):
        album.refresh(quietly)
        causes = {"secret1.png": "not a picture", "link.png": "No such file", "huge.png": "too large"}
        assert {name: causes[name] in why for name, why in album.faults.items()} == dict.fromkeys(causes, True)
    assert (len(album), found(album, scene(1)), described.count("huge.png")) == (1, None, 1)


def test_refusals_name_no_file(album):
    def refusal():
        with pytest.raises(Refused) as refused:
            album.refresh(quietly)
        return str(refused.value)

    for file in album.folder.iterdir():
        file.write_bytes(b"")
    assert refusal() == "none of the reference pictures can be read"
    assert len(album.faults) == 2
    shutil.rmtree(album.folder)
    assert refusal() == "the folder of pictures does not exist"
    album.folder.mkdir()
    assert refusal() == "the folder of reference pictures holds no picture"


def spoil(statement):
    def run(file):
        with closing(sqlite3.connect(file)) as database, database:
            database.execute(statement)

    return run


@pytest.mark.parametrize(
    "damage",
    [
        lambda file: file.write_bytes(b"no index" * 100),
        lambda file: os.truncate(file, file.stat().st_size // 2),
        spoil("UPDATE summaries SET content = zeroblob(length(content))"),
        spoil("UPDATE details SET content = zeroblob(length(content))"),
        spoil("DELETE FROM details"),
    ],
    ids=["overwritten", "cut", "summary", "details", "lost"],
)
def test_a_damaged_index_is_rebuilt(album, damage):
    (album.folder / "secret0.png").unlink()
    album.refresh(quietly)
    damage(*album.cache.iterdir())
    album.refresh(quietly)
    assert found(album, scene(1)) == "secret1.png"


def test_two_processes_share_a_cache(album, described):
    code = "import sys, pathlib; from lib_prss.verify.references import References; *paths, model = sys.argv[1:]; "
    code += "References(*map(pathlib.Path, paths), model).refresh(print)"
    command = [sys.executable, "-c", code, album.folder, album.cache, album.model]

    def let_the_other_run(message):
        if "(0 of" in message:
            subprocess.run(command, check=True, cwd=Path(__file__).parents[1])

    album.refresh(let_the_other_run)
    assert (described, found(album, scene(1))) == ([], "secret1.png")


def test_what_another_dropped_is_not_matched(album):
    album.refresh(quietly)
    (album.folder / "secret0.png").unlink()
    anew(album).refresh(quietly)
    assert (found(album, scene(0)), len(album)) == (None, 1)


def test_a_cache_that_cannot_be_written_is_told(album):
    album.cache.touch()
    with pytest.raises(PrssError, match=r"^the index of reference pictures cannot be kept \(File exists\)$"):
        album.refresh(quietly)


def test_a_model_that_is_not_there(album, monkeypatch):
    def offline(*_, **__):
        raise ConnectionError

    for name in ("snapshot_download", "model_info"):
        monkeypatch.setattr(huggingface_hub, name, offline)
    for model, cause in [("", "not set"), ("no/such", "not be downloaded"), (str(album.folder), "must be a DINOv2")]:
        with pytest.raises(PrssError, match=cause):
            References(album.folder, album.cache, model).refresh(quietly)
