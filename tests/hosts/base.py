"""What the adapter cases may ask of a host."""

import json
import re
from base64 import b64encode
from contextlib import contextmanager
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image

ON = {"enabled": True}
SMALL_JOB = {"width": 128, "height": 128, "steps": 10, "seed": 1, "sampler_name": "Euler", "scheduler": "Uniform"}


@dataclass
class Result:
    status: int
    error: str = ""
    images: list = field(default_factory=list)
    info: dict = field(default_factory=dict)
    saved: list = field(default_factory=list)

    @property
    def infotexts(self):
        assert self.status == 200, self.error
        return self.info["infotexts"][self.info["index_of_first_image"] :]

    @property
    def entries(self):
        """Each image's parameters, as its infotext gives them."""
        pairs = (re.findall(r'(\w[\w ]+): ("(?:\\.|[^\\"])*"|[^,]*)', text.splitlines()[-1]) for text in self.infotexts)
        return [{key: json.loads(value) if value[:1] == '"' else value for key, value in found} for found in pairs]

    @property
    def verdicts(self):
        return [entries.get("PRSS") for entries in self.entries]

    @property
    def reports(self):
        return self.info["extra_generation_params"]["PRSS reports"]


def difference(a, b):
    """The largest change in any pixel."""
    return np.abs(np.asarray(a, int) - np.asarray(b, int)).max()


def as_base64(image):
    buffer = BytesIO()
    image.save(buffer, "PNG")
    return b64encode(buffer.getvalue()).decode()


class Host:
    kind = "a1111"  # or "forge" or "reforge"
    data: Path

    def submit(self, payload):
        raise NotImplementedError

    def call(self, name, **arguments):
        """Calls a function of the harness."""
        raise NotImplementedError

    def generate(self, prompt=None, prss=ON, other=None, settings=None, **payload):
        scripts = {name: {"args": [args]} for name, args in {"PRSS": prss, "other": other}.items() if args is not None}
        job = {"prompt": prompt, **SMALL_JOB} if prompt is not None else {}
        scripts |= payload.pop("alwayson_scripts", {})
        result = self.submit(
            {**job, "save_images": True, "alwayson_scripts": scripts, "override_settings": settings or {}, **payload}
        )
        for path in sorted(self.data.glob("outputs/**/*.png")):
            result.saved.append(Image.open(BytesIO(path.read_bytes())))
            path.unlink()
        return result

    @property
    def calibrations(self):
        return {path: path.stat().st_mtime_ns for path in self.data.glob(".prss/calibrations/*")}

    @contextmanager
    def watching(self, **arguments):
        """Yields a dictionary that holds the rows counted once the block ends."""
        seen = {}
        self.call("arm", **arguments)
        try:
            yield seen
        finally:
            seen.update(self.call("disarm"))

    @contextmanager
    def configured(self, **settings):
        former = self.call("configure", **settings)
        try:
            yield
        finally:
            self.call("configure", **former)
