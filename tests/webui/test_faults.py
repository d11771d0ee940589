"""When something goes wrong, no unchecked image gets out and the next job is right."""

import os
import threading
import time
from random import Random

import pytest
import torch

from lib_prss.bench.testbed.captions import describe, ordinary_prompts
from lib_prss.bench.testbed.duplicates import DUPLICATES
from lib_prss.bench.testbed.similarity import is_copy
from tests.chat_server import ChatServer
from tests.hosts.base import ON, difference
from tests.prompts import MEMORIZED, ORDINARY, REWORDED, STUBBORN, WHOLE

from .checks import assert_protected, assert_stopped
from .test_jobs import HIRES, JOBS

CHAT = {**ON, "rewriter": "chat"}


def chat_settings(host, server, **more):
    # A new model name each time, so that no reply is remembered.
    return host.configured(prss_chat_address=server.address, prss_chat_model=f"model-{time.time_ns()}", **more)


def test_chat_is_asked_once_for_a_batch_and_not_again_at_a_new_seed(host):
    alternative = f"{describe(WHOLE.content)}, as a poster"
    with ChatServer(f"1. {MEMORIZED}!\n2. {alternative}") as server, chat_settings(host, server):
        first, second = host.generate(MEMORIZED, CHAT, batch_size=3), host.generate(MEMORIZED, CHAT, seed=50)
        assert host.generate(ORDINARY, CHAT).verdicts == ["safe"]
    assert {entries["PRSS prompt"] for entries in first.entries + second.entries} == {alternative}
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ({"delay": 60}, "did not answer within"),
        ({"status": 500}, "HTTP 500"),
        ({"status": 429}, "rate"),
        ({"status": 401}, "API key"),
        ({"status": 429, "raw_body": '{"error": {"code": "insufficient_quota"}}'}, "quota"),
        ({"refusal": "No.", "reply": None}, "refused"),
        ({"reply": "I'm sorry, but I can't help with that."}, "refused"),
        ({"reply": None}, "empty"),
        ({"raw_body": '{"error": "Unexpected endpoint"}'}, "/v1"),
        ({"reply": "<think>a red circle in"}, "empty"),
        ({"reply": "a blue dog"}, "meaning"),
    ],
    ids=str,
)
def test_when_chat_fails_edits_take_over_and_the_report_says_why(host, script, cause):
    with ChatServer(**script) as server, chat_settings(host, server, prss_chat_deadline=3):
        result = host.generate(MEMORIZED, CHAT, batch_size=2)
    assert result.verdicts == ["protected"] * 2
    assert not any(map(is_copy, result.images))
    assert all(cause in entries["PRSS note"] for entries in result.entries)
    assert len(server.requests) == 1


def test_a_chat_server_that_is_down_is_asked_again_in_the_next_job(host):
    with ChatServer(REWORDED, status=503) as server, chat_settings(host, server):
        assert "503" in host.generate(MEMORIZED, CHAT).entries[0]["PRSS note"]
        server.status = 200
        assert "PRSS note" not in host.generate(MEMORIZED, CHAT).entries[0]
    with chat_settings(host, server):
        assert "could not be reached" in host.generate(MEMORIZED, CHAT).entries[0]["PRSS note"]


def test_interrupt_cuts_the_wait_for_chat_short(webui):
    def interrupt_once_asked():
        while not server.requests:
            time.sleep(0.05)
        webui.post("/sdapi/v1/interrupt", {})

    with ChatServer(ORDINARY, trickle=0.5) as server, chat_settings(webui, server, prss_chat_deadline=120):
        threading.Thread(target=interrupt_once_asked, daemon=True).start()
        result = webui.generate(MEMORIZED, CHAT)
        assert server.hung_up.wait(10)
    assert (result.status, result.images, result.saved) == (200, [], [])
    assert "edits" not in result.reports[0]["note"]


def forget_calibrations(host):
    for path in host.calibrations:
        path.unlink()


@pytest.mark.parametrize(("fault", "cause"), [("crash", "injected crash"), ("nan", "NaN")])
@pytest.mark.parametrize("calibrating", [False, True])
def test_a_failure_while_probing_stops_the_job(host, fault, cause, calibrating):
    expected = host.generate(MEMORIZED)
    if calibrating:
        forget_calibrations(host)
    with host.watching(fault=fault, at=2):
        assert_stopped(host.generate(MEMORIZED, negative_prompt="blurry"), 500, cause)
    assert difference(host.generate(MEMORIZED).images[0], expected.images[0]) == 0


def test_nan_in_the_hosts_own_first_step_is_not_safe(host):
    with host.watching(fault="nan", at=1):
        assert_stopped(host.generate(ORDINARY), 500, "NaN")


def test_out_of_memory_while_probing_makes_batches_smaller(host):
    forget_calibrations(host)
    with host.watching(fault="small-memory") as seen:
        result = host.generate(STUBBORN.caption, {**ON, "candidates": 7})
    assert result.verdicts == ["protected"]
    assert seen["faults"] > 0


def test_a_sampler_that_bypasses_the_callbacks_is_refused(host):
    assert_stopped(host.generate(MEMORIZED, other={"bypass_denoiser": True}), 422, "bypasses")


def test_a_script_that_puts_back_the_hosts_sampler_factory_is_still_guarded(host):
    assert_protected(host, MEMORIZED, other={"step_round": "create_sampler"})
    assert not host.call("leftovers")["patched"]


def test_a_script_that_samples_the_batch_itself_is_refused(host):
    assert_stopped(host.generate(ORDINARY, other={"own_sample": True}), 422, "without the WebUI's samplers")


def test_a_pass_on_a_sampler_that_was_never_guarded_stops_the_job(webui):
    job = {"other": {"own_sampler": True}}
    assert is_copy(webui.generate(MEMORIZED, None, **job).images[0])
    assert_stopped(webui.generate(MEMORIZED, **job), 422, "outside the WebUI's main loop")


def test_a_stopped_job_leaves_the_noise_schedule_as_it_was(webui):
    zero_snr = {"settings": {"sd_noise_schedule": "Zero Terminal SNR"}}
    before = [webui.generate(ORDINARY, None, **job).images[0] for job in ({}, zero_snr)]
    with webui.watching(fault="crash", at=1):
        assert_stopped(webui.generate(ORDINARY, **zero_snr), 500, "injected crash")
    after = [webui.generate(ORDINARY, None, **job).images[0] for job in ({}, zero_snr)]
    assert (list(map(difference, before, after)), difference(*before) > 0) == ([0, 0], True)


def test_with_zero_terminal_snr_an_audit_and_a_job_share_their_calibration(webui):
    with webui.configured(sd_noise_schedule="Zero Terminal SNR"):
        forget_calibrations(webui)
        webui.generate(ORDINARY)
        calibrations = webui.calibrations
        assert webui.post("/prss/v1/audit", {"prompts": [ORDINARY], "width": 128, "height": 128}).ok
    assert webui.calibrations == calibrations


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:200], lambda data: data[:-40] + bytes(40)])
def test_a_damaged_calibration_costs_a_recalibration(host, damage):
    forget_calibrations(host)
    expected = host.generate(MEMORIZED).reports
    whole = {path: path.read_bytes() for path in host.calibrations}
    for path, content in whole.items():
        path.write_bytes(damage(content))
    assert host.generate(MEMORIZED).reports == expected
    assert {path: path.read_bytes() for path in host.calibrations} == whole


def test_an_unwritable_calibration_folder_costs_one_calibration(host):
    folder, job = host.data / ".prss/calibrations", {"width": 32 * 8, "height": 32 * 8, "steps": 1}
    aside = folder.rename(folder.with_name("aside"))
    folder.write_text("a file is in the way")
    try:
        assert host.generate(ORDINARY, **job).verdicts == ["safe"]
        with host.watching() as seen:
            host.generate(ORDINARY, **job)
        assert seen["rows"] == 2 + 1
    finally:
        folder.unlink()
        aside.rename(folder)


def test_calibration_is_kept_for_each_checkpoint_and_clip_skip(webui):
    forget_calibrations(webui)
    for job in ({}, {"sampler_name": "DDIM"}, {"width": 192}, {"steps": 3, "cfg_scale": 2}):
        webui.generate(ORDINARY, **job)
    assert len(webui.calibrations) == 2  # the first step's and the picture's
    webui.generate(ORDINARY, settings={"CLIP_stop_at_last_layers": 2})
    webui.generate(ORDINARY, settings={"sd_model_checkpoint": "testbed-twin.safetensors"})
    assert len(webui.calibrations) == 6


@pytest.mark.parametrize("fault", ["interrupted", "skipped"])
@pytest.mark.parametrize("at", [1, 2, 6])
def test_an_interrupted_flagged_image_is_not_delivered(host, fault, at):
    with host.watching(fault=fault, at=6):
        assert is_copy(host.generate(MEMORIZED, None).images[0])
    expected = host.generate(MEMORIZED)
    with host.watching(fault=fault, at=at):
        result = host.generate(MEMORIZED)
    assert (result.status, result.images, result.saved) == (200, [], [])
    assert difference(host.generate(MEMORIZED).images[0], expected.images[0]) == 0


def test_skip_drops_only_its_own_batch(host):
    with host.watching(fault="skipped", at=5):
        result = host.generate(MEMORIZED, n_iter=2)
    assert (result.verdicts, result.entries[0]["Seed"]) == (["protected"], "2")


@pytest.mark.parametrize("content", ["Prompt", "Negative prompt", "Combined"])
def test_live_previews_never_show_the_memorized_picture(host, model, content):
    chosen = {} if host.kind == "neo" else {"live_preview_content": content}  # Neo has one kind

    def previews(options):
        with host.watching(previews=True) as seen:
            host.generate(MEMORIZED, options, settings={**chosen, "skip_early_cond": 0.3})
        return [model.decode(torch.tensor(latents)[0]) for latents in seen["previews"]]

    assert any(map(is_copy, previews(None)))
    # The first attempt is made to fail: its alternative is the memorized prompt itself.
    source = host.generate(MEMORIZED).entries[0]["PRSS source"]
    shown = previews({**ON, "replay": {source: MEMORIZED}})
    assert shown
    assert not any(map(is_copy, shown))


def test_a_forced_webui_previews_nothing(stand_in, monkeypatch):
    def previews():
        with stand_in.watching(previews=True) as seen:
            assert stand_in.generate(ORDINARY).verdicts == ["safe"]
        return seen["previews"]

    assert previews()
    monkeypatch.setattr(stand_in.shared.cmd_opts, "prss_force", {}, raising=False)
    assert previews() == []


def test_the_before_hires_copy_is_checked_too(webui):
    assert sum(map(is_copy, webui.generate(MEMORIZED, None, **HIRES).saved)) == 2
    assert len(assert_protected(webui, MEMORIZED, **HIRES).saved) == 2


def test_reload_ui_leaves_one_working_copy(webui, installation):
    # A host of its own: on gradio 3, Reload UI hangs once any page has been closed with an event in the queue.
    with installation.launch() as host:
        expected, before = host.generate(MEMORIZED), host.call("leftovers")
        host.reload_ui()
        assert difference(host.generate(MEMORIZED).images[0], expected.images[0]) == 0
        assert host.call("leftovers")["hooks"] == before["hooks"]


def test_with_prss_off_nothing_of_ours_is_in_place(host):
    with host.watching(fault="crash", at=3):
        host.generate(MEMORIZED)
    with host.watching() as seen:
        assert is_copy(host.generate(MEMORIZED, None).images[0])
    left = host.call("leftovers")
    assert (seen["rows"], left["jobs"], left["patched"]) == (20, 0, False)


def resident_megabytes(host):
    with open(f"/proc/{host.process.pid}/statm") as statm:  # noqa: PTH123
        return int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def test_300_mixed_jobs_with_faults(webui):
    random, ordinary, outcomes = Random(0), [text for text, _ in ordinary_prompts(40, seed=3)], set()
    kinds = [{**job, "steps": 4} for name, job in JOBS.items() if "adaptive" not in name]

    def run_jobs(count):
        for _ in range(count):
            prompt = random.choice([random.choice(DUPLICATES).caption, random.choice(ordinary)])
            fault = random.choice([None, None, "crash", "nan", "interrupted", "skipped", "small-memory"])
            options = random.choice([ON, ON, CHAT, {**ON, "on_risk": "block"}])
            server.status = random.choice([200, 429, 500])
            with webui.watching(fault=fault, at=random.randint(1, 8)):
                result = webui.generate(prompt, options, seed=random.randrange(10**6), **random.choice(kinds))
            assert not any(map(is_copy, result.images + result.saved))
            if result.images:
                assert set(result.verdicts) <= {"safe", "protected"}
            assert all("PRSS" in image.info["parameters"] for image in result.saved)
            outcomes.update(result.verdicts if result.images else [result.status])
        webui.generate(ORDINARY)
        return webui.call("leftovers"), resident_megabytes(webui)

    with ChatServer("not the same thing") as server, chat_settings(webui, server):
        (early, early_memory), (late, late_memory) = run_jobs(100), run_jobs(200)
    assert outcomes >= {"safe", "protected", 200, 403, 500}
    assert (late["hooks"], late["jobs"], late["patched"]) == (early["hooks"], 0, False)
    assert late["tensors"] <= early["tensors"] + 10
    assert late_memory < early_memory * 1.1
