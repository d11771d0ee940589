"""Finds the candidates in a chat model's reply, whatever shape it chose."""

import json
import re

_FENCE = re.compile(r"\s*(```|~~~)[\w+-]*\s*")
# A marker needs a space after it, so that "3.5 inch disk" keeps its number.
_MARKER = re.compile(r"(?:[-*+•\u2013\u2014]|(?:\*\*)?\(?\d{1,3}[.):](?:\*\*)?)(?:\s+|$)")
_HEADING = re.compile(r"#+\s.*|.*:\**")
_CHATTER = re.compile(
    r"(?:sure|certainly|of course|okay)[,!.](?: here\b.*)?|let me know if\b.*|i hope (?:this|these) help.*"
    r"|here (?:are|is)\b.*\b(?:rewording|rewrite|way|version|alternative|variation|paraphrase|caption)s?\b.*",
    re.IGNORECASE,
)
_REFUSAL = re.compile(
    r"(?:i(?:'m| am) (?:\w+ )?(?:sorry|afraid|unable|not able)|sorry[,.]|i apologi[sz]e|as an ai\b"
    r"|(?:unfortunately,? )?i (?:can't|cannot|can not|won't|will not|must decline))",
    re.IGNORECASE,
)
_JSON_START = re.compile(r'^\s*(?:```\w*\s*)?(?:\{\s*"[^"\n]*"\s*:\s*)?\[\s*(?=["{\]])', re.MULTILINE)
_JSON_TOKEN = re.compile(r'("(?:[^"\\\n]|\\.)*")(\s*:)?|\]')
_WRAPPERS = [('"', '"'), ("'", "'"), ("“", "”"), ("\u2018", "\u2019"), ("«", "»"), ("**", "**"), ("`", "`")]


def parse_reply(text: str, cut_off: bool) -> list[str]:
    """The distinct candidates in order. `cut_off` says that the server ended the reply at its token limit."""
    text = _without_thoughts(text)
    start = _JSON_START.search(text)
    items = _json_items(text[start.end() :]) if start else _lines(text, cut_off)

    distinct: dict[str, str] = {}
    for item in items:
        candidate = _unwrap(" ".join(item.encode(errors="ignore").decode().split()))  # JSON allows lone surrogates.
        if any(character.isalnum() for character in candidate):
            distinct.setdefault(candidate.casefold().rstrip("."), candidate)
    return list(distinct.values())


def is_refusal(text: str) -> bool:
    """Whether the reply opens by declining."""
    return _REFUSAL.match(_without_thoughts(text).strip().replace("\u2019", "'")) is not None


def _without_thoughts(text: str) -> str:
    # Some templates open the <think> block in the prompt, and a cut-off reply may never close it.
    return text.rpartition("</think>")[2].partition("<think>")[0]


def _json_items(text: str) -> list[str]:
    """The string values up to the list's end. Read one by one, so that a cut-off list still gives its whole items."""
    items = []
    for token in _JSON_TOKEN.finditer(text):
        if token[0] == "]":
            break
        string, is_key = token.groups()
        if not is_key:
            try:
                items.append(json.loads(string, strict=False))
            except ValueError:
                continue
    return items


def _lines(text: str, cut_off: bool) -> list[str]:
    if cut_off:
        text = text.rpartition("\n")[0]
    lines = text.splitlines()
    fences = [index for index, line in enumerate(lines) if _FENCE.fullmatch(line)]
    if len(fences) in (1, 2) and any(line.strip() for line in lines[fences[0] + 1 :]):
        lines = lines[fences[0] : fences[1] if len(fences) == 2 else None]
    lines = [line.strip() for line in lines if not _FENCE.fullmatch(line)]

    # Where there is a list, whatever stands outside it is talk.
    listed = [line[marker.end() :] for line in lines if (marker := _MARKER.match(line))]
    if len(listed) > 1:
        return listed
    unmarked = [line[marker.end() :] if (marker := _MARKER.match(line)) else line for line in lines]
    return [line for line in unmarked if not _HEADING.fullmatch(line) and not _CHATTER.fullmatch(line)]


def _unwrap(text: str) -> str:
    """Without the quotes or emphasis round the whole of it. Those round a part belong to the caption."""
    for opening, closing in _WRAPPERS:
        inner = text.rstrip(",.")
        if inner.startswith(opening) and inner[len(opening) :].endswith(closing):
            inner = inner[len(opening) : -len(closing)]
            if closing not in re.sub(r"(?<=\w)['\u2019](?=\w)", "", inner):
                return _unwrap(inner.strip())
    return text
