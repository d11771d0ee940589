"""Tells a prompt's words from its syntax, so that words can change while syntax stays."""

import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from difflib import SequenceMatcher
from enum import Enum, auto
from functools import lru_cache

# `\w` leaves out the vowel signs of scripts such as Devanagari and Thai.
_LETTER = r"\w" + "".join(sign for sign in map(chr, range(0x300, 0x1100)) if unicodedata.category(sign)[0] == "M")
WORD = re.compile(rf"[{_LETTER}]+(?:['\u2019-][{_LETTER}]+)*")
_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)"
_PIECE = rf"""
    (?P<syntax> <\w+:[^>]+> | \\. | [()\[\]] | :\s*{_NUMBER}(?=\s*(?:[)\]]|\bAND\b|<\w+:|\Z)) )
       | (?P<divider> \bAND\b | \bBREAK\b | \| )
       | (?P<word> {WORD.pattern} ) | (?P<space> \s+ ) | (?P<mark> . )
"""
# What the WebUI, or a wildcard extension, would read as an instruction.
_UNSAFE = re.compile(r"<[^<>]*>|:\s*[-+]?[\d.]+\s*[)\]]|[()\[\]<>|\\#{}$:]|__+|[\x00-\x1f\x7f]")


class Kind(Enum):
    WORD = auto()
    MARK = auto()
    SPACE = auto()
    SYNTAX = auto()
    DIVIDER = auto()  # syntax that also ends a clause


@dataclass(frozen=True)
class Piece:
    text: str
    kind: Kind

    @property
    def is_syntax(self) -> bool:
        return self.kind in (Kind.SYNTAX, Kind.DIVIDER)

    @property
    def ends_clause(self) -> bool:
        return self.kind is Kind.DIVIDER or self.text in ",;.!?\uff0c\u3002\u3001" or "\n" in self.text


@lru_cache(maxsize=4096)  # search parses a long prompt again for each candidate
def _piece(text: str, group: str) -> Piece:
    return Piece(text, Kind.SYNTAX if group == "name" else Kind[group.upper()])


def as_plain_words(text: str, original: str = "") -> str:
    """A rewriter's text without anything that could act as syntax, unless it stood in the `original` words too."""

    def made_safe(found: re.Match[str]) -> str:
        return found[0] if found[0] in original else "," if found[0] == ":" else " "

    text = re.sub(r"\b(AND|BREAK)\b", lambda keyword: keyword[0].lower(), _UNSAFE.sub(made_safe, text))
    return " ".join(text.split())


def words_of(text: str) -> list[str]:
    return WORD.findall(text.lower())


class Prompt:
    """A prompt cut into pieces. `names` are words with a meaning to the host, such as embeddings."""

    def __init__(self, text: str, names: Collection[str] = ()) -> None:
        self.text, self.names = text, names
        self.pieces: list[Piece] = []
        depth, lowered = 0, text.lower()
        present = sorted((name for name in names if name in lowered), key=len, reverse=True)
        named = rf"(?P<name> (?<!\w)(?i:{'|'.join(map(re.escape, present))})(?!\w) ) |" if present else ""
        for match in re.finditer(named + _PIECE, text, re.VERBOSE | re.DOTALL):
            piece = match[0]
            depth = max(0, depth + (piece == "[") - (piece == "]"))
            self.pieces.append(_piece(piece, "divider" if piece == ":" and depth else str(match.lastgroup)))
        self.whole = range(len(self.pieces))

    @property
    def syntax(self) -> list[str]:
        return [piece.text for piece in self.pieces if piece.is_syntax]

    def without_names(self) -> str:
        kept = "".join(piece.text for piece in self.pieces if piece.text.lower() not in self.names)
        return self.text if kept == self.text else re.sub("  +", " ", kept).strip(" ,")

    def word_positions(self, span: range) -> list[int]:
        return [i for i in span if self.pieces[i].kind is Kind.WORD]

    def plain(self, span: range | None = None) -> str:
        """The words and punctuation alone."""
        stand_ins = {Kind.SYNTAX: "\0", Kind.DIVIDER: ", "}
        pieces = (self.pieces[i] for i in (self.whole if span is None else span))
        text = "".join(stand_ins.get(piece.kind, piece.text) for piece in pieces)
        # Syntax between two words keeps them apart.
        text = " ".join(re.sub(r"(?<=\w)\0+(?=\w)", " ", text).replace("\0", "").split())
        return re.sub(r" ?,[ ,]*(?= )| (?=,)", lambda match: match[0].strip()[:1], text).strip(" ,")

    def clauses(self) -> list[range]:
        """Runs of words between punctuation, each from its first word to its last."""
        ends = [i for i in self.whole if self.pieces[i].ends_clause]
        runs = (range(a + 1, b) for a, b in zip([-1, *ends], [*ends, len(self.pieces)], strict=True))
        return [range(words[0], words[-1] + 1) for run in runs if (words := self.word_positions(run))]

    def reword(self, span: range, text: str) -> "Prompt | None":
        """The prompt with the words in `span` changed to `text`, or None if its syntax would not survive that."""
        texts = [piece.text for piece in self.pieces]
        inside = self._merge(span, text) if any(self.pieces[i].is_syntax for i in span) else text
        if inside is None:
            return None
        result = Prompt("".join([*texts[: span.start], inside, *texts[span.stop :]]), self.names)
        return result if result.syntax == self.syntax else None

    def _merge(self, span: range, text: str) -> str | None:
        """Puts new words where the words that they replace stood, so weights stay on their words."""
        old = [i for i in span if self.pieces[i].kind not in (Kind.SPACE, Kind.SYNTAX)]
        new = list(re.finditer(rf"{WORD.pattern}|\S", text))
        texts = {i: self.pieces[i].text for i in span}
        before = ["," if self.pieces[i].kind is Kind.DIVIDER else texts[i].lower() for i in old]
        matcher = SequenceMatcher(None, before, [token[0].lower() for token in new], autojunk=False)
        opening = ""
        for change, first, last, start, stop in matcher.get_opcodes():
            if change == "equal":
                continue
            added = text[new[start].start() : new[stop - 1].end()] if stop > start else ""
            replaced = [i for i in old[first:last] if not self.pieces[i].is_syntax]
            between = range(replaced[0], replaced[-1]) if replaced else ()
            crosses_weights = any(self.pieces[i].kind is Kind.SYNTAX and texts[i][0] in "()[]:" for i in between)
            if (
                added
                and crosses_weights
                and "".join(words_of(added.replace("-", ""))) == "".join(words_of(" ".join(texts[i] for i in replaced)))
            ):
                return None  # words that are joined would have to share one weight
            texts.update(dict.fromkeys(replaced, ""))
            gap = " " if added[:1].isalnum() else ""
            if replaced:
                texts[replaced[0]] = added if self.pieces[replaced[0]].kind is Kind.WORD else gap + added
            elif first:
                texts[old[first - 1]] += gap + added
            elif added:
                opening = f"{added} "
        return re.sub(r" +(?= |:[\d.]+\)|\))|(?<=\() +", "", opening + "".join(texts.values()))
