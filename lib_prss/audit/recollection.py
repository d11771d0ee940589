"""Which pictures a model recalls."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import PureWindowsPath
from typing import Any, NamedTuple, TypeVar

from PIL.Image import Image

from .entries import Omission, Picture, told_apart
from .survey import HASH_LENGTH, Answers, Piece, Subject, Survey, in_pieces
from .tags import tags_of

PICTURES_PER_PIECE = 16
MOST_SHOWN = 8
THUMBNAIL_SIDE = 256
Self = TypeVar("Self", bound="Recollection")


class Recalled(NamedTuple):
    score: float
    threshold: float
    flagged: bool
    # What the model makes of the picture under noise, as a small JPEG, where that was asked for.
    restored: bytes | None = None

    @property
    def excess(self) -> float:
        return self.score - self.threshold


class Row(NamedTuple):
    picture: str
    flagged: bool
    score: float
    threshold: float
    prompt: str


def thumbnail(picture: Image) -> bytes:
    small, content = picture.convert("RGB"), BytesIO()
    small.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    small.save(content, "JPEG", quality=90)
    return content.getvalue()


def unjudged(piece: Piece[Picture], why: str) -> dict[Picture, Recalled | Omission]:
    return {picture: Omission(f"{picture.name}: {why}") for picture in piece.questions}


def lacking_lora(piece: Piece[Picture], name: str) -> dict[Picture, Recalled | Omission]:
    """Without its LoRA, a picture would pass."""
    return unjudged(piece, f"the LoRA {name!r} was not found, or is for another kind of model.")


def _unless_foreign(picture: Picture, result: Recalled | Omission, subject: Subject | None) -> Recalled | Omission:
    """Renaming a checkpoint keeps its hash, and converting it keeps its name or adds to it."""
    if not subject or not subject.model_hash or isinstance(result, Omission) or result.flagged:
        return result
    shorter, longer = sorted((picture.made_with.lower(), PureWindowsPath(subject.checkpoint).stem.lower()), key=len)
    # An older kind of hash is shorter.
    is_other_file = len(picture.model_hash) >= HASH_LENGTH and not _is_same_file(picture, subject)
    if is_other_file and not longer.startswith(shorter):
        return Omission(f"{picture.name} was made with another checkpoint, {picture.made_with}. Check it with that.")
    return result


def _is_same_file(picture: Picture, subject: Subject | None) -> bool:
    return bool(subject and subject.model_hash == picture.model_hash[:HASH_LENGTH].lower())


@dataclass
class Recollection(Survey[Picture, Recalled]):
    name = "pictures"

    # Whether to end by asking what the model makes of the worst pictures.
    illustrates: bool = True

    @classmethod
    def of(cls: type[Self], found: Sequence[Picture | Omission]) -> Self:
        return cls(*told_apart(found))

    def _in_pieces(self, pictures: Sequence[Picture]) -> list[Piece[Picture]]:
        return in_pieces(pictures, lambda picture: tags_of(self.as_sampled(picture.prompt)), PICTURES_PER_PIECE)

    def pieces(self) -> list[Piece[Picture]]:
        return self._in_pieces(self.questions)

    def last_pieces(self) -> list[Piece[Picture]]:
        return self._in_pieces([replace(p, restored=True) for p in self.worst() if self.illustrates])

    def take(self, answers: Answers[Picture, Recalled]) -> None:
        """A last piece only adds its pictures to the first answers."""
        results = dict[Picture, Recalled | Omission]()
        for picture, result in answers.results.items():
            if (plain := replace(picture, restored=False)) not in self.results:
                results[picture] = _unless_foreign(picture, result, answers.subject)
            elif isinstance(result, Recalled):
                results[plain] = self.results[plain]._replace(restored=result.restored)
        super().take(replace(answers, results=results))
        loaded = PureWindowsPath(self.subject.checkpoint).stem if self.subject else ""
        judged = (picture for picture in results if picture in self.results)
        others = {picture.made_with for picture in judged if not _is_same_file(picture, self.subject)} - {"", loaded}
        self.notes.update(f"Some were made with {name}, which may recall more of them." for name in others)

    def by_excess(self, pictures: Sequence[Picture]) -> list[Picture]:
        """Each picture once, under the prompt that recalls it best. The best recalled is first."""
        ordered = sorted((p for p in pictures if p in self.results), key=lambda p: -self.results[p].excess)
        firsts = {picture.source: picture for picture in reversed(ordered)}
        return [picture for picture in ordered if firsts[picture.source] is picture]

    def worst(self) -> list[Picture]:
        return self.by_excess(self.questions)[:MOST_SHOWN]

    def label(self, picture: Picture) -> str:
        result = self.results[picture]
        return f"{'Memorized' if result.flagged else 'Not memorized'}: {result.score:.2f}, limit {result.threshold:.2f}"

    def rows(self) -> Sequence[Any]:
        found = ((picture, self.results[picture]) for picture in self.by_excess(self.questions))
        return [Row(picture.name, r.flagged, r.score, r.threshold, picture.prompt) for picture, r in found]

    @property
    def flagged_count(self) -> int:
        return len({picture.source for picture, result in self.results.items() if result.flagged})

    @property
    def finding(self) -> str:
        count = len({picture.source for picture in self.results})
        return f"{self.flagged_count:,} of {count:,} flagged as memorized."
