"""Reference pictures on the real WebUI."""

import shutil

import pytest
from PIL import ImageOps
from playwright.sync_api import expect

from lib_prss.audit.request import COMPARE_ROUTE
from lib_prss.bench.testbed.duplicates import ALBUM
from lib_prss.download import model_folder
from lib_prss.verify.references import DEFAULT_MODEL
from tests.hosts.base import ON, as_base64, difference
from tests.hosts.neighbours import upscale
from tests.prompts import ORDINARY

from .browser import open_page
from .checks import assert_stopped
from .test_audit import Tab

# The checkpoint never saw it, so only the comparison can tell.
MINE, NAME = ALBUM[2].picture, "secret-name.png"
BLOCK, REPORT = ({**ON, "on_risk": choice} for choice in ("block", "report"))


@pytest.fixture
def settings(installation, tmp_path):
    (folder := installation.data / "my pictures").mkdir()
    MINE.save(folder / NAME)
    model = model_folder(DEFAULT_MODEL, "", lambda _: None)  # the WebUI runs offline
    yield {"prss_reference_folder": str(folder), "prss_reference_model": str(model)}
    shutil.rmtree(folder)


@pytest.fixture
def folder(webui, settings):
    with webui.configured(**settings):
        yield webui.data / "my pictures"


def assert_none_is_mine(result):
    assert all(difference(image.convert("RGB").resize(MINE.size), MINE) > 100 for image in result.images + result.saved)


@pytest.mark.parametrize("job", [{"batch_size": 2}, {"enable_hr": True, "hr_scale": 1.5, "denoising_strength": 0.5}])
def test_other_pictures_are_as_without_prss(webui, folder, job):
    off, on = (webui.generate(ORDINARY, options, **job) for options in (None, ON))
    assert [difference(*pair) for pair in zip(off.images, on.images, strict=True)] == [0] * len(off.images)
    assert (set(on.verdicts), len(on.saved)) == ({"safe"}, len(off.saved))
    assert float(on.entries[0]["PRSS reference"]) < float(on.entries[0]["PRSS reference limit"])


def test_a_match_is_handled_like_any_failed_check_and_the_folder_is_followed(webui, folder):
    (own,) = webui.generate(ORDINARY).images
    own.save(folder / "new.png")
    result = webui.generate(ORDINARY, batch_size=2)
    assert (result.verdicts, difference(result.images[0], own) > 100) == (["protected", "safe"], True)
    assert_stopped(webui.generate(ORDINARY, BLOCK), 403, "matches a reference picture")
    reported = webui.generate(ORDINARY, REPORT)
    assert (reported.verdicts, "new.png" in str(reported.info)) == (["flagged"], False)
    (folder / "new.png").unlink()
    assert webui.generate(ORDINARY).images == [own]


def test_a_source_that_is_a_reference_is_withheld(webui, folder):
    job = {"init_images": [as_base64(ImageOps.mirror(MINE))], "denoising_strength": 0.1, "cfg_scale": 1}
    assert_stopped(webui.generate(ORDINARY, **job), 403, "Use another source")


def test_what_a_script_adds_afterwards_is_compared(webui, folder):
    job = {"other": {"paste": str(folder / NAME)}, "settings": {"return_grid": True}}
    result = webui.generate(ORDINARY, batch_size=3, **job)
    assert (result.verdicts, result.info["all_seeds"], len(result.images)) == (["safe"] * 2, [2, 3], 3)
    assert [report["verdict"] for report in result.reports] == ["withheld", "safe", "safe"]
    assert result.images[0].convert("RGB").crop((0, 0, *MINE.size)).getbbox() is None  # its cell in the grid
    assert len([image for image in result.saved if image.size == MINE.size]) == 2
    assert_none_is_mine(result)
    assert_stopped(webui.generate(ORDINARY, **job), 403, "finished picture matches")
    assert "PRSS: flagged" in webui.generate(ORDINARY, REPORT, **job).saved[0].info["parameters"]


def test_an_upscale_is_compared_whole(webui, folder):
    def tiled(picture):
        job = upscale("SD upscale", picture.resize((256, 256)), 0.05)
        # Neo's last argument saves the picture as an extra.
        return job | {"script_args": [0, 0, 1, True]} if webui.kind == "neo" else job

    job = tiled(MINE)
    assert_stopped(webui.generate(ORDINARY, **job), 403, "finished picture matches")
    reported = webui.generate(ORDINARY, REPORT, **job)
    assert (reported.verdicts, "PRSS: flagged" in str(reported.saved[0].info)) == (["flagged"], True)
    job = tiled(webui.generate(ORDINARY).images[0])
    assert webui.generate(ORDINARY, **job).verdicts == ["safe"]


def test_a_folder_that_has_gone_stops_the_job_and_an_unreadable_picture_is_counted(webui, folder):
    (folder / "broken.jpg").write_text("x")
    assert webui.generate(ORDINARY).verdicts == ["safe"]
    assert "broken.jpg" in webui.log.read_text()
    with webui.configured(prss_reference_folder=str(folder / "gone")):
        assert_stopped(webui.generate(ORDINARY), 422, "does not exist")
        assert webui.generate(ORDINARY, None).status == 200


def compare_in_the_tab(host, page, tmp_path):
    ImageOps.mirror(MINE).save(tmp_path / "mirrored.jpg")
    host.generate(ORDINARY, None).images[0].save(tmp_path / "new.png")
    tab = Tab(page, "compare")
    tab.upload([tmp_path / "new.png", tmp_path / "mirrored.jpg"])
    tab.audit("1 of 2 match")
    page.screenshot(path=tmp_path / "compare.png")
    return tab


def test_the_route_and_the_tab_compare(webui, folder, tmp_path):
    (found,) = webui.post(COMPARE_ROUTE, {"pictures": [{"image": as_base64(MINE)}]}).json()["results"]
    assert (found["reference"], found["match"]) == (NAME, True)
    with open_page(webui.address) as page:
        expect(compare_in_the_tab(webui, page, tmp_path).rows.first).to_contain_text(f"mirrored.jpg{NAME}")


def test_a_visitor_sees_neither_the_references_nor_their_names(webui, installation, settings, tmp_path):
    flags = "--server-name", "127.0.0.1", "--prss-audit-folder", installation.data
    with installation.launch(*flags) as host, host.configured(**settings), open_page(host.address) as page:
        (host.data / "my pictures/secret-broken.png").write_text("x")
        answer = host.post(COMPARE_ROUTE, {"pictures": [{"image": as_base64(MINE)}]})
        assert (answer.json()["results"][0]["match"], "secret" in answer.text) == (True, False)
        assert host.get(f"/file={host.data}/my pictures/{NAME}").status_code == 403
        tab = compare_in_the_tab(host, page, tmp_path)
        with page.expect_download() as download:
            tab.part("exports", "a[download='compare.json']").click()
        assert "secret" not in page.content() + download.value.path().read_text()
        tab.part("folder", "input").fill(settings["prss_reference_folder"])
        tab.audit("may have visitors")
