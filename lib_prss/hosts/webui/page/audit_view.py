"""An audit's progress and results as HTML. Every text from outside is escaped here."""

from base64 import b64encode
from html import escape
from pathlib import Path

from ....audit.ranking import Audit, Row

ROWS_SHOWN = 100


def message(text: str, is_error: bool = False) -> str:
    return f'<p role="alert">⚠ {escape(text)}</p>' if is_error else f'<p role="status">{escape(text)}</p>'


def progress(done: int, total: int) -> str:
    text = f"Scored {done:,} of {total:,}." if done else "Starting. A checkpoint's first audit calibrates it, once."
    return f'{message(text)}<progress aria-label="Prompts scored" value="{done}" max="{total}"></progress>'


def _row(row: Row) -> str:
    kind, verdict = ("flagged", "<b>⚠ <span>Flagged</span></b>") if row.flagged else ("", "Not flagged")
    texts = "".join(f'<td class="text">{escape(text)}</td>' for text in (row.prompt, row.source))
    return f'<tr class="{kind}"><td>{row.rank}</td><td>{verdict}</td><td>{row.score:#.3g}</td>{texts}</tr>'


def results(audit: Audit, histogram: Path) -> str:
    rows, picture = audit.ranked(), b64encode(histogram.read_bytes()).decode()
    alt = f"Histogram of the scores, with the threshold marked at {rows[0].threshold:.3g}"
    head = "".join(f'<th scope="col">{name}</th>' for name in ("Rank", "Verdict", "Score", "Prompt", "Source"))
    more = f"<p>These are the highest {ROWS_SHOWN}. The files hold all {len(rows):,}.</p>"
    return (
        f'<img alt="{alt}" src="data:image/png;base64,{picture}">'
        '<div class="rows" tabindex="0" role="region" aria-label="Prompts by score">'
        f"<table><thead><tr>{head}</tr></thead><tbody>{''.join(map(_row, rows[:ROWS_SHOWN]))}</tbody></table></div>"
        f"{more if len(rows) > ROWS_SHOWN else ''}"
    )
