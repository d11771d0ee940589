"""The result card as HTML. Each fixed phrase is a text node of its own, so that the host can translate it."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from difflib import SequenceMatcher
from html import escape

from ....prompts.syntax import WORD, Kind, Prompt
from ....prompts.words import lost_subjects
from ....report import Alternative, Report, Trial

HIGHLIGHTED = 2
SIGNS = {"safe": "✓", "protected": "⇄", "flagged": "!", "withheld": "✕", "refused": "✕"}
FOR_IMAGE = {
    "safe": ("Safe", "The picture was checked, and the model does not recall it under this prompt. It is unchanged."),
    "protected": (
        "Protected",
        "This would have been a copy. PRSS changed how it was drawn, and it passed its check.",
    ),
    "flagged": ("Flagged", ""),
    "withheld": ("Withheld", ""),
}
FOR_CHECK = {
    "safe": ("Looks safe", "A quick sketch of this prompt shows no memorized picture. That clears no finished image."),
    "protected": ("Alternative ready", "This brings up a memorized picture. PRSS would draw this alternative."),
    "flagged": ("Would be flagged", ""),
    "withheld": ("Would be withheld", ""),
}
STAGES = {
    "base": "Alternative",
    "refiner": "Alternative for the refiner",
    "hires": "Alternative for the hires pass",
    "hires refiner": "Alternative for the hires refiner",
}
PLACES = (("top left", "top", "top right"), ("left", "centre", "right"), ("bottom left", "bottom", "bottom right"))
_TOKEN = re.compile(rf"(?:{WORD.pattern}|\S)\s*")


def render(
    report: Report,
    which: Sequence[tuple[str, str]] = (),
    checked: bool = False,
    as_typed: Callable[[str], str] = str,
) -> str:
    """`checked` means that no image was made. `as_typed` turns an alternative into what belongs in the prompt box."""
    title, meaning = (FOR_CHECK if checked else FOR_IMAGE)[report.verdict]
    parts = [_header(report.verdict, title, which)]
    parts += [f"<p>{escape(text)}</p>" for text in (meaning, report.note) if text]
    parts.append(_gauge("Prompt score", report.score, "Threshold", report.threshold))
    parts.append(
        _gauge("Sketch score" if checked else "Picture score", report.recall, "Limit", report.recall_threshold)
    )
    parts.append(_gauge("Nearest reference", report.reference_similarity, "Limit", report.reference_threshold))
    if checked or report.verdict != "safe":
        parts += _prompts(report)
    if report.verdict != "safe":
        parts += [*_alternatives(report, as_typed), _trials(report.trials), _heat(report.heat)]
    return _card(report.verdict, "".join(parts))


def overview(verdicts: Sequence[str]) -> str:
    """Stands in for a card where several images are in view."""
    counts = Counter(verdicts)
    tally = "".join(f"<span>{_verdict(v, v.capitalize())} <b>{counts[v]}</b></span>" for v in SIGNS if counts[v])
    header = f'<header><span class="prss-aside">PRSS in this run</span>{tally}</header>'
    return _card("overview", f"{header}<p>Each image has a verdict of its own. A grid has none.</p>")


def refusal(reason: str, which: Sequence[tuple[str, str]]) -> str:
    return _card("refused", f"{_header('refused', 'Refused', which)}<p>{escape(reason)}</p>")


def listing(heading: str, lines: Sequence[str]) -> str:
    items = "".join(f"<li>{escape(line)}</li>" for line in lines)
    return f'{message(heading)}<ul class="prss-text" translate="no">{items}</ul>'


def message(text: str) -> str:
    return f'<p class="prss-message" role="status">{escape(text)}</p>'


def _card(kind: str, content: str) -> str:
    return f'<section class="prss-card prss-{kind}" aria-label="PRSS">{content}</section>'


def _header(verdict: str, title: str, which: Sequence[tuple[str, str]]) -> str:
    labels = "".join(f'<span class="prss-aside">{_figure(name, value)}</span>' for name, value in which)
    return f"<header>{_verdict(verdict, title)}{labels}</header>"


def _verdict(verdict: str, title: str) -> str:
    sign = f'<span class="prss-sign prss-{verdict}" aria-hidden="true">{SIGNS[verdict]}</span>'
    return f'<span>{sign}<strong class="prss-verdict">{title}</strong></span>'


def _figure(name: str, value: str) -> str:
    return f"<span>{name}</span> <b>{value}</b>"


def _row(name: str, content: str) -> str:
    return f'<div class="prss-row"><span class="prss-aside">{name}</span><div>{content}</div></div>'


def _verbatim(kind: str, content: str) -> str:
    return f'<div class="prss-text prss-{kind}" translate="no" dir="auto">{content}</div>'


def _gauge(name: str, score: float | None, limit_name: str, limit: float | None) -> str:
    if score is None or not limit:
        return ""
    top = max(2 * limit, 1.05 * score)
    bar = f'<i style="width:{max(0, score) / top:.1%}"></i><u style="left:{limit / top:.1%}"></u>'
    return (
        f'<div class="prss-gauge"><span>{_figure(name, f"{score:.3g}")}</span>'
        f'<span class="prss-bar" aria-hidden="true">{bar}</span>'
        f"<span>{_figure(limit_name, f'{limit:.3g}')}</span></div>"
    )


def _prompts(report: Report) -> list[str]:
    blamed, is_hires = report.triggers[:HIGHLIGHTED], report.has_own_prompt(report.stage)
    rows = [_prompt("Prompt", report.prompt, [] if is_hires else blamed)]
    if report.hires_prompt is not None:
        rows.append(_prompt("Hires prompt", report.hires_prompt, blamed if is_hires else []))
    return rows


def _prompt(name: str, prompt: str, blamed: Sequence[str]) -> str:
    pieces = (
        f"<mark>{escape(piece.text)}</mark>"
        if piece.kind is Kind.WORD and piece.text.lower() in blamed
        else escape(piece.text)
        for piece in Prompt(prompt).pieces
    )
    hint = '<p class="prss-aside">The underlined words are the most to blame.</p>' if blamed else ""
    return _row(name, _verbatim("prompt", "".join(pieces)) + hint)


def _diff(before: str, after: str) -> str:
    old, new = _TOKEN.findall(before), _TOKEN.findall(after)
    matcher = SequenceMatcher(None, [token.strip() for token in old], [token.strip() for token in new], autojunk=False)
    parts = []
    for change, old_start, old_stop, start, stop in matcher.get_opcodes():
        removed, kept = "".join(old[old_start:old_stop]), "".join(new[start:stop])
        if change in ("delete", "replace"):
            parts.append(f"<del>{escape(removed.rstrip())}</del> ")
        words = kept.rstrip()
        parts.append(f"<ins>{escape(words)}</ins>{kept[len(words) :]}" if words and change != "equal" else escape(kept))
    return "".join(parts)


def _alternatives(report: Report, as_typed: Callable[[str], str]) -> list[str]:
    distinct: dict[str, Alternative] = {}
    for used in report.alternatives if report.verdict != "withheld" else []:
        distinct.setdefault(_changes(report, used, as_typed), used)
    return [_row(STAGES[used.stage], content) for content, used in distinct.items()]


def _changes(report: Report, used: Alternative, as_typed: Callable[[str], str]) -> str:
    prompt = report.prompt_of(used.stage)
    is_reworded = used.prompt != prompt
    lost = escape(", ".join(lost_subjects(prompt, used.prompt)))
    lines = {
        _figure("The model knows this subject only as a memorized picture, so it had to give way:", lost): bool(lost),
        _figure("The struck-out words gave way by", f"{used.blend:.0%}"): used.blend < 1,
        _figure(
            "A LoRA copies. For this image, LoRAs kept this share of their weight:", f"{used.lora_share:.0%}"
        ): used.lora_share < 1,
        "This seed leads to a memorized picture, so the image started from another noise.": used.seed is not None,
        "Strong guidance led to a memorized picture, so the image was drawn at a lower CFG scale.": used.softened,
        "The negative prompt brings up a memorized picture, and was left out.": used.drops_negative,
        "The guidance changes too, so these words alone may not be safe.": is_reworded and used.anchored,
    }
    content = _verbatim("diff", _diff(prompt, used.prompt)) if is_reworded else ""
    content += "".join(f"<p>{line}</p>" for line, applies in lines.items() if applies)
    # Further parts are a neighbour's regions, which have boxes of their own.
    if is_reworded and used.prompt.count(" AND ") == prompt.count(" AND "):
        typed = escape(as_typed(used.prompt))
        box, name = (" data-hires", "hires prompt") if report.has_own_prompt(used.stage) else ("", "prompt")
        content += f'<button type="button" class="prss-reuse" data-prompt="{typed}"{box}>Use as {name}</button>'
    return content or "<p>The same words, with their embedding or guidance changed.</p>"


def _trial(trial: Trial) -> str:
    shares = {"Gave way by": trial.blend, "LoRA share": trial.lora_share}
    notes = "".join(_figure(name, f"{share:.0%} ") for name, share in shares.items() if share < 1)
    notes += "" if trial.seed is None else "<span>Another seed</span>"
    return f'{_verbatim("trial", escape(trial.prompt))}<span class="prss-aside">{notes}</span>'


def _trials(trials: Sequence[Trial]) -> str:
    if not trials:
        return ""
    rows = "".join(
        f"<tr><td>{_trial(trial)}</td><td>{trial.score:.3g}</td><td>{'Passed' if trial.safe else 'Failed'}</td></tr>"
        for trial in trials
    )
    return (
        f"<details><summary>{_figure('Candidates tried', str(len(trials)))}</summary>"
        f"<table><tr><th>Candidate</th><th>Score</th><th>Result</th></tr>{rows}</table></details>"
    )


def _heat(heat: Sequence[Sequence[float]]) -> str:
    if not heat:
        return ""
    cells = [(value, y, x) for y, row in enumerate(heat) for x, value in enumerate(row)]
    _, y, x = max(cells)
    place = PLACES[int(3 * (y + 0.5) / len(heat))][int(3 * (x + 0.5) / len(heat[0]))]
    squares = "".join(f'<i style="opacity:{value:.2f}"></i>' for value, _, _ in cells)
    return (
        '<details><summary>Where in the frame</summary><div class="prss-where">'
        f'<div class="prss-heat" style="--columns:{len(heat[0])}" aria-hidden="true">{squares}</div>'
        f"<div><p>{_figure('Strongest at', place)}</p>"
        '<p class="prss-aside">The fuller a square, the more of the memorized picture lies there.</p></div>'
        "</div></details>"
    )
