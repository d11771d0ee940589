"""What answers a survey on the command line: a model that is loaded here, or a running WebUI."""

import os
from argparse import Namespace
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from ..audit.entries import Picture
from ..audit.ranking import Result
from ..audit.recollection import Recalled, lacking_lora, unjudged
from ..audit.remote import Remote
from ..audit.survey import MISSING_LORA, Answers, Piece, Subject
from ..audit.tags import TAG, named_loras
from ..errors import Refused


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
        self.tags, self.applied = "", ExitStack()

    def calibrate(self) -> None:
        from ..audit.scoring import calibrate_first

        calibrate_first(self.guard, self.model, self.model.shape)

    def _apply(self, tags: str) -> list[str]:
        """Returns the LoRAs for which there is no file."""
        from ..hosts.diffusers.loras import with_loras

        named = named_loras(tags)
        if tags != self.tags:
            self.applied.close()
            self.tags = ""
            found = [(self.files[name], weight) for name, weight in named if name in self.files]
            self.applied.enter_context(with_loras(self.model.pipeline, found))
            self.tags = tags
        return [name for name, _ in named if name not in self.files]

    def score(self, piece: Piece[str]) -> Answers[str, Result]:
        from ..audit.scoring import score_piece

        notes, model = [MISSING_LORA + name for name in self._apply(piece.tags)], self.model
        results = score_piece(self.guard, model, model.shape, piece, _without_tags)
        return Answers(results, Subject(self.checkpoint, model.width, model.height), notes)

    def recall(self, piece: Piece[Picture]) -> Answers[Picture, Recalled]:
        try:
            missing = self._apply(piece.tags)
        except Refused as error:
            return Answers(unjudged(piece, str(error)))
        results = lacking_lora(piece, missing[0]) if missing else self.recaller(self.model, piece.questions)
        return Answers(results, Subject(self.checkpoint))
