"""Runs an existing WebUI on loopback, with its own data folder and its own layer of packages."""

import json
import os
import shutil
import socket
import subprocess
import time
from base64 import b64decode
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from urllib.parse import urlsplit

import requests
import torch
from PIL import Image
from safetensors.torch import save_file

from lib_prss.bench.testbed import LORAS

from . import checkpoints
from .base import Host, Result

REPOSITORY = Path(__file__).parents[2]
ON_CUDA = os.environ.get("PRSS_DEVICE") == "cuda"
_FORK_FLAGS = {
    "cpu": ("--use-cpu", "all", "--always-cpu"),
    "full": ("--all-in-fp32", "--clip-in-fp32", "--vae-in-fp32"),
    "half": ("--unet-in-fp16", "--clip-in-fp16", "--vae-in-fp32"),  # on a CPU, stored in half and computed in full
    "medvram": ("--always-offload-from-vram",),
}
FLAGS = {
    "a1111": {
        "cpu": ("--use-cpu", "all"),
        "full": ("--no-half", "--precision", "full"),
        "half": checkpoints.HALF_FLAGS,
        "medvram": ("--medvram",),
    },
    "forge": _FORK_FLAGS,
    "reforge": _FORK_FLAGS,
    "neo": {
        "cpu": ("--cpu",),
        "full": ("--force-fp32", "--fp32-unet", "--fp32-vae", "--fp32-text-enc"),
        "half": ("--fp16-unet", "--fp16-text-enc", "--fp32-vae"),
        "medvram": ("--disable-smart-memory",),
    },
}
OFFLINE = {"GRADIO_ANALYTICS_ENABLED": "False", "HF_HUB_OFFLINE": "1", "SD_WEBUI_RESTARTING": "1"}
SETTINGS = {
    "show_progress_type": "Approx cheap",
    "return_grid": False,
    "save_images_before_highres_fix": True,
    "randn_source": "CPU",
}


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, check=options.pop("check", True), **options).stdout


def kind_of(webui):
    if (webui / "modules_forge/packages").is_dir():
        return "neo"
    if (webui / "ldm_patched").is_dir():
        return "reforge"
    return "forge" if (webui / "modules_forge").is_dir() else "a1111"


def commit_working_tree(folder):
    """A git URL for the project as it stands, committed or not."""
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=REPOSITORY).splitlines():
        if (REPOSITORY / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / name, folder / name)
    for command in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@invalid", "commit", "-mtest"],
    ):
        run("git", *command, cwd=folder)
    return folder.as_uri()


class Installation:
    """A WebUI's code and packages, left as they are, under a scratch folder that takes every change."""

    def __init__(self, webui, scratch):
        self.webui, self.scratch, self.data = webui, scratch, scratch / "data"
        self.kind = kind_of(webui)
        self.flags = FLAGS[self.kind]
        host_python = os.environ.get("PRSS_WEBUI_PYTHON", webui / "venv/bin/python")
        run(host_python, "-m", "venv", "--without-pip", scratch / "venv")
        self.python = scratch / "venv/bin/python"
        host_packages, packages = (
            run(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))").strip()
            for python in (host_python, self.python)
        )
        Path(packages, "host.pth").write_text(f"import site; site.addsitedir({host_packages!r})")

        checkpoints.write_checkpoints(self.data / "models/Stable-diffusion")
        if self.kind != "neo":
            checkpoints.write_open_clip_extension(self.data / "extensions")
        (self.data / "extensions/harness/scripts").mkdir(parents=True)
        shutil.copy(Path(__file__).with_name("harness.py"), self.data / "extensions/harness/scripts")
        if self.kind != "a1111":
            shapes = "reforge_shapes.py" if self.kind == "reforge" else "forge_shapes.py"
            shutil.copy(Path(__file__).with_name(shapes), self.data / "extensions/harness/scripts")
        (self.data / "embeddings").mkdir()
        save_file({"emb_params": torch.full((2, 64), 0.01)}, self.data / "embeddings/my_style-v1.0.safetensors")
        shutil.copytree(LORAS, self.data / "models/Lora")
        folders = {
            f"outdir_{tab}_{kind}": str(self.data / "outputs")
            for tab in ("txt2img", "img2img")
            for kind in ("samples", "grids")
        }
        folders["outdir_extras_samples"] = str(self.data / "outputs")
        self.settings = {**SETTINGS, **folders, "sd_model_checkpoint": "testbed.safetensors"}
        if self.kind == "forge":
            self.settings["stealth_pnginfo_option"] = "None"  # or each picture holds its infotext in an alpha channel
        if self.kind == "neo":  # without the first, it waits for a key to be pressed
            self.settings |= {"VERSION_UID": "PY313", "CLIP_stop_at_last_layers": 1, "refiner_use_steps": True}

    def pip(self, *arguments):
        return set(run(self.python, "-m", "pip", *arguments, check=False).splitlines())

    @contextmanager
    def launch(self, *flags, precision=None, environment=None, auth=None, loaded=True):
        """Without `loaded`, Forge is left as its users find it: with no checkpoint until the first job."""
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            port = free.getsockname()[1]
        config, log = self.data / f"config-{port}.json", self.scratch / f"{port}.log"
        config.write_text(json.dumps(self.settings))
        command = [
            self.python,
            "launch.py",
            "--skip-prepare-environment",
            "--data-dir",
            self.data,
            "--ui-settings-file",
            config,
            "--gradio-allowed-path",  # or, with its data elsewhere, Forge cannot serve its own scripts
            self.webui,
            "--api",
            "--port",
            str(port),
            *(() if self.kind == "neo" else ("--no-download-sd-model", "--do-not-download-clip")),
            *(() if ON_CUDA else self.flags["cpu"]),
            *(precision or (() if ON_CUDA else self.flags["full"])),
            *flags,
        ]
        variables = {**os.environ, **OFFLINE, "PYTHONUNBUFFERED": "1", "PYTHONPATH": "", **(environment or {})}
        with log.open("w") as output:
            process = subprocess.Popen(command, cwd=self.webui, env=variables, stdout=output, stderr=output)
        try:
            host = RealHost(self.kind, f"http://127.0.0.1:{port}", self.data, config, log, process, auth)
            host.wait_for_start(1)
            if loaded:
                host.call("load_checkpoint")
            yield host
        finally:
            process.kill()
            process.wait()


class RealHost(Host):
    def __init__(self, kind, address, data, config, log, process, auth):
        self.kind, self.address, self.data, self.config = kind, address, data, config
        self.log, self.process, self.auth = log, process, auth

    @property
    def starts(self):
        return self.log.read_text(errors="replace").count("Startup time:")

    @property
    def samplers(self):
        return {sampler["name"] for sampler in self.get("/sdapi/v1/samplers").json()}

    @property
    def schedules(self):
        return {schedule["label"] for schedule in self.get("/sdapi/v1/schedulers").json()}

    def _is_listening(self):
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", urlsplit(self.address).port)) == 0

    def wait_for_start(self, count):
        deadline = time.monotonic() + 200
        while self.starts < count or not self._is_listening():  # with --nowebui, the port opens last
            assert self.process.poll() is None and time.monotonic() < deadline, self.log.read_text(errors="replace")
            time.sleep(0.2)

    def reload_ui(self):
        starts = self.starts
        with suppress(requests.ConnectionError):
            self.call("reload_ui")
        self.wait_for_start(starts + 1)

    def get(self, path):
        return requests.get(self.address + path, auth=self.auth, timeout=120)

    def post(self, path, body):
        return requests.post(self.address + path, json=body, auth=self.auth, timeout=1200)

    def call(self, name, **arguments):
        response = self.post(f"/harness/{name}", arguments)
        assert response.ok, response.text
        return response.json()

    def submit(self, payload):
        if self.kind != "a1111" and payload.get("enable_hr"):
            # The forks' hires pass has its own CFG scale, 1 unless given. Forge's fails without a list of modules.
            payload = {"hr_cfg": payload.get("cfg_scale", 7), "hr_additional_modules": ["Use same choices"], **payload}
        if self.kind == "neo" and payload.get("enable_hr"):  # its other upscalers need weights
            payload = {**payload, "hr_upscaler": "None"}
        if self.kind in ("forge", "neo") and "infotext" in payload:  # it fails to read these lists from there
            payload = {"styles": [], "hr_additional_modules": ["Use same choices"], **payload}
        response = self.post(f"/sdapi/v1/{'img2img' if 'init_images' in payload else 'txt2img'}", payload)
        body = response.json()
        if not response.ok:
            return Result(response.status_code, str(body.get("detail") or body.get("errors") or body.get("message")))
        return Result(
            200, "", [Image.open(BytesIO(b64decode(image))) for image in body["images"]], json.loads(body["info"])
        )
