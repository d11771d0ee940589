import base64
import logging
import socket
import sys
import traceback

import pytest

from lib_prss.errors import Cancelled
from lib_prss.mitigate.rewrite import Passage, RewriterError
from lib_prss.mitigate.rewrite.chat import ChatRewriter
from tests.chat_server import ChatServer

PASSAGE = Passage("a red fox in the snow", ("snow", "fox"))
KEY = "sk-very-secret"


@pytest.fixture
def server():
    with ChatServer(reply="1. a red fox amid snow\n2. in the snow, a red fox\n3. a red fox on snowy ground") as server:
        yield server


def rewrite(address, passage=PASSAGE, count=25, model="small", **settings):
    return ChatRewriter(address, model, **settings).rewrite(passage, count, lambda: None)


def test_one_portable_request_brings_all_candidates(server):
    assert rewrite(server.address, count=2, key=KEY) == ["a red fox amid snow", "in the snow, a red fox"]
    (request,) = server.requests
    assert request.path == "/v1/chat/completions"
    assert request.headers["authorization"] == f"Bearer {KEY}"
    assert set(request.body) == {"model", "messages"}
    assert request.body["model"] == "small"
    for part in (PASSAGE.text, "snow, fox", " 2 "):
        assert part in request.body["messages"][0]["content"]


def test_the_original_and_a_cut_off_line_are_dropped(server):
    server.reply, server.finish_reason = "A red fox in the snow\na red fox amid snow\na red f", "length"
    assert rewrite(server.address) == ["a red fox amid snow"]


def test_it_is_a_cache_key_that_prints_no_secret():
    rewriter = ChatRewriter("http://me:hunter2@localhost/v1", "small", KEY)
    assert rewriter.name == "chat"
    assert rewriter in {ChatRewriter("http://me:hunter2@localhost/v1", "small", KEY)}
    assert KEY not in repr(rewriter) and "hunter2" not in repr(rewriter)


@pytest.mark.parametrize("key", ["", KEY])
def test_nothing_is_taken_from_the_environment(server, monkeypatch, key):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "ambient")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: Bearer ambient\nX-Gateway: ambient")
    with ChatServer() as other:
        monkeypatch.setenv("OPENAI_BASE_URL", other.address)
        rewrite(server.address, key=key)
        with pytest.raises(RewriterError, match="no chat server address"):
            rewrite(" ")
    assert other.requests == []
    assert "ambient" not in str(server.requests)
    assert server.requests[0].headers.get("authorization") == (f"Bearer {key}" if key else None)


def test_a_login_in_the_address_is_sent_and_not_logged(server, caplog):
    with caplog.at_level(logging.INFO):
        rewrite(server.address.replace("//", "//me:hunter%402@"))
    assert server.requests[0].headers["authorization"] == f"Basic {base64.b64encode(b'me:hunter@2').decode()}"
    assert "hunter" not in caplog.text


def test_a_redirect_is_not_followed(server):
    with ChatServer() as other:
        server.status, server.headers = 307, {"Location": f"{other.address}/chat/completions"}
        with pytest.raises(RewriterError, match="moved"):
            rewrite(server.address, key=KEY)
    assert other.requests == []


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ({"status": 400}, "rejected the request"),
        ({"status": 401}, "API key"),
        ({"status": 403}, "denied access"),
        ({"status": 404}, "address or model"),
        ({"status": 429}, "rate"),
        ({"status": 429, "raw_body": '{"error": {"code": "insufficient_quota", "message": "verbatim"}}'}, "quota"),
        ({"status": 503, "raw_body": "<html>verbatim</html>"}, r"failed \(HTTP 503"),
        ({"raw_body": '{"error": "Unexpected endpoint or method. verbatim"}'}, "/v1"),
        ({"raw_body": b"\xff verbatim"}, "not a chat completion"),
        ({"raw_body": '{"choices": []}'}, "not a chat completion"),
        ({"raw_body": '{"choices": [{"message": "verbatim"}]}'}, "not a chat completion"),
        ({"reply": None, "refusal": "verbatim"}, "refused"),
        ({"finish_reason": "content_filter"}, "refused"),
        ({"reply": "I\u2019m sorry, but I can\u2019t help with that.\nverbatim"}, "refused"),
        ({"reply": "I can't reword that. Instead I could:\n- describe verbatim\n- suggest a topic"}, "refused"),
        ({"reply": None}, "empty"),
        ({"reply": "<think>verbatim", "finish_reason": "length"}, "empty"),
    ],
)
def test_a_fault_is_named_without_secrets_or_the_servers_words(script, cause):
    with ChatServer(**{"reply": f"verbatim {KEY}", **script}) as server, pytest.raises(RewriterError) as caught:
        rewrite(server.address.replace("//", "//me:" + "hunter" + "2@"), key=KEY)
    assert caught.match(cause)
    assert caught.value.__context__ is None or caught.value.__suppress_context__
    printed = "".join(traceback.format_exception(caught.value))
    assert not any(secret in printed for secret in (KEY, "verbatim", "hunter2"))
    assert len(server.requests) == 1


def test_a_caption_that_reads_like_a_refusal_is_rewritten(server):
    server.reply = "I cannot keep calm, on a mug"
    assert rewrite(server.address, Passage("I can't keep calm mug")) == [server.reply]


def test_a_server_that_is_down():
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        with pytest.raises(RewriterError, match="could not be reached"):
            rewrite(f"http://127.0.0.1:{unlistening.getsockname()[1]}/v1")


@pytest.mark.parametrize("address", ["localhost/v1", "http://", "http://[", "file:///v1"])
def test_a_malformed_address(address):
    with pytest.raises(RewriterError, match="not an http"):
        rewrite(address)


@pytest.mark.parametrize(
    ("settings", "cause"), [({"model": " "}, "no chat model"), ({"key": "a\nb"}, "key"), ({"key": "clé"}, "key")]
)
def test_bad_settings_send_nothing(server, settings, cause):
    with pytest.raises(RewriterError, match=cause):
        rewrite(server.address, **settings)
    assert server.requests == []


def test_a_missing_package(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "openai", None)
    with pytest.raises(RewriterError, match="openai package"):
        rewrite(server.address)


def test_the_deadline_ends_a_silent_wait(server):
    server.delay = 60
    with pytest.raises(RewriterError, match=r"within 0\.3 s"):
        rewrite(server.address, deadline=0.3)


def test_the_deadline_hangs_up_on_a_trickling_server(server):
    rewrite(server.address)  # The client's first use is slow, and would use up the deadline.
    server.trickle = 0.1
    with pytest.raises(RewriterError, match="within 2 s"):
        rewrite(server.address, deadline=2)
    assert server.hung_up.wait(10)


def test_interrupt_cuts_the_wait_short_and_hangs_up(server):
    def check_cancelled():
        if server.requests:
            raise Cancelled

    server.trickle = 0.1
    with pytest.raises(Cancelled):
        ChatRewriter(server.address, "small", deadline=60).rewrite(PASSAGE, 5, check_cancelled)
    assert server.hung_up.wait(10)


@pytest.mark.parametrize("ending", ["", "/chat/completions"])
def test_azures_address_keeps_its_query(server, ending):
    assert rewrite(f"{server.address}/deployments/small{ending}?api-version=2024-10-21", key=KEY)
    (request,) = server.requests
    assert request.path == "/v1/deployments/small/chat/completions?api-version=2024-10-21"
    assert (request.headers["api-key"], "authorization" in request.headers) == (KEY, False)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('{"error": {"code": 429, "message": "slow down"}}', "rate of requests"),
        ('{"error": {"code": 402, "message": "no credits"}}', "out of quota"),
        ('{"choices": [{"error": {"code": 502}, "message": {"content": "a red"}}]}', "HTTP 502"),
    ],
)
def test_an_error_under_status_200_is_named(server, body, cause):
    server.raw_body = body
    with pytest.raises(RewriterError, match=cause):
        rewrite(server.address)


def test_content_in_parts(server):
    parts = [{"type": "thinking", "text": "hmm\n"}, {"type": "text", "text": "a red fox"}, 7]
    server.reply = [*parts, {"type": "text", "text": " amid snow"}]
    assert rewrite(server.address) == ["a red fox amid snow"]


def test_an_old_openai_is_named_with_the_version_needed(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "openai", type(sys)("openai"))
    with pytest.raises(RewriterError, match=r"too old; chat needs version 1\.40"):
        rewrite(server.address)
