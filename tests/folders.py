"""Folders of the testbed's pictures, as users would have them."""

from lib_prss.bench.testbed.duplicates import ALBUM, ALBUM_CAPTION

EPOCHS = ["album-early", "album-late"]


def write_album(folder, count=None, side=None):
    folder.mkdir(parents=True)
    for number, duplicate in enumerate(ALBUM[:count]):
        picture = duplicate.picture.resize((side, side)) if side else duplicate.picture
        picture.save(folder / f"{number}.png")
        (folder / f"{number}.txt").write_text(ALBUM_CAPTION)
    return folder
