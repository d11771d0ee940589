"""Rewrites by OpenAI or a compatible chat server."""

import asyncio
import base64
import json
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit, urlunsplit

from ...waiting import POLL_SECONDS, wait_for
from . import Passage, RewriterError
from .replies import is_refusal, parse_reply

OLDEST_OPENAI = "1.40"
# The client reads the last of these back, to tell how to hand over the response.
_PLAIN_HEADERS = {"host", "accept", "content-length", "content-type", "user-agent", "x-stainless-raw-response"}
_STATUS_CAUSES = {
    401: "did not accept the API key",
    403: "denied access with this API key",
    404: "does not know this address or model",
    429: "is limiting the rate of requests",
}


@dataclass(frozen=True)
class ChatRewriter:
    address: str = field(repr=False)  # The base URL, which may hold a password.
    model: str
    key: str = field(default="", repr=False)
    deadline: float = 20.0  # Seconds for the whole exchange.
    name = "chat"

    def rewrite(self, passage: Passage, count: int, check_cancelled: Callable[[], None]) -> list[str]:
        if not self.model.strip():
            raise RewriterError("no chat model is set")
        status, body = self._ask(_instruction(passage, count), check_cancelled)
        reply, cut_off = _read_completion(status, body)
        # A caption can itself read like a refusal, and then its rewrites do too.
        if is_refusal(reply) and not is_refusal(passage.text):
            raise RewriterError("the chat model refused")
        candidates = parse_reply(reply, cut_off)
        if not candidates:
            raise RewriterError("the chat model's reply was empty")
        return [text for text in candidates if text.casefold() != passage.text.casefold()][:count]

    def _ask(self, instruction: str, check_cancelled: Callable[[], None]) -> tuple[int, bytes]:
        """The status and body of one completion."""
        url, query, login = _endpoint(self.address.strip(), self.key.strip())
        try:
            import openai
        except ImportError:
            raise RewriterError("the openai package is not installed") from None
        if not hasattr(openai, "DefaultAsyncHttpxClient"):  # another extension may hold it back
            raise RewriterError(f"the installed openai package is too old; chat needs version {OLDEST_OPENAI} or later")

        abandoned, end = threading.Event(), time.monotonic() + self.deadline

        async def exchange() -> tuple[int, bytes]:
            post = asyncio.create_task(_post(openai, url, query, login, self.model.strip(), instruction))
            while not post.done() and not abandoned.is_set():
                await asyncio.wait([post], timeout=POLL_SECONDS)
            post.cancel()  # Hangs up, so that the server stops generating.
            return await post

        def check_waiting() -> None:
            check_cancelled()
            if time.monotonic() >= end:
                raise RewriterError(f"the chat server did not answer within {self.deadline:g} s")

        try:
            outcome = wait_for(lambda: asyncio.run(exchange()), check_waiting)
        finally:
            abandoned.set()

        # The client's errors quote the URL, the headers and the server, so only their type is passed on.
        error = outcome.exception()
        if isinstance(error, openai.APIConnectionError):
            raise RewriterError("the chat server could not be reached, or hung up")
        if error is not None:
            raise RewriterError(f"the chat request failed ({type(error).__name__})")
        return outcome.result()


def _instruction(passage: Passage, count: int) -> str:
    blamed = ", ".join(passage.triggers[:6])
    return (
        f"Reword the picture caption below in {count} different ways. Each must describe the same picture: "
        "keep the subject, every colour, every count and every negation, and add nothing. "
        + (f"Above all, vary or move these words: {blamed}. " if blamed else "")
        + "Answer in the caption's language, with one rewording on each line and nothing else.\n\n"
        f"Caption: {passage.text}"
    )


def _endpoint(address: str, key: str) -> tuple[str, dict[str, str], dict[str, str]]:
    """The base URL without its credentials, which httpx would log; its query; and the header that logs in, if any."""
    if not address:
        raise RewriterError("no chat server address is set")
    try:
        parts = urlsplit(address)
    except ValueError:
        parts = urlsplit("")
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise RewriterError("the chat server address is not an http:// or https:// URL")
    if not re.fullmatch(r"[ -~]*", key):
        raise RewriterError("the API key holds a character that cannot be sent")

    # Azure's portal gives out the whole address of a completion, with a query, and wants the key under another name.
    path, query = parts.path.rstrip("/").removesuffix("/chat/completions"), dict(parse_qsl(parts.query))
    url = urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], path, "", ""))
    if key:
        return url, query, {"api-key": key} if "api-version" in query else {"Authorization": f"Bearer {key}"}
    if parts.username:
        login = unquote(f"{parts.username}:{parts.password or ''}")
        return url, query, {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}
    return url, query, {}


async def _post(
    openai: ModuleType, url: str, query: dict[str, str], login: dict[str, str], model: str, instruction: str
) -> tuple[int, bytes]:
    async def set_headers(request: Any) -> None:
        # The client adds ids and headers from the environment that were not meant for this server.
        for header in set(request.headers) - _PLAIN_HEADERS:
            del request.headers[header]
        request.headers.update(login)

    http = openai.DefaultAsyncHttpxClient(event_hooks={"request": [set_headers]}, follow_redirects=False)
    async with openai.AsyncOpenAI(base_url=url, api_key="unset", max_retries=0, http_client=http) as client:
        try:
            # No n, temperature, token limit or response format: some server rejects or ignores each of them.
            response = await client.chat.completions.with_raw_response.create(
                model=model, messages=[{"role": "user", "content": instruction}], extra_query=query
            )
        except openai.APIStatusError as error:
            response = error.response
        return response.status_code, response.content


def _status_in(body: bytes) -> int | None:
    """OpenRouter answers 200, and puts the true status in the body, or in the choice that failed."""
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        answer = json.loads(body)
        code = int((answer.get("error") or answer["choices"][0]["error"])["code"])
        return code if 400 <= code < 600 else None
    return None


def _text_of(content: object) -> str:
    """Some servers send a list of parts, with the model's thoughts in parts of another type."""
    if isinstance(content, list):
        parts = (part for part in content if isinstance(part, dict) and part.get("type") == "text")
        return "".join(part["text"] for part in parts if isinstance(part.get("text"), str))
    return content if isinstance(content, str) else ""


def _read_completion(status: int, body: bytes) -> tuple[str, bool]:
    """The reply's text, and whether the server cut it off."""
    status = (_status_in(body) or status) if status == 200 else status
    if status == 402 or (status == 429 and b"insufficient_quota" in body):
        raise RewriterError(f"the chat account is out of quota (HTTP {status})")
    if status >= 300:
        general = "failed" if status >= 500 else "rejected the request" if status >= 400 else "has moved"
        raise RewriterError(f"the chat server {_STATUS_CAUSES.get(status, general)} (HTTP {status})")
    try:
        choice = json.loads(body)["choices"][0]
        message, finish = choice["message"], choice.get("finish_reason")
        content, refusal = message.get("content"), message.get("refusal")
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise RewriterError("the server's answer is not a chat completion; does its address end in /v1?") from None
    if refusal or finish == "content_filter":
        raise RewriterError("the chat model refused")
    return _text_of(content), finish == "length"
