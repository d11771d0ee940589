"""A scripted OpenAI-compatible server on loopback."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


@dataclass(frozen=True)
class Request:
    path: str
    headers: dict[str, str]  # Names in lower case.
    body: Any


@dataclass
class ChatServer:
    """Use in a `with` block. The fields script the answer, and may be changed between requests."""

    reply: str | None = ""
    status: int = 200
    delay: float = 0.0  # Seconds before the answer starts.
    trickle: float = 0.0  # Seconds between the bytes of the body.
    raw_body: bytes | str | None = None  # Sent in place of a completion.
    finish_reason: str = "stop"
    refusal: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    requests: list[Request] = field(default_factory=list, init=False)
    hung_up: threading.Event = field(default_factory=threading.Event, init=False)  # A client left mid-answer.

    def __enter__(self) -> "ChatServer":
        script = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                try:
                    script._answer(self)
                except ConnectionError:
                    script.hung_up.set()

            def log_message(self, format: str, *args: Any) -> None:
                pass

        self._closing = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.address = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, handler: BaseHTTPRequestHandler) -> None:
        headers = {name.lower(): value for name, value in handler.headers.items()}
        self.requests.append(
            Request(handler.path, headers, json.loads(handler.rfile.read(int(headers["content-length"]))))
        )
        body = self._body()
        if self._closing.wait(self.delay):
            return
        handler.send_response(self.status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(body), **self.headers}.items():
            handler.send_header(name, str(value))
        handler.end_headers()
        for piece in [bytes([byte]) for byte in body] if self.trickle else [body]:
            if self._closing.wait(self.trickle):
                return
            handler.wfile.write(piece)

    def _body(self) -> bytes:
        if self.raw_body is not None:
            return self.raw_body.encode() if isinstance(self.raw_body, str) else self.raw_body
        if self.status != 200:
            return json.dumps({"error": {"message": self.reply}}).encode()
        message = {"role": "assistant", "content": self.reply, "refusal": self.refusal}
        choice = {"index": 0, "message": message, "finish_reason": self.finish_reason}
        completion = {"id": "1", "object": "chat.completion", "created": 0, "model": "scripted", "choices": [choice]}
        return json.dumps(completion).encode()
