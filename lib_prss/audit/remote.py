"""Has a running WebUI do the scoring."""

from collections.abc import Iterator, Mapping
from typing import Any

import requests

from ..errors import PrssError
from .ranking import Audit, Result, Subject
from .request import ROUTE

# Few enough that the longest prompts fit in a request, and that little is lost to an interruption.
PROMPTS_PER_REQUEST = 64
# An answer may wait for any number of jobs, so only connecting has a limit.
TIMEOUT = (10, None)
ADVICE = {
    401: "Set PRSS_WEBUI_AUTH to user:password.",
    404: "Check the address, that PRSS is installed, and that the WebUI was started with --api.",
}


def _ask(address: str, login: str | None, body: Mapping[str, Any]) -> tuple[list[Result], list[str], Subject | None]:
    user, _, password = (login or "").partition(":")
    try:
        response = requests.post(
            address.rstrip("/") + ROUTE, json=body, auth=(user, password) if login else None, timeout=TIMEOUT
        )
    except requests.RequestException as error:
        raise PrssError(f"Cannot reach the WebUI. Give an address such as http://127.0.0.1:7860. {error}") from None
    if not response.ok:
        reason = ADVICE.get(response.status_code, response.text[:500])
        raise PrssError(f"The WebUI answered {response.status_code}. {reason}")
    try:
        answer = response.json()
        # An older PRSS does not say what it scored on.
        subject = Subject(*(answer[key] for key in Subject._fields)) if "checkpoint" in answer else None
        results = [Result(*(found[key] for key in Result._fields)) for found in answer["results"]]
        return results, answer["notes"], subject
    except (ValueError, KeyError, TypeError):
        raise PrssError(f"The answer is not an audit. {ADVICE[404]}") from None


def score_remotely(audit: Audit, address: str, login: str | None, settings: Mapping[str, Any]) -> Iterator[None]:
    """Yields after each request. Ends early if someone interrupts the WebUI."""
    prompts = audit.prompts
    for start in range(0, len(prompts), PROMPTS_PER_REQUEST):
        sent = prompts[start : start + PROMPTS_PER_REQUEST]
        results, notes, subject = _ask(address, login, {"prompts": sent, **settings})
        if subject:
            audit.go_on_with(subject)
        audit.add(results)
        audit.notes.update(notes)
        yield
        if len(results) < len(sent):
            return
