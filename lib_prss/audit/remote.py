"""Has a running WebUI answer a survey's pieces."""

import re
from base64 import b64decode, b64encode
from collections.abc import Mapping
from dataclasses import dataclass, replace
from io import BytesIO
from typing import Any

import requests

from ..errors import PrssError, Refused
from .entries import Omission, Picture
from .ranking import Result
from .recollection import Recalled
from .request import PICTURES_ROUTE, ROUTE, SIDES, SIZE
from .survey import Answers, Piece, Subject

# An answer may wait for any number of jobs, so only connecting has a limit.
TIMEOUT = (10, None)
ADVICE = {
    401: "Set PRSS_WEBUI_AUTH to user:password.",
    404: "Check the address, that PRSS is installed and up to date, and that the WebUI was started with --api.",
}


def _as_sent(picture: Picture) -> dict[str, Any]:
    """As a PNG, since the WebUI may read fewer formats."""
    picture.open().save(content := BytesIO(), "PNG", compress_level=1)
    sides = (min(max(side // SIDES.step * SIDES.step, SIDES[0]), SIDES[-1]) for side in picture.size or ())
    sent = {"image": b64encode(content.getvalue()).decode(), "prompt": picture.prompt, "restored": picture.restored}
    return {**sent, **dict(zip(SIZE, sides, strict=False))}


@dataclass(frozen=True)
class Remote:
    """An answer is short of results if someone has interrupted the WebUI."""

    address: str
    login: str | None
    # For every request.
    settings: Mapping[str, Any]

    def _post(self, route: str, body: Mapping[str, Any]) -> tuple[list[dict[str, Any]], Subject | None, list[str]]:
        user, _, password = (self.login or "").partition(":")
        address, login = self.address.rstrip("/") + route, (user, password) if self.login else None
        try:
            response = requests.post(address, json={**self.settings, **body}, auth=login, timeout=TIMEOUT)
        except requests.RequestException as error:
            raise PrssError(f"Cannot reach the WebUI. Give an address such as http://127.0.0.1:7860. {error}") from None
        try:
            if response.status_code == Refused.status:
                raise Refused(str(response.json()["detail"]))
            if not response.ok:
                reason = ADVICE.get(response.status_code, response.text[:500])
                raise PrssError(f"The WebUI answered {response.status_code}. {reason}")
            answer = response.json()
            subject = Subject(*map(answer.get, Subject._fields)) if "checkpoint" in answer else None
            return answer["results"], subject, answer["notes"]
        except (ValueError, KeyError, TypeError, AttributeError):
            raise PrssError(f"The answer is not PRSS's. {ADVICE[404]}") from None

    def score(self, piece: Piece[str]) -> Answers[str, Result]:
        try:
            found, subject, notes = self._post(ROUTE, {"prompts": piece.questions})
        except Refused as error:  # the WebUI names one prompt, which must not cost the others
            if not (named := re.match(r"prompts\[(\d+)\]: (.*)", str(error), re.DOTALL)):
                raise
            others = list(piece.questions)
            fault = {others.pop(int(named[1])): Omission(named[2])}
            answers = self.score(Piece(piece.tags, others)) if others else Answers[str, Result]({})
            return replace(answers, results={**fault, **answers.results})
        return Answers({own["prompt"]: Result(*(own[key] for key in Result._fields)) for own in found}, subject, notes)

    def recall(self, piece: Piece[Picture]) -> Answers[Picture, Recalled]:
        results, sent = dict[Picture, Recalled | Omission](), {}
        for picture in piece.questions:
            try:
                sent[picture] = _as_sent(picture)
            except Refused as error:
                results[picture] = Omission(str(error))
        if not sent:
            return Answers(results)
        try:
            found, subject, notes = self._post(PICTURES_ROUTE, {"pictures": list(sent.values())})
        except Refused as error:
            return Answers(results | self._refused(piece, list(sent), str(error)))
        for picture, own in zip(sent, found, strict=False):
            restored = b64decode(own["restored"]) if "restored" in own else None
            results[picture] = Recalled(own["score"], own["threshold"], own["flagged"], restored)
        return Answers(results, subject, notes)

    def _refused(self, piece: Piece[Picture], sent: list[Picture], why: str) -> dict[Picture, Recalled | Omission]:
        """The WebUI names the first picture that it cannot judge, which must not cost the others."""
        place = next((place for place in range(len(sent)) if why.startswith(f"pictures[{place}]")), None)
        if place is None:
            raise Refused(why)
        fault = Omission(sent[place].name + why.removeprefix(f"pictures[{place}]"))
        return {sent.pop(place): fault, **self.recall(Piece(piece.tags, sent)).results}
