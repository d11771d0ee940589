"""Calibrates the first step and the picture's check once for each model and size, and keeps the results on disk."""

import hashlib
import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor
from tqdm import tqdm

from ..detect import calibration as first_step
from ..detect.signals import Signal
from ..files import write_atomically
from ..model.latents import nominal_side
from ..model.protocol import Model
from ..verify import calibration as recall

FORMAT = 1
PROMPTS = Path(__file__).with_name("calibration_prompts.txt").read_text(encoding="utf-8").splitlines()
# Every tensor that a file may hold, in the order of its checksum.
TENSORS = ("scores", "blanks", "sigma", "own")
Calibration = Mapping[str, Tensor]


def calibration_shape(shape: Sequence[int]) -> tuple[int, int, int]:
    # Where a side does not halve evenly, the U-Net stretches its feature maps, and scores run higher.
    side = nominal_side(shape) + any(length % 8 for length in shape[1:])
    return shape[0], side, side


def _checksum(calibration: Calibration) -> Tensor:
    content = b"".join(calibration[name].numpy().tobytes() for name in TENSORS if name in calibration)
    return torch.tensor(list(hashlib.sha256(content).digest()), dtype=torch.uint8)


def own_prompts(calibration: Calibration, signal: Signal | None) -> int | None:
    """On how many of the user's prompts it was made. An older file tells only by having another number of scores."""
    if "own" in calibration:
        return int(calibration["own"])
    count = len(calibration["scores"])
    return count if signal and count != len(_built_in(signal)) else None


def _built_in(signal: Signal | None) -> list[str]:
    return PROMPTS[::3] if signal and signal.renders else PROMPTS


class CalibrationStore:
    """`signal` names a first step's calibration, and None the one for recall."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.unsaved: dict[Path, Calibration] = {}

    def get(
        self, model: Model, shape: Sequence[int], signal: Signal | None, progress: Callable[[str], None]
    ) -> Calibration:
        return self.stored(model, shape, signal) or self.renew(model, shape, [signal], progress)[0]

    def stored(self, model: Model, shape: Sequence[int], signal: Signal | None) -> Calibration | None:
        found = (self.unsaved.get(path) or self._read(path) for path in self._paths(model, shape, signal))
        return next(filter(None, found), None)

    def forget(self, model: Model, shape: Sequence[int], signal: Signal | None) -> None:
        for path in self._paths(model, shape, signal):
            self.unsaved.pop(path, None)
            path.unlink(missing_ok=True)

    def renew(
        self,
        model: Model,
        shape: Sequence[int],
        signals: Sequence[Signal | None],
        progress: Callable[[str], None],
        own: Sequence[str] = (),
    ) -> list[Calibration]:
        """Calibrates afresh, on the user's own ordinary prompts if there are any. Stores all or nothing."""
        shape, resized = calibration_shape(shape), model.for_shape(calibration_shape(shape))
        # On the bare checkpoint, so that an overfitted LoRA cannot raise the threshold meant to catch it.
        with model.networks_at(0):
            made = [self._measure(resized, shape, signal, progress, own) for signal in signals]
        for signal, calibration in zip(signals, made, strict=True):
            self._write(self._paths(model, shape, signal), calibration)
        return made

    @staticmethod
    def _measure(
        model: Model, shape: Sequence[int], signal: Signal | None, progress: Callable[[str], None], own: Sequence[str]
    ) -> Calibration:
        measure: Callable[..., Calibration] = partial(first_step.measure, signal=signal) if signal else recall.measure
        prompts = own or _built_in(signal)
        subject = "prompts" if signal else "pictures"
        with tqdm(total=100, desc=f"PRSS calibration, {subject}", unit="%") as bar:

            def tick(done: int, total: int) -> None:
                bar.update(100 * done // total - bar.n)
                progress(f"calibrating for this checkpoint, once ({subject}, {bar.n}%)")

            calibration = measure(model, shape, prompts, tick)
            bar.update(100 - bar.n)
        return {**calibration, "own": torch.tensor([len(own)])}

    def _paths(self, model: Model, shape: Sequence[int], signal: Signal | None) -> list[Path]:
        """The last is written. A file under a WebUI's former name for the model comes first, as it was in force."""
        identities = dict.fromkeys([getattr(model, "former_identity", model.identity), model.identity])
        subjects = (f"{name} {calibration_shape(shape)} {signal.name if signal else 'recall'}" for name in identities)
        digests = (hashlib.sha256(subject.encode()).hexdigest()[:24] for subject in subjects)
        return [self.folder / f"v{FORMAT}-{digest}.safetensors" for digest in digests]

    def _read(self, path: Path) -> Calibration | None:
        try:
            stored = safetensors.torch.load(path.read_bytes())
            return stored if stored["checksum"].equal(_checksum(stored)) else None
        except (OSError, KeyError, safetensors.SafetensorError):
            return None

    def _write(self, paths: Sequence[Path], calibration: Calibration) -> None:
        for path in paths:
            self.unsaved.pop(path, None)
        try:
            write_atomically(paths[-1], safetensors.torch.save({**calibration, "checksum": _checksum(calibration)}))
            for former in paths[:-1]:
                former.unlink(missing_ok=True)
        except OSError as error:
            logging.getLogger(__name__).warning("PRSS will calibrate again after a restart: %s", error)
            self.unsaved[paths[0]] = calibration
