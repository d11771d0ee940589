import io

import numpy as np
import pytest
from PIL import Image

from lib_prss import picture_files
from lib_prss.errors import Refused
from lib_prss.picture_files import open_picture, picture_entries


def pictures_in(folder):
    return sorted(folder / name for name, _ in picture_entries(folder))


def saved(picture, kind, **options):
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def test_pictures_are_found_at_any_depth(tmp_path):
    for name in ["b.PNG", "a/z.jpeg", "a/notes.txt", ".hidden.png", ".trash/c.png", "album.png/d.webp"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a/loop").symlink_to(tmp_path)
    (tmp_path / "shortcut").symlink_to(tmp_path / "a")
    assert pictures_in(tmp_path) == [tmp_path / name for name in ["a/z.jpeg", "album.png/d.webp", "b.PNG"]]


@pytest.mark.parametrize(("name", "kind"), [("a.jpe", "JPEG"), ("a.tga", "TGA"), ("a.ppm", "PPM")])
def test_rarer_formats_are_read(tmp_path, name, kind):
    Image.new("RGB", (8, 4)).save(tmp_path / name, kind)
    assert [open_picture(file, "it").size for file in pictures_in(tmp_path)] == [(8, 4)]


@pytest.mark.parametrize(("name", "kind"), [("a.psd", None), ("a.heif", None), ("a.DNG", "TIFF"), ("a.eps", "EPS")])
def test_a_picture_without_a_reader_is_found_and_refused(tmp_path, name, kind):
    (tmp_path / name).write_bytes(saved(Image.new("RGB", (8, 8)), kind) if kind else b"8BPS")
    (file,) = pictures_in(tmp_path)
    with pytest.raises(Refused, match="of a kind that cannot be read"):
        open_picture(file, "it")


def test_a_missing_folder_is_refused_without_its_path(tmp_path):
    with pytest.raises(Refused, match=r"^the folder of pictures does not exist$"):
        pictures_in(tmp_path / "gone")


@pytest.mark.parametrize(
    ("content", "colour"),
    [
        (saved(Image.new("RGBA", (8, 8), (0, 0, 0, 0)), "PNG"), (255, 255, 255)),
        (saved(Image.new("P", (8, 8), 0), "PNG", transparency=0), (255, 255, 255)),
        (saved(Image.fromarray(np.full((8, 8), 2**15, np.uint16)), "PNG"), (128, 128, 128)),
        (saved(Image.new("F", (8, 8), 0.5), "TIFF"), (127, 127, 127)),
        (saved(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "TIFF"), (255, 0, 0)),
        (
            saved(Image.new("RGB", (8, 8), "red"), "GIF", save_all=True, append_images=[Image.new("RGB", (8, 8))]),
            (255, 0, 0),
        ),
    ],
    ids=["alpha", "palette", "16-bit", "float", "cmyk", "animated"],
)
def test_colours_are_a_viewers(content, colour):
    assert open_picture(content, "it").getpixel((0, 0)) == colour


def test_a_photograph_is_turned_upright_and_shrunk():
    exif = Image.Exif()
    exif[0x0112] = 6
    content = saved(Image.new("RGB", (800, 400)), "JPEG", exif=exif)
    assert open_picture(content, "it").size == (400, 800)
    assert open_picture(content, "it", longest=100).size == (50, 100)


def test_faults_are_told_by_name(tmp_path):
    whole = saved(Image.effect_noise((64, 64), 50), "JPEG")
    for source, message in [
        (b"", "is not a picture"),
        (saved(Image.new("RGB", (8, 8)), "EPS"), "is not a picture"),
        (whole[: len(whole) // 2], "cut short"),
        (tmp_path / "gone.png", "No such file"),
    ]:
        with pytest.raises(Refused, match=f"^the cat .*{message}") as refusal:
            open_picture(source, "the cat")
        assert "gone" not in str(refusal.value)


@pytest.mark.parametrize("side", [9_000, 14_000])
def test_a_huge_picture_is_refused_from_its_header(side):
    header = saved(Image.new("1", (side, side)), "PNG")[:100]
    with pytest.raises(Refused, match=f"too large: the limit is {picture_files.MOST_MEGAPIXELS} megapixels"):
        open_picture(header, "it")
