"""What answers a survey on the command line: a model that is loaded here, or a running WebUI."""

import hashlib
import os
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from ..audit.entries import Omission, Picture
from ..audit.ranking import Result
from ..audit.recollection import Recalled, lacking_lora, unjudged
from ..audit.remote import Remote
from ..audit.survey import HASH_LENGTH, MISSING_LORA, Answers, Piece, Subject
from ..audit.tags import LORA_KINDS, TAG, named_loras
from ..errors import Refused

CUT = "Some prompts were read only up to their token {}, as diffusers reads them. A WebUI reads on: use --webui."


def remote(args: Namespace, *keys: str) -> Remote:
    settings = {key: value for key in keys if (value := getattr(args, key)) is not None}
    return Remote(args.webui, os.environ.get("PRSS_WEBUI_AUTH"), settings)


def lora_files(args: Namespace, paths: list[Path]) -> dict[str, Path]:
    """By the names that prompts give them. A folder stands for the LoRAs in it."""
    files: dict[str, Path] = {}
    for path in paths:
        found = sorted(path.glob("*.safetensors")) if path.is_dir() else [path]
        if not found or not (args.webui or found[0].is_file()):
            raise Refused(f"There is no LoRA at {path}.")
        for file in found:
            if files.setdefault(name := file.name.removesuffix(".safetensors"), file) != file:
                raise Refused(f"Two LoRAs are named {name}. Rename one.")
    return files


def hash_of(model: Path) -> str | None:
    """Only a single file can be what a WebUI hashed."""
    if not model.is_file():
        return None
    digest = hashlib.sha256()
    with model.open("rb") as stream:
        while chunk := stream.read(2**20):
            digest.update(chunk)
    return digest.hexdigest()[:HASH_LENGTH]


def _without_tags(prompt: str) -> str:
    return TAG.sub("", prompt).strip() if TAG.search(prompt) else prompt


class LocalJudge:
    """It keeps a piece's LoRAs on for the next piece."""

    def __init__(self, args: Namespace, files: Mapping[str, Path], check_cancelled: Callable[[], None]) -> None:
        # Slow to import, and not needed to ask a WebUI.
        from ..audit.recalling import Recaller
        from .arguments import guard_from, model_from

        self.guard, self.model = replace(guard_from(args), check_cancelled=check_cancelled), model_from(args)
        self.checkpoint, self.files, self.recaller = str(args.model), files, Recaller(self.guard, _without_tags)
        self.model_hash: str | None = None
        self.loaded, self.applied = list[Path](), ExitStack()
        self.set_weights: Callable[[Sequence[float]], None] = lambda _: None

    def calibrate(self) -> None:
        from ..audit.scoring import calibrate_first

        calibrate_first(self.guard, self.model, self.model.shape)

    def _apply(self, tags: str) -> list[str]:
        """Returns the LoRAs for which there is no file."""
        from ..hosts.diffusers.loras import with_loras

        if other := next((tag[0] for tag in TAG.finditer(tags) if tag[1] not in LORA_KINDS), None):
            raise Refused(f"With --model, only LoRAs can be applied, not {other:.80}. Use --webui.")
        named = named_loras(tags)
        found = [(self.files[name], weight) for name, weight in named if name in self.files]
        if (files := [file for file, _ in found]) != self.loaded:
            self.applied.close()
            self.loaded = []
            self.set_weights = self.applied.enter_context(with_loras(self.model.pipeline, found))
            self.loaded = files
        elif found:
            self.set_weights([weight for _, weight in found])
        return [name for name, _ in named if name not in self.files]

    def score(self, piece: Piece[str]) -> Answers[str, Result]:
        from ..audit.scoring import score_piece

        try:
            notes, model = [MISSING_LORA + name for name in self._apply(piece.tags)], self.model
        except Refused as error:
            return Answers(dict.fromkeys(piece.questions, Omission(str(error))))
        results = score_piece(self.guard, model, model.shape, piece, _without_tags)
        notes += self._cut(piece.questions)
        return Answers(results, Subject(self.checkpoint, model.width, model.height), notes)

    def recall(self, piece: Piece[Picture]) -> Answers[Picture, Recalled]:
        try:
            missing = self._apply(piece.tags)
        except Refused as error:
            return Answers(unjudged(piece, str(error)))
        results = lacking_lora(piece, missing[0]) if missing else self.recaller(self.model, piece.questions)
        notes = self._cut([picture.prompt for picture in piece.questions])
        return Answers(results, Subject(self.checkpoint, model_hash=self.model_hash), notes)

    def _cut(self, prompts: Sequence[str]) -> list[str]:
        is_cut = any(self.model.cut_off(_without_tags(prompt)) for prompt in set(prompts))
        return [CUT.format(self.model.most_tokens)] if is_cut else []
