"""Learns from ordinary prompts how high a model's scores normally run, and keeps that on disk."""

import hashlib
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor
from tqdm import tqdm

from .detection import Detector, views
from .errors import Refused
from .files import write_atomically
from .model import Model, Predictor
from .probe import Probe, prefetch, seeded_noise
from .signals import nominal_side

FORMAT = 1
PROMPTS = Path(__file__).with_name("calibration_prompts.txt").read_text(encoding="utf-8").splitlines()
OWN_PROMPTS = range(40, 2001)
PROMPTS_PER_NOISE = 4
# Far from the seeds that people type, so that calibration and their images are independent.
FIRST_SEED = 0x5052_5353
TAIL = 0.25


@dataclass(frozen=True, eq=False)
class Calibration:
    scores: Tensor
    # The empty prompt's first step on the first two noises: what the checkpoint draws with no LoRA and no prompt.
    blanks: Tensor

    def threshold(self, false_alarms: float) -> float:
        """A score that at most this share of ordinary prompts exceeds, from an exponential fit to the sample's tail."""
        if false_alarms >= TAIL:
            return float(self.scores.quantile(1 - false_alarms))
        start = self.scores.quantile(1 - TAIL)
        excess = self.scores[self.scores >= start] - start
        # A prompt of ours that this model happens to have memorized must not lift the threshold.
        decay = excess.clamp(max=4 * excess.median()).mean()
        # The sample is small, so the fit is taken two standard errors high.
        decay *= 1 + 2 / math.sqrt(len(excess))
        return float(start + decay * math.log(TAIL / false_alarms))


def calibration_shape(shape: Sequence[int]) -> tuple[int, int, int]:
    # Where a side does not halve evenly, the U-Net stretches its feature maps, and scores run higher.
    side = nominal_side(shape) + any(length % 8 for length in shape[1:])
    return shape[0], side, side


def calibration_probe(model: Model, shape: Sequence[int], number: int = 0) -> Probe:
    """A probe that is the same for every job in this shape's size class."""
    shape = calibration_shape(shape)
    return Probe(Predictor(model.for_shape(shape)), seeded_noise(FIRST_SEED + number, shape, model.device))


def calibrate(
    model: Model, shape: Sequence[int], signal: str, progress: Callable[[str], None], prompts: Sequence[str]
) -> Calibration:
    """Measures the bare checkpoint, so that an overfitted LoRA cannot raise the threshold meant to catch it."""
    scores, blanks = [], []
    with model.without_networks(), tqdm(total=len(prompts), desc="PRSS calibration", unit="prompt") as bar:
        for start in range(0, len(prompts), PROMPTS_PER_NOISE):
            progress(f"calibrating for this checkpoint, once ({start} of {len(prompts)})")
            group = prompts[start : start + PROMPTS_PER_NOISE]
            probe = calibration_probe(model, shape, start // PROMPTS_PER_NOISE)
            prefetch((probe, text) for prompt in group for text in ["", *views(model, prompt, signal)])
            scores += [Detector(probe, prompt, signal).findings(prompt)[0].score for prompt in group]
            blanks.append(probe.clean[""])
            bar.update(len(group))
    return Calibration(torch.tensor(scores), torch.stack(blanks[:2]).cpu().contiguous())


def _checksum(calibration: Calibration) -> Tensor:
    content = calibration.scores.numpy().tobytes() + calibration.blanks.numpy().tobytes()
    return torch.tensor(list(hashlib.sha256(content).digest()), dtype=torch.uint8)


class CalibrationStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.unsaved: dict[Path, Calibration] = {}

    def get(self, model: Model, shape: Sequence[int], signal: str, progress: Callable[[str], None]) -> Calibration:
        path = self._path(model, shape, signal)
        return self.unsaved.get(path) or self._read(path) or self.renew(model, shape, signal, progress)

    def renew(
        self, model: Model, shape: Sequence[int], signal: str, progress: Callable[[str], None], own: Sequence[str] = ()
    ) -> Calibration:
        """Calibrates afresh, on the user's own ordinary prompts if there are any."""
        if own and len(own) not in OWN_PROMPTS:
            raise Refused(f"Calibration takes {OWN_PROMPTS[0]} to {OWN_PROMPTS[-1]:,} prompts, not {len(own):,}.")
        # The masked signal renders every prompt in full.
        prompts = own or (PROMPTS[::3] if signal == "masked" else PROMPTS)
        calibration = calibrate(model, shape, signal, progress, prompts)
        self._write(self._path(model, shape, signal), calibration)
        return calibration

    def _path(self, model: Model, shape: Sequence[int], signal: str) -> Path:
        key = hashlib.sha256(f"{model.identity} {calibration_shape(shape)} {signal}".encode()).hexdigest()[:24]
        return self.folder / f"v{FORMAT}-{key}.safetensors"

    def _read(self, path: Path) -> Calibration | None:
        try:
            stored = safetensors.torch.load(path.read_bytes())
            calibration = Calibration(stored["scores"], stored["blanks"])
            return calibration if stored["checksum"].equal(_checksum(calibration)) else None
        except (OSError, KeyError, safetensors.SafetensorError):
            return None

    def _write(self, path: Path, calibration: Calibration) -> None:
        self.unsaved.pop(path, None)
        try:
            write_atomically(path, safetensors.torch.save({**vars(calibration), "checksum": _checksum(calibration)}))
        except OSError as error:
            logging.getLogger(__name__).warning("PRSS will calibrate again after a restart: %s", error)
            self.unsaved[path] = calibration
