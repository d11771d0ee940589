"""Which reference picture each finished picture is nearest to."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ..errors import Refused
from .entries import Omission, Picture, told_apart
from .recollection import MOST_SHOWN
from .survey import Answers, Piece, Survey, in_pieces
from .text import legible

if TYPE_CHECKING:
    from ..verify.references import References

PICTURES_PER_PIECE = 8
# The descriptor sees less than this.
LONGEST_SIDE = 1024


class Row(NamedTuple):
    picture: str
    # None where the references are not the reader's to see.
    reference: str | None
    similarity: float
    match: bool


@dataclass
class Comparison(Survey[Picture, Row]):
    name = "compare"

    # Of the references, where they may be shown.
    folder: Path | None = None

    @classmethod
    def of(cls, found: Sequence[Picture | Omission], folder: Path | None) -> "Comparison":
        return cls(*told_apart(found), folder=folder)

    def pieces(self) -> list[Piece[Picture]]:
        return in_pieces(self.questions, lambda _: "", PICTURES_PER_PIECE)

    def note_faults(self, references: "References") -> None:
        if self.folder:
            faults = references.faults.items()
            self.omissions += [Omission(f"The reference {legible(name)}: {why}") for name, why in faults]
        elif references.faults:
            self.omissions.append(Omission(f"{len(references.faults):,} of the reference pictures cannot be read."))

    def answer(self, references: "References", piece: Piece[Picture]) -> Answers[Picture, Row]:
        results = dict[Picture, Row | Omission]()
        for picture in piece.questions:
            try:
                opened = picture.open(LONGEST_SIDE)
            except Refused as error:
                results[picture] = Omission(str(error))
                continue
            (found,) = references.nearest([opened])
            results[picture] = Row(
                picture.name, found.reference if self.folder else None, found.similarity, found.match
            )
        return Answers(results)

    def worst(self) -> list[Picture]:
        return sorted(self.results, key=lambda picture: -self.results[picture].similarity)[:MOST_SHOWN]

    def rows(self) -> list[Row]:
        rows = (self.results[picture] for picture in self.questions if picture in self.results)
        return [row._replace(reference=row.reference and legible(row.reference)) for row in rows]

    @property
    def flagged_count(self) -> int:
        return sum(row.match for row in self.results.values())

    @property
    def finding(self) -> str:
        return f"{self.flagged_count:,} of {len(self.results):,} match a reference picture."
