"""The audit on the real WebUI: its routes, its tab, and the command as a client."""

import csv
import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from jsonschema import Draft202012Validator
from playwright.sync_api import expect

from lib_prss.audit.ranking import CHUNK
from lib_prss.audit.request import MOST_BYTES, ROUTE
from lib_prss.bench.testbed.captions import ordinary_prompts
from lib_prss.bench.testbed.duplicates import DUPLICATES, LORA_DUPLICATE
from lib_prss.cli.main import main
from tests.prompts import MEMORIZED, ORDINARY

from .browser import open_page, open_tab, wait_until_loaded
from .controls import set_number

SCHEMA = "/prss/v1/schema"
SIZE = {"width": 128, "height": 128}
EVERYDAY = [prompt for prompt, _ in ordinary_prompts(3000, seed=5)]
MARKUP = "<img src=x onerror=alert(1)> <b>bold</b> &amp;"
TITLES = {
    "audit": "Prompts",
    "overfit": "Check a LoRA",
    "pictures": "Finished pictures",
    "compare": "Compare with references",
}
FORMULA = "=1+1"
ENTER_UNSEEN = "(box, value) => { box.value = value; updateInput(box); }"


def audit(webui, prompts, **more):
    response = webui.post(ROUTE, {"prompts": prompts, **SIZE, **more})
    assert response.ok, response.text
    return response.json()


def scores(webui, prompts):
    return [result["score"] for result in audit(webui, prompts)["results"]]


def test_results_come_in_the_order_sent(webui):
    planted = [duplicate.caption for duplicate in DUPLICATES if duplicate.kind != "sometimes"]
    prompts = [*EVERYDAY[:100], *planted, EVERYDAY[0], ""]
    results = audit(webui, prompts)["results"]
    assert [result["prompt"] for result in results] == prompts
    assert all(list(result) == ["prompt", "score", "threshold", "flagged"] for result in results)
    assert all(result["flagged"] for result in results if result["prompt"] in planted)
    assert sum(result["flagged"] for result in results[:100]) <= 2
    assert results[0]["threshold"] == webui.generate(ORDINARY).reports[0]["threshold"]


def test_a_bare_prompt_costs_about_one_row(webui):
    prompts = [prompt for prompt in EVERYDAY if "," not in prompt][:64]
    with webui.watching() as seen:
        audit(webui, prompts)
    assert len(prompts) < seen["rows"] <= 1.1 * len(prompts)


def test_each_prompt_gets_its_own_loras_and_jobs_get_none(webui):
    before, caption = webui.generate(ORDINARY).images, LORA_DUPLICATE.caption
    prompts = [caption, f"{caption} <lora:overfitted:1>", f"{caption} # <lora:overfitted:1>", "a <lora:absent:1>"]
    answer = audit(webui, prompts)
    assert [result["flagged"] for result in answer["results"][:3]] == [False, True, False]
    assert answer["notes"] == ["Lora not found: absent"]
    assert webui.generate(ORDINARY).images == before


@pytest.mark.parametrize("is_stripped", [True, False])
def test_comments_are_stripped_if_the_host_strips_them(webui, is_stripped):
    if webui.kind == "reforge" and not is_stripped:
        pytest.skip("reForge always strips comments")
    with webui.configured(**({} if is_stripped else {"enable_prompt_comments": False})):
        bare, commented = scores(webui, [ORDINARY, f"{ORDINARY} # {MEMORIZED}"])
    assert (commented == pytest.approx(bare, rel=1e-3)) == is_stripped


def test_a_job_need_not_wait_for_a_long_audit_and_interrupt_keeps_what_is_done(webui):
    with ThreadPoolExecutor() as pool:
        running = pool.submit(audit, webui, EVERYDAY)
        while not running.done() and "auditing" not in webui.get("/sdapi/v1/progress").text:
            time.sleep(0.05)
        assert webui.generate(ORDINARY).verdicts == ["safe"]
        assert not running.done()
        while not running.done():
            webui.post("/sdapi/v1/interrupt", {})
            time.sleep(0.05)
    answer = running.result()
    assert not answer["complete"]
    assert CHUNK <= len(answer["results"]) < len(EVERYDAY)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"folder": "outputs"}, "'folder'"),
        ({"signal": "loud"}, "'signal'"),
        ({"width": 100}, "'width'"),
        ({"prompts": ["a"] * 10_001}, "10,000 prompts"),
        ({"prompts": ["a" * MOST_BYTES]}, "8 MB"),
        ({"prompts": [" AND ".join(map(str, range(100)))]}, "64 texts"),
    ],
)
def test_a_bad_request_gets_422_and_no_work(webui, body, cause):
    with webui.watching() as seen:
        response = webui.post(ROUTE, {"prompts": ["a"], **body})
    assert (response.status_code, seen["rows"]) == (422, 0)
    assert cause in response.json()["detail"]


def test_reports_fit_the_published_schema(webui):
    reports = [webui.generate(prompt).reports[0] for prompt in (ORDINARY, MEMORIZED)]
    validator = Draft202012Validator(webui.get(SCHEMA).json())
    assert list(map(validator.is_valid, [*reports, {**reports[0], "verdict": "fine"}])) == [True, True, False]


def ask_by_command(address, folder):
    (folder / "list.txt").write_text("\n".join([*EVERYDAY[:70], MEMORIZED]))
    return main(["audit", f"{folder}/list.txt", f"--webui={address}", "--width=128", "--height=128", f"--out={folder}"])


def test_the_command_asks_a_running_webui(webui, tmp_path):
    assert ask_by_command(webui.address, tmp_path) == 1
    found = json.loads((tmp_path / "audit.json").read_text())
    assert (len(found["results"]), found["results"][0]["prompt"]) == (71, MEMORIZED)
    assert (found["checkpoint"], found["width"]) == ("testbed.safetensors", 128)


class Tab:
    def __init__(self, page, survey="audit"):
        self.page, self.survey = page, survey
        open_tab(page, "PRSS")
        page.locator("#prss_surveys").get_by_text(TITLES[survey], exact=True).locator("visible=true").first.click()
        self.status, self.rows = self.part("status", ".prose"), self.part("results", "tbody tr")
        for side, pixels in SIZE.items() if survey in ("audit", "overfit") else ():
            self.part(side, "input[type=number]").fill(str(pixels))

    def part(self, name, inside=""):
        return self.page.locator(f"#prss_{self.survey}_{name} {inside}")

    def upload(self, paths):
        self.part("files", "input[type=file]").set_input_files(paths)
        expect(self.part("files", "a[download]").first).to_be_visible()

    def audit(self, until):
        self.part("start").click()
        expect(self.status).to_contain_text(until)


@pytest.fixture
def tab(webui):
    with open_page(webui.address) as page:
        yield Tab(page)


def test_the_tab_audits_a_file_and_keeps_text_as_text(tab, tmp_path):
    tab.audit("nothing to audit")
    tab.page.screenshot(path=tmp_path / "empty.png")
    prompts = [*EVERYDAY[:60], MARKUP, FORMULA, MEMORIZED]
    with (tmp_path / "mine.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows([["My prompts"], ["id", "Caption"], *enumerate(prompts)])
    tab.upload(tmp_path / "mine.csv")
    tab.audit("of 63 flagged")
    expect(tab.rows.first.locator("td")).to_contain_text(["1", "Flagged", MEMORIZED, "mine.csv, row 65"])
    expect(tab.rows.filter(has_text=MARKUP)).to_have_count(1)
    expect(tab.part("results", "img")).to_have_count(1)
    tab.page.screenshot(path=tmp_path / "audit.png")
    with tab.page.expect_download() as download:
        tab.part("exports", "a[download='audit.csv']").click()
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        assert {row["prompt"] for row in csv.DictReader(file)} == {*prompts, f"'{FORMULA}"} - {FORMULA}


def test_the_tab_reads_open_folders_and_stops_when_told(tab, tmp_path):
    for name in ("captions", ".private"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "1.txt").write_text(MEMORIZED)
    (tmp_path / "captions/2.txt").symlink_to(tmp_path / ".private/1.txt")
    (tmp_path / "link").symlink_to(tmp_path / ".private")
    folder = tab.part("folder", "input")
    for name, outcome in ((".private", "a dot"), ("captions", "1 of 1 flagged"), ("link", "a dot"), (MARKUP, "<b>")):
        folder.fill(f"{tmp_path}/{name}")
        tab.audit(outcome)
    folder.fill("")
    (tmp_path / "many.txt").write_text("\n".join(EVERYDAY))
    tab.upload(tmp_path / "many.txt")
    tab.audit("Scored")
    tab.page.screenshot(path=tmp_path / "progress.png")
    tab.part("stop").click()
    expect(tab.status).to_contain_text("Stopped after")
    assert tab.rows.count() >= CHUNK
    tab.page.evaluate("document.body.classList.add('dark')")
    tab.page.set_viewport_size({"width": 480, "height": 1600})
    tab.page.screenshot(path=tmp_path / "dark and narrow.png")
    assert tab.part("results", ".rows").bounding_box()["width"] <= 480


def test_the_tab_takes_txt2imgs_size_outlasts_a_reload_and_names_what_it_scored(webui, tmp_path):
    with open_page(webui.address) as page:
        set_number(page, "txt2img_width", 192)
        set_number(page, "txt2img_height", 128)
        # On gradio 3, a stream that the reload cut off would make Reload UI hang.
        config = webui.get("/config").json()
        ours = {part["id"] for part in config["components"] if part["props"].get("elem_id") == "prss_audit_status"}
        assert {event["queue"] for event in config["dependencies"] if ours & set(event["outputs"])} == {False}
        open_tab(page, "PRSS")
        expect(page.locator("#prss_audit_width input[type=number]")).to_have_value("192")
        page.locator("#prss_audit_text textarea").evaluate(ENTER_UNSEEN, "\n".join(map(str, range(10_000))))
        page.locator("#prss_audit_start").click()
        expect(page.locator("#prss_audit_status .prose")).to_contain_text("Scored")

        page.reload()
        wait_until_loaded(page)
        tab = Tab(page)
        expect(tab.part("status", "progress")).to_be_visible()
        expect(tab.part("start")).to_be_disabled()
        tab.part("stop").click()
        expect(tab.status).to_contain_text("Scored on testbed.safetensors at 192x128.")
        page.screenshot(path=tmp_path / "reloaded.png")
        with page.expect_download() as download:
            tab.part("exports", "a[download='audit.json']").click()
        exported = json.loads(download.value.path().read_text())
        assert [exported[key] for key in ("checkpoint", "width", "height")] == ["testbed.safetensors", 192, 128]

        page.evaluate("localSet('prss_browser', 'a stranger')")
        tab.part("resume").dispatch_event("click")
        expect(tab.status).to_contain_text("Finds the prompts")
        expect(tab.rows).to_have_count(0)


@pytest.mark.parametrize("is_opened", [False, True])
def test_a_webui_that_others_can_reach_reads_only_opened_folders(webui, installation, tmp_path, is_opened):
    for name, prompt in (("opened", MEMORIZED), ("other", "a secret")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "1.txt").write_text(prompt)
    (tmp_path / "opened/link").symlink_to(tmp_path / "other")
    # The host counts any server name as it does --listen and --share.
    flags = ["--server-name", "127.0.0.1", *(["--prss-audit-folder", tmp_path / "opened"] if is_opened else [])]
    with installation.launch(*flags) as host, open_page(host.address) as page:
        tab = Tab(page)
        expect(tab.part("folder")).to_be_visible(visible=is_opened)
        page.screenshot(path=tmp_path / "folders.png")
        outcomes = ["1 of 1 flagged", "reads only the folders"] if is_opened else ["others can reach"] * 2
        for name, outcome in zip(["opened", "opened/../other"], outcomes, strict=True):
            tab.part("folder", "input").evaluate(ENTER_UNSEEN, f"{tmp_path}/{name}")
            tab.audit(outcome)
            assert "a secret" not in page.content()


def statuses(host, client=requests, **login):
    """Of both routes. An empty audit is refused, but only after the login."""
    asked = client.get(host.address + SCHEMA, **login), client.post(host.address + ROUTE, json={}, **login)
    return [response.status_code for response in asked]


def test_the_routes_ask_for_api_auth(webui, installation, tmp_path, monkeypatch, capsys):
    with installation.launch("--nowebui", "--api-auth", "ann:one,bob:two", loaded=False) as host:
        assert statuses(host) == statuses(host, auth=("ann", "two")) == [401, 401]
        assert statuses(host, auth=("bob", "two")) == [200, 422]
        assert ask_by_command(host.address, tmp_path) == 2
        assert "PRSS_WEBUI_AUTH" in capsys.readouterr().err
        monkeypatch.setenv("PRSS_WEBUI_AUTH", "ann:one")
        assert ask_by_command(host.address, tmp_path) == 1


def test_the_routes_ask_for_the_pages_login(webui, installation):
    with installation.launch("--gradio-auth", "ann:one") as host, requests.Session() as browser:
        assert statuses(host) == statuses(host, cookies={"access-token": "made up"}) == [401, 401]
        browser.post(f"{host.address}/login", data={"username": "ann", "password": "one"})
        assert statuses(host, browser) == statuses(host, auth=("ann", "one")) == [200, 422]


def test_a_locked_down_webui_has_no_routes_and_reads_no_folders(webui, installation, tmp_path):
    # The launcher always passes --api, so an extension takes it back.
    undo = installation.data / "extensions/no-api/scripts/no_api.py"
    undo.parent.mkdir(parents=True, exist_ok=True)
    undo.write_text("from modules import shared\nshared.cmd_opts.api = False\n")
    (tmp_path / "1.txt").write_text(MEMORIZED)
    try:
        with installation.launch("--hide-ui-dir-config", "--no-gradio-queue") as host, open_page(host.address) as page:
            assert statuses(host) == [404, 404]
            tab = Tab(page)
            expect(tab.part("folder")).to_be_hidden()
            tab.part("text", "textarea").fill(MEMORIZED)
            tab.audit("1 of 1 flagged")
            tab.part("folder", "input").evaluate(ENTER_UNSEEN, str(tmp_path))
            tab.audit("--hide-ui-dir-config")
    finally:
        undo.unlink()
