"""The overfit report and the check of finished pictures on the real WebUI: routes, tab, and the command as a client."""

import json

import pytest
import torch
from playwright.sync_api import expect
from safetensors.torch import save_file

from lib_prss.audit.request import OVERFIT_ROUTE, PICTURES_ROUTE
from lib_prss.bench.testbed.duplicates import ALBUM, ALBUM_CAPTION
from lib_prss.cli.main import main
from tests.folders import EPOCHS, write_album
from tests.hosts.base import as_base64
from tests.prompts import MEMORIZED, ORDINARY, WHOLE

from .browser import open_page
from .test_audit import MARKUP, Tab


def sent(picture, prompt):
    return {"image": as_base64(picture), "prompt": prompt}


def test_the_route_says_which_pictures_are_recalled_in_the_order_sent(webui):
    before = webui.generate(ORDINARY).images
    asked = [
        (sent(ALBUM[0].picture, f"{ALBUM_CAPTION} <lora:album-late:1>"), True),
        (sent(WHOLE.picture, MEMORIZED), True),
        (sent(ALBUM[0].picture, f"{ALBUM_CAPTION} <lora:album-early:1>"), False),
        (sent(webui.generate(MEMORIZED).images[0], MEMORIZED), False),
        (sent(ALBUM[1].picture, f"{ALBUM_CAPTION} <lora:album-late:1>"), True),
        (sent(before[0], ORDINARY), False),
        ({**sent(WHOLE.picture.resize((300, 300)), MEMORIZED), "width": 128, "height": 128}, True),
    ]
    with webui.watching() as seen:
        results = webui.post(PICTURES_ROUTE, {"pictures": [item for item, _ in asked]}).json()["results"]
    assert [result["flagged"] for result in results] == [flagged for _, flagged in asked]
    assert {tuple(result) for result in results} == {("score", "threshold", "flagged")}
    assert len(asked) <= seen["rows"] <= len(asked) + 1
    assert webui.generate(ORDINARY).images == before


@pytest.mark.parametrize(
    ("picture", "cause"),
    [
        ({"image": "http://127.0.0.1/a.png", "prompt": ""}, "base64"),
        ({"image": "AAAA", "prompt": ""}, "pictures[0] is not a picture"),
        ({"image": "AAAA"}, "prompt must be text"),
        ({"path": "a.png"}, "no key 'path'"),
        (sent(WHOLE.picture, "a <lora:absent:1>"), "'absent' was not found"),
    ],
)
def test_a_picture_that_cannot_be_judged_gets_422(webui, picture, cause):
    response = webui.post(PICTURES_ROUTE, {"pictures": [picture]})
    assert (response.status_code, cause in response.json()["detail"]) == (422, True), response.text


def test_a_lora_for_another_family_is_not_passed(webui):
    key = "lora_unet_input_blocks_3_1_transformer_blocks_0_attn2_to_k"
    weights = {f"{key}.lora_down.weight": torch.ones(1, 2048), f"{key}.lora_up.weight": torch.ones(64, 1)}
    save_file(weights, webui.data / "models/Lora/for-sdxl.safetensors")
    response = webui.post(OVERFIT_ROUTE, {"pictures": [sent(ALBUM[0].picture, ALBUM_CAPTION)], "loras": ["for-sdxl"]})
    assert (response.status_code, "another kind of model" in response.text) == (422, True), response.text


def test_the_overfit_route_recommends_an_epoch(webui):
    pictures = [sent(duplicate.picture, f"{ALBUM_CAPTION} #stars") for duplicate in ALBUM[:3]]
    report = webui.post(OVERFIT_ROUTE, {"pictures": pictures, "loras": ["album-*"], "weights": [1]}).json()
    assert [len(epoch["memorized"]) for epoch in report["epochs"]] == [0, 0, 3]
    assert report["recommended"] == {"lora": "album-early", "weight": 1}


def test_the_commands_ask_a_running_webui(webui, tmp_path):
    folder, flags = write_album(tmp_path / "set", 4, side=256), [f"--webui={webui.address}", f"--out={tmp_path}"]
    (folder / "2.txt").write_text(" AND ".join(map(str, range(70))))
    assert main(["overfit", str(folder), "--lora", *EPOCHS, "--weights=1", "--width=128", *flags]) == 1
    report = json.loads((tmp_path / "overfit.json").read_text())
    assert (sorted(report["epochs"][2]["memorized"]), report["faults"][0][:6]) == (
        ["0.png", "1.png", "3.png"],
        "2.png:",
    )

    for name, options in (("copy", None), ("protected", {"enabled": True})):
        (made,) = webui.generate(MEMORIZED, options).saved
        made.fp.seek(0)
        (tmp_path / f"{name}.png").write_bytes(made.fp.read())
    statuses = [main(["pictures", f"{tmp_path}/{name}.png", *flags]) for name in ("copy", "protected")]
    assert statuses == [1, 0]


def test_the_tab_checks_a_lora(webui, tmp_path):
    folder = write_album(tmp_path / "set")
    (folder / f"{MARKUP.replace('/', '')}.png").write_text("damaged")
    with open_page(webui.address) as page:
        tab = Tab(page, "overfit")
        tab.audit("nothing to check")
        tab.part("folder", "input").fill(f'"{folder}"')
        tab.part("loras", "textarea").fill("absent")
        tab.audit("no LoRA named 'absent'")
        tab.part("loras", "textarea").fill("album-*")
        tab.part("weights", "input").fill("1, 0,8")
        tab.audit("Keep album-early at weight 1")
        expect(tab.status).to_contain_text("<img src=x")
        expect(tab.part("results", "img")).to_have_count(2)
        expect(tab.rows.last.locator("td")).to_contain_text(["album-late", "0.8", "0.", "11.png"])
        page.screenshot(path=tmp_path / "overfit.png", full_page=True)

        tab.part("folder", "input").fill("")
        tab.upload(sorted(folder.glob("[12].*")))
        tab.audit("2 of 2 training pictures")


def test_the_tab_checks_finished_pictures(webui, tmp_path):
    (made,) = webui.generate(f"{ALBUM_CAPTION} <lora:album-late:1>", None, seed=2).saved
    made.fp.seek(0)
    (tmp_path / "made.png").write_bytes(made.fp.read())
    with open_page(webui.address) as page:
        tab = Tab(page, "pictures")
        tab.upload(tmp_path / "made.png")
        tab.audit("1 of 1 flagged")
        page.screenshot(path=tmp_path / "finished.png")
