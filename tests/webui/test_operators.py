"""Installing, launch flags, and keeping the key secret."""

import json
import runpy
import shutil
import subprocess
import sys

import pytest
import requests
from PIL import Image

from lib_prss.bench.testbed.similarity import is_copy
from lib_prss.mitigate.rewrite.keys import save_key
from tests.chat_server import ChatServer
from tests.hosts import checkpoints
from tests.hosts.base import ON
from tests.hosts.real import REPOSITORY
from tests.prompts import MEMORIZED, ORDINARY, REWORDED, STUBBORN

from .checks import assert_protected, assert_stopped, assert_untouched
from .test_jobs import JOBS, assert_family_works

KEY = "sk-test-0123456789abcdef"
CHAT = {**ON, "rewriter": "chat"}
PREVIEW = {"prompt": MEMORIZED, "negative_prompt": "", "steps": 10, "sampler_name": "Euler", "cfg_scale": 7, "seed": 1}
TRAINING = {
    **{f"preview_{key}": value for key, value in PREVIEW.items()},
    **dict.fromkeys(["training_width", "training_height", "preview_width", "preview_height"], 128),
    **dict.fromkeys(["batch_size", "gradient_step", "create_image_every", "preview_from_txt2img"], 1),
    **dict.fromkeys(["varsize", "shuffle_tags", "tag_drop_out", "use_weight", "save_embedding_every"], 0),
    "id_task": "",
    "steps": 2,
    "learn_rate": "0.001",
    "clip_grad_mode": "disabled",
    "clip_grad_value": "0.1",
    "latent_sampling_method": "once",
    "template_filename": "subject.txt",
    "save_image_with_stored_embedding": False,
}


def test_install_from_url_only_adds_packages(webui, installation):
    assert webui.packages_before <= installation.pip("freeze")
    assert any(line.startswith("openai==") for line in installation.pip("freeze"))
    assert installation.pip("check") <= webui.complaints_before


def test_a_webui_that_lacked_openai_can_chat_without_a_restart(webui):
    if any(line.startswith("openai==") for line in webui.packages_before):
        pytest.skip("this WebUI had openai already")
    with (
        ChatServer(REWORDED) as server,
        webui.configured(prss_chat_address=server.address, prss_chat_model="install-test"),
    ):
        (report,) = webui.generate(MEMORIZED, CHAT).reports
    assert (report["note"], report["alternatives"][0]["prompt"]) == (None, REWORDED)
    assert "OpenAI/Python" in server.requests[0].headers["user-agent"]


def test_a_failed_install_is_not_fatal(tmp_path):
    (tmp_path / "launch.py").write_text(
        "def is_installed(name): return False\ndef run_pip(*args): raise RuntimeError('no network')"
    )
    done = subprocess.run(
        [sys.executable, REPOSITORY / "install.py"], env={"PYTHONPATH": tmp_path}, capture_output=True, text=True
    )
    assert done.returncode == 0
    assert "works without it" in done.stdout


def test_the_key_is_sent_to_its_server_and_shown_nowhere(webui):
    with (
        ChatServer(f"Incorrect API key provided: {KEY}", status=401) as server,
        webui.configured(prss_chat_address=server.address, prss_chat_model="secret-test"),
    ):
        save_key(webui.data / ".prss", server.address, KEY)
        result = webui.generate(MEMORIZED, CHAT)
        webui.post("/sdapi/v1/options", {"samples_format": "png"})  # writes config.json
        with webui.watching(fault="crash", at=3):
            failure = webui.generate(STUBBORN.caption, CHAT)
        (key_file,) = (path for path in (webui.data / ".prss").glob(".*") if KEY in path.read_text())
        routes = [
            "/",
            "/config",
            "/sdapi/v1/options",
            "/sdapi/v1/cmd-flags",
            "/sdapi/v1/script-info",
            "/internal/sysinfo",
        ]
        shown = [webui.get(route).text for route in [*routes, f"/file={key_file}"]]
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert webui.get(f"/file={key_file}").status_code == 403
    files = [webui.config, webui.log, *webui.data.glob("*.json"), *webui.data.glob("*.txt")]
    for text in [*shown, *(path.read_text(errors="replace") for path in files), str(result.info), failure.error]:
        assert KEY not in text


def test_a_request_cannot_redirect_the_key(webui):
    with (
        ChatServer(REWORDED) as ours,
        ChatServer() as theirs,
        webui.configured(prss_chat_address=ours.address, prss_chat_model="redirect-test"),
    ):
        save_key(webui.data / ".prss", ours.address, KEY)
        webui.post("/sdapi/v1/options", {"prss_chat_address": theirs.address})
        webui.generate(MEMORIZED, CHAT, settings={"prss_chat_address": theirs.address})
        assert (len(ours.requests), theirs.requests) == (1, [])
        with webui.configured(prss_chat_address=theirs.address):
            webui.generate(MEMORIZED, CHAT)
        assert "authorization" not in theirs.requests[0].headers


def test_pasted_parameters_cannot_choose_the_rewriter(webui):
    with ChatServer() as server, webui.configured(prss_chat_address=server.address, prss_chat_model="paste-test"):
        infotext = webui.generate(MEMORIZED, None).infotexts[0] + ", PRSS: on, PRSS rewriter: chat"
        assert webui.generate(prss=None, infotext=infotext).verdicts == ["protected"]
    assert server.requests == []


@pytest.fixture(scope="module")
def hosted(webui, installation):
    """A WebUI run for others: PRSS forced, a login, little VRAM, and a key that happens to be in the environment."""
    flags = ["--prss-force", '{"candidates": 20}', "--api-auth", "guest:pass", *installation.flags["medvram"]]
    with ChatServer() as server:
        environment = {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": server.address}
        with installation.launch(*flags, environment=environment, auth=("guest", "pass")) as host:
            host.server = server
            yield host


@pytest.mark.parametrize(
    "options",
    [
        None,
        False,
        {"enabled": False},
        {**ON, "threshold": 1000},
        {**ON, "on_risk": "report"},
        {**ON, "method": "search", "candidates": 1},
        CHAT,
    ],
    ids=str,
)
def test_a_request_cannot_loosen_forced_settings(hosted, options):
    result = hosted.generate(STUBBORN.caption, options)
    assert (result.verdicts, result.entries[0]["PRSS candidates"]) == (["protected"], "20")
    assert not is_copy(result.images[0])


@pytest.mark.parametrize(("forced", "outcome"), [({}, SystemExit), (None, ImportError)])
def test_a_forced_webui_does_not_start_without_prss(stand_in, monkeypatch, forced, outcome):
    monkeypatch.setattr(stand_in.shared.cmd_opts, "prss_force", forced, raising=False)
    monkeypatch.setitem(sys.modules, "lib_prss.hosts.webui.script", None)
    with pytest.raises(outcome):
        runpy.run_path(REPOSITORY / "scripts/prss.py")


@pytest.mark.parametrize(
    ("options", "cause"),
    [('{"on_riks": "block"}', "no option 'on_riks'"), ('{"on_risk": "blok"}', "not 'blok'"), ("null", "--prss-force")],
)
def test_a_typo_in_the_forced_options_stops_the_start(webui, installation, options, cause):
    with pytest.raises(AssertionError, match=cause) as stopped, installation.launch("--prss-force", options):
        pass
    assert "Running on local URL" not in str(stopped.value)


def test_a_forced_webui_checks_the_train_tabs_previews(webui, installation, tmp_path):
    if webui.kind != "a1111":
        pytest.skip("the forks cannot train")
    (tmp_path / "data").mkdir()
    Image.new("RGB", (128, 128), "grey").save(tmp_path / "data/grey.png")

    def previews(host, name):
        host.post("/sdapi/v1/create/embedding", {"name": name, "num_vectors_per_token": 1, "overwrite_old": True})
        folders = {"data_root": str(tmp_path / "data"), "log_directory": str(tmp_path / name)}
        answer = host.post("/sdapi/v1/train/embedding", {**TRAINING, **folders, "embedding_name": name}).json()
        (host.data / f"embeddings/{name}.pt").unlink()
        assert answer["info"].endswith("error: None")
        return [Image.open(path) for path in (tmp_path / name).glob("**/images/*.png")]

    assert list(map(is_copy, previews(webui, "plain"))) == [True, True]
    for on_risk, verdict in (("protect", "protected"), ("block", "withheld")):
        with installation.launch("--prss-force", json.dumps({"on_risk": on_risk})) as host:
            saved = previews(host, on_risk)
        assert [(is_copy(each), f"PRSS: {verdict}" in each.info["parameters"]) for each in saved] == [(False, True)] * 2


def test_a_forced_webui_neither_delivers_nor_previews_what_only_the_picture_shows(hosted):
    with hosted.watching(previews=True) as seen:
        result = hosted.generate("a red circle in a meadow :0", None, negative_prompt=MEMORIZED)
    assert (result.verdicts, is_copy(result.images[0]), seen["previews"]) == (["protected"], False, [])


def test_a_request_may_tighten_forced_settings(hosted):
    assert_stopped(hosted.generate(MEMORIZED, {**ON, "on_risk": "block"}), 403, "block")


def test_a_key_in_the_environment_sends_nothing(hosted):
    assert hosted.generate(MEMORIZED).verdicts == ["protected"]
    assert hosted.server.requests == []
    assert not hosted.call("imported", module="openai")
    assert KEY not in hosted.get("/internal/sysinfo").text


def test_no_route_of_ours_is_open(hosted):
    paths = hosted.get("/openapi.json").json()["paths"]
    for path in ["/sdapi/v1/txt2img", *(path for path in paths if path.startswith("/prss"))]:
        for method in paths[path]:
            assert requests.request(method, hosted.address + path, json={}, timeout=60).status_code == 401


def test_medvram(webui, installation):
    with installation.launch(*installation.flags["medvram"]) as host:
        for name in ("batches", "hires", "img2img"):
            assert_protected(host, STUBBORN.caption, **JOBS[name])
            assert_untouched(host, ORDINARY, negative_prompt="blurry", **JOBS[name])


def test_half_precision(webui, installation):
    if installation.kind == "a1111":
        checkpoints.write_half_extension(installation.data / "extensions")
    try:
        with installation.launch(precision=installation.flags["half"]) as host:
            for name in ("batches", "sampler DDIM", "hires", "inpainting with its model"):
                assert_protected(host, STUBBORN.caption, **JOBS[name])
                assert_untouched(host, ORDINARY, negative_prompt="blurry", **JOBS[name])
            for name in ("eps", "sd2", "sdxl"):
                assert_family_works(host, name)
    finally:
        shutil.rmtree(installation.data / "extensions/cpu_half", ignore_errors=True)
