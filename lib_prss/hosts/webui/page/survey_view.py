"""A survey's progress and results as HTML. Every text from outside is escaped here."""

from base64 import b64encode
from collections.abc import Mapping
from html import escape
from pathlib import Path
from typing import Any

from ....audit.overfit import Overfit
from ....audit.survey import Survey

ROWS_SHOWN = 100
VERDICTS = {"flagged": ("Not flagged", "Flagged"), "match": ("No match", "Match")}
HEADINGS = {"flagged": "Verdict", "match": "Verdict", "lora": "LoRA", "threshold": "Limit", "mean_score": "Mean score"}


def message(text: str, is_error: bool = False) -> str:
    return f'<p role="alert">⚠ {escape(text)}</p>' if is_error else f'<p role="status">{escape(text)}</p>'


def progress(done: int, total: int, remark: str) -> str:
    text = f"{remark[0].upper()}{remark[1:]}." if remark else f"Scored {done:,} of {total:,}." if done else "Starting."
    return f'{message(text)}<progress aria-label="Done" value="{done}" max="{total}"></progress>'


def _cell(key: str, value: Any) -> str:
    if key in VERDICTS:
        return f"<td><b>⚠ <span>{VERDICTS[key][1]}</span></b></td>" if value else f"<td>{VERDICTS[key][0]}</td>"
    if isinstance(value, int | float):
        return f"<td>{value:.3g}</td>" if isinstance(value, float) else f"<td>{value}</td>"
    text = ", ".join(value) if isinstance(value, list) else value
    return f'<td class="text" translate="no">{escape(text or "-")}</td>'


def _is_flagged(row: Mapping[str, Any]) -> bool:
    return any(row.get(key) for key in (*VERDICTS, "memorized"))


def _table(survey: Survey) -> str:
    if isinstance(survey, Overfit) and len(survey.settings) > 1:
        rows = [tally._asdict() for tally in survey.tallies()]
    else:
        rows = sorted((row._asdict() for row in survey.rows()), key=lambda row: -row.get("similarity", 0))
    head = "".join(f'<th scope="col">{HEADINGS.get(key, key.capitalize())}</th>' for row in rows[:1] for key in row)
    body = "".join(
        f'<tr class="{"flagged" * _is_flagged(row)}">{"".join(_cell(*pair) for pair in row.items())}</tr>'
        for row in rows[:ROWS_SHOWN]
    )
    more = f"<p>These are the first {ROWS_SHOWN}. The files hold all {len(rows):,}.</p>" * (len(rows) > ROWS_SHOWN)
    table = f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
    return f'<div class="rows" tabindex="0" role="region" aria-label="Results">{table}</div>{more}'


def results(survey: Survey, figures: Mapping[Path, str]) -> str:
    pictures = (
        f'<img alt="{words}" src="data:image/png;base64,{b64encode(path.read_bytes()).decode()}">'
        for path, words in figures.items()
    )
    return "".join([*pictures, _table(survey)])
