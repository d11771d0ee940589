"""PRSS's routes. The host guards only its own, so these ask for its logins themselves."""

from secrets import compare_digest
from typing import Any

from fastapi import APIRouter, Depends, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPBasic
from modules import initialize_util, shared

from ....audit.ranking import Audit
from ....audit.request import MOST_BYTES, ROUTE, answer, parse_request
from ....errors import PrssError
from ..auditing import score_in_turns
from .schema import report_schema


def _has_session(request: Request) -> bool:
    """Whether this browser has logged in to the page."""
    tokens = getattr(request.app, "tokens", {})
    # Gradio ends the cookie's name in several ways.
    return any(name.startswith("access-token") and token in tokens for name, token in request.cookies.items())


def _login_check() -> Any:
    """Asks for --api-auth if that is set, and otherwise for the page's login if there is one."""
    api_auth = shared.cmd_opts.api_auth
    logins = api_auth.split(",") if api_auth else [":".join(pair) for pair in initialize_util.get_gradio_auth_creds()]

    async def check(request: Request) -> None:
        if not logins or (not api_auth and _has_session(request)):
            return
        sent = await HTTPBasic()(request)
        if not any(compare_digest(f"{sent.username}:{sent.password}".encode(), login.encode()) for login in logins):
            raise HTTPException(401, "Incorrect username or password", {"WWW-Authenticate": "Basic"})

    return Depends(check)


def _audit(body: bytes) -> dict[str, Any]:
    entries, size, options = parse_request(body)
    audit = Audit(entries)
    for _ in score_in_turns(audit, size, options):
        pass
    return answer(audit)


async def audit_prompts(request: Request) -> Any:
    """Scores `{"prompts": [...], "width": 512, "height": 512}` on the loaded checkpoint, without drawing."""
    body = bytearray()
    async for piece in request.stream():
        # The excess is read and dropped: a client that is cut off while sending never sees the reason.
        body += piece if len(body) <= MOST_BYTES else b""
    try:
        return await run_in_threadpool(_audit, bytes(body))
    except PrssError as error:
        raise HTTPException(error.status, error.detail) from None


def add_routes(app: Any) -> None:
    router = APIRouter(dependencies=[_login_check()], tags=["PRSS"])
    router.add_api_route(ROUTE, audit_prompts, methods=["POST"])
    router.add_api_route("/prss/v1/schema", report_schema, methods=["GET"])
    app.include_router(router)
