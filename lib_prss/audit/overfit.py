"""The overfit report: which training pictures each epoch of a LoRA has memorized, at each weight."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

from ..errors import Refused
from .entries import Omission, Picture
from .recollection import Recollection
from .tags import tag

WEIGHTS = (1.0, 0.8, 0.6)
# As much as a healthy LoRA adds to any picture's score.
SLIGHT_RISE = 0.09
MOST_LORAS, MOST_WEIGHTS, HIGHEST_WEIGHT = 200, 10, 5


class Setting(NamedTuple):
    lora: str
    weight: float

    def __str__(self) -> str:
        return f"{self.lora} at weight {self.weight:g}" if self.lora else "the checkpoint alone"


BARE = Setting("", 0.0)


class Row(NamedTuple):
    lora: str
    weight: float
    picture: str
    flagged: bool
    score: float
    threshold: float
    caption: str


def _excess(row: Row) -> float:
    return row.score - row.threshold


class Tally(NamedTuple):
    lora: str
    weight: float
    mean_score: float
    # The best recalled first.
    memorized: list[str]


def in_training_order(names: Sequence[str]) -> list[str]:
    """Trainers number their epochs, and kohya leaves the last one bare. Other names stay as given."""
    last = [name for name in names if any(re.match(rf"{re.escape(name)}[-_. ]\D*\d", other) for other in names)]
    numbered = [name for name in names if name not in last]
    if len({re.sub(r"\d+", "0", name) for name in numbered}) == 1:
        numbered.sort(key=lambda name: [int(digits) for digits in re.findall(r"\d+", name)])
    return numbered + last


def checked_weights(weights: Sequence[Any]) -> list[float]:
    is_number = [type(weight) in (int, float) and math.isfinite(weight) for weight in weights]
    if not 0 < len(weights) <= MOST_WEIGHTS or not all(is_number) or not all(0 < w <= HIGHEST_WEIGHT for w in weights):
        raise Refused(
            f"Give 1 to {MOST_WEIGHTS} weights, each above 0 and at most {HIGHEST_WEIGHT}, such as 1 0.8 0.6."
        )
    return sorted({float(f"{weight:g}") for weight in weights}, reverse=True)


@dataclass
class Overfit(Recollection):
    name, unit = "overfit", "check"
    passed_over_heading = "Neither a picture nor its caption:"

    # In the order of training, the highest weight first.
    settings: dict[Setting, list[Picture]] = field(default_factory=dict)
    setting_of: dict[Picture, Setting] = field(default_factory=dict)

    @classmethod
    def of_run(cls, found: Sequence[Picture | Omission], loras: Sequence[str], weights: Sequence[Any]) -> "Overfit":
        if len(loras := in_training_order(list(dict.fromkeys(loras)))) > MOST_LORAS:
            raise Refused(f"A report takes up to {MOST_LORAS} LoRAs, not {len(loras):,}.")
        report = cls.of(found)
        if not report.questions:
            raise Refused(f"No picture can be checked. {' '.join(report.faults[:1])}")
        report.settings[BARE] = pictures = report.questions
        for setting in (Setting(lora, weight) for lora in loras for weight in checked_weights(weights)):
            # The tag goes first, since a # in a caption starts a comment.
            report.settings[setting] = [replace(p, prompt=f"{tag(*setting)}{p.prompt}") for p in pictures]
        report.setting_of = {picture: setting for setting, own in report.settings.items() for picture in own}
        report.questions = list(report.setting_of)
        return report

    def _rows_at(self, setting: Setting) -> list[Row]:
        """A LoRA is not blamed for a picture that the checkpoint recalls nearly as well without it."""
        rows: dict[Path | bytes, Row] = {}
        for picture, bare in zip(self.settings[setting], self.settings[BARE], strict=True):
            if not (result := self.results.get(picture)):
                continue
            before = self.results.get(bare)
            is_excused = setting != BARE and before and before.flagged and result.score <= before.score + SLIGHT_RISE
            flagged = result.flagged and not is_excused
            row = Row(*setting, picture.name, flagged, result.score, result.threshold, bare.prompt)
            # An excused caption must not hide a copy under another.
            rows[picture.source] = max(rows.get(picture.source, row), row, key=lambda r: (r.flagged, _excess(r)))
        return sorted(rows.values(), key=_excess, reverse=True)

    def rows(self) -> list[Row]:
        return [row for setting in self.settings for row in self._rows_at(setting)]

    def tallies(self) -> list[Tally]:
        """For each setting that has been answered in full."""
        whole = (s for s, own in self.settings.items() if all(p in self.results or p in self.failed for p in own))
        return [
            Tally(*setting, mean(row.score for row in rows), [row.picture for row in rows if row.flagged])
            for setting in whole
            if (rows := self._rows_at(setting))
        ]

    def _clean(self) -> list[Setting]:
        """Those that copy none, nor at any lower weight. The latest epoch is first, at its highest weight."""
        copied = {Setting(tally.lora, tally.weight): tally.memorized for tally in self.tallies()}
        clean: list[Setting] = []
        for lora in dict.fromkeys(setting.lora for setting in self.settings if setting.lora):
            rising = sorted(setting for setting in self.settings if setting.lora == lora)
            clean += takewhile(lambda setting: copied.get(setting) == [], rising)
        return clean[::-1]

    @property
    def recommended(self) -> Setting | None:
        return next(iter(self._clean()), None) if self.is_complete else None

    def label(self, picture: Picture) -> str:
        return f"{super().label(picture)}\n{self.setting_of[picture]}"

    @property
    def flagged_count(self) -> int:
        return len({row.picture for row in self.rows() if row.flagged})

    @property
    def finding(self) -> str:
        known = len([row for row in self._rows_at(BARE) if row.flagged])
        if len(self.settings) == 1:
            return f"No LoRA was named, so this is the checkpoint alone. {super().finding}"
        count = len({picture.source for picture in self.results})
        copied = len({row.picture for row in self.rows() if row.flagged and row.lora})
        found = f"{copied:,} of {count:,} training pictures are memorized by some epoch."
        already = f"The checkpoint alone already recalls {known:,}." if known else ""
        return " ".join(filter(None, [self._advice() if self.is_complete else "", found, already]))

    def _advice(self) -> str:
        if len(self.tallies()) < len(self.settings) and not self.recommended:
            return "Some epochs could not be checked, and no other is free of copies."
        if not (best := self.recommended):
            return "Every epoch copies at every weight tried. Keep an earlier epoch, or try lower weights."
        highest = max(setting.weight for setting in self.settings)
        at_full = next((setting for setting in self._clean() if setting.weight == highest), best)
        other = "" if at_full == best else f" For weight {highest:g}, keep {at_full.lora}."
        which = " of the pictures that could be checked" if self.faults else ""
        return f"Keep {best}: it is the latest epoch that copies none{which}, at the highest such weight.{other}"

    @property
    def conclusions(self) -> dict[str, Any]:
        best = self.recommended
        return {"recommended": best._asdict() if best else None, "epochs": [t._asdict() for t in self.tallies()]}
