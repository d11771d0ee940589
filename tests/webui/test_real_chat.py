"""The chat rewriter against a real compatible server, which PRSS_CHAT_ADDRESS, _MODEL and _KEY name."""

import os
import re

import pytest
from playwright.sync_api import expect

from lib_prss.bench.testbed.similarity import is_copy
from lib_prss.mitigate.rewrite import Passage, RewriterError
from lib_prss.mitigate.rewrite.chat import ChatRewriter
from lib_prss.mitigate.rewrite.keys import delete_key
from tests.prompts import MEMORIZED

from . import browser
from .browser import open_tab
from .controls import apply_settings, cards, expect_verdict, generate, open_settings, picture, prepare, set_number

page = browser.page
ADDRESS, MODEL, KEY = (os.environ.get(f"PRSS_CHAT_{name}", "") for name in ("ADDRESS", "MODEL", "KEY"))
pytestmark = pytest.mark.skipif(not ADDRESS, reason="needs a chat server: set PRSS_CHAT_ADDRESS and PRSS_CHAT_MODEL")
PASSAGE = Passage("a red boat on a calm lake")


def rewrite(key):
    return ChatRewriter(ADDRESS, MODEL, key, 120).rewrite(PASSAGE, 3, lambda: None)


def test_its_answer_is_read():
    assert any("boat" in text.lower() for text in rewrite(KEY))


@pytest.mark.skipif(not KEY, reason="needs a server that asks for a key: set PRSS_CHAT_KEY")
def test_its_refusal_of_a_key_is_told():
    with pytest.raises(RewriterError, match="did not accept the API key"):
        rewrite("not the key")


def test_from_the_settings_to_a_protected_picture(page, webui):
    with webui.configured(prss_rewriter="edits", prss_chat_address="", prss_chat_model="", prss_chat_deadline=20):
        open_settings(page, "PRSS rewriter")
        page.locator("#setting_prss_rewriter").get_by_label("chat").check()
        page.locator("#setting_prss_chat_address textarea").fill(ADDRESS)
        page.locator("#setting_prss_chat_model textarea").fill(MODEL)
        set_number(page, "setting_prss_chat_deadline", 120)
        apply_settings(page)
        status = page.locator("#prss_key_status .prose")
        try:
            if KEY:
                page.locator("#prss_key input").fill(KEY)
                page.locator("#prss_store_key").click()
                expect(status).to_have_text("The key is stored.")
            page.locator("#prss_test_connection").click()
            expect(status).to_contain_text("answered")
            open_tab(page, "txt2img")
            prepare(page, MEMORIZED)
            generate(page)
        finally:
            delete_key(webui.data / ".prss", ADDRESS)
    expect_verdict(cards(page), "Protected")
    assert not is_copy(picture(page))
    # A small model's answers may be of no use, and then edits take over. The exchange itself must not fail.
    note = re.search(r'PRSS note: "(.*?)"', picture(page).info["parameters"])
    assert not note or re.search("reply was empty|kept the prompt's meaning", note[1])
