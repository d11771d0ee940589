"""PRSS's routes. The host guards only its own, so these ask for its logins themselves."""

from collections.abc import Callable
from secrets import compare_digest
from typing import Any

from fastapi import APIRouter, Depends, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPBasic
from modules import initialize_util, shared

from ....audit import request as bodies
from ....errors import PrssError
from . import surveys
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


SURVEYS = {
    bodies.ROUTE: (surveys.audit_prompts, bodies.MOST_BYTES),
    bodies.PICTURES_ROUTE: (surveys.recall_pictures, bodies.MOST_PICTURE_BYTES),
    bodies.OVERFIT_ROUTE: (surveys.report_overfit, bodies.MOST_PICTURE_BYTES),
    bodies.COMPARE_ROUTE: (surveys.compare_pictures, bodies.MOST_PICTURE_BYTES),
}


def _endpoint(work: Callable[[bytes], Any], most_bytes: int) -> Callable[[Request], Any]:
    async def answer(request: Request) -> Any:
        body = bytearray()
        async for piece in request.stream():
            # The excess is read and dropped: a client that is cut off while sending never sees the reason.
            body += piece if len(body) <= most_bytes else b""
        try:
            return await run_in_threadpool(work, bytes(body))
        except PrssError as error:
            raise HTTPException(error.status, error.detail) from None

    return answer


def add_routes(app: Any) -> None:
    router = APIRouter(dependencies=[_login_check()], tags=["PRSS"])
    for route, (work, most_bytes) in SURVEYS.items():
        about = {"name": work.__name__, "description": work.__doc__}
        router.add_api_route(route, _endpoint(work, most_bytes), methods=["POST"], **about)
    router.add_api_route("/prss/v1/schema", report_schema, methods=["GET"])
    app.include_router(router)
