import os
from pathlib import Path

import pytest

from lib_prss.mitigate.rewrite.keys import OPENAI_ADDRESS, delete_key, has_stored_key, key_for, save_key

ADDRESS = "https://chat.example/v1"


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)


def test_a_key_belongs_to_its_address(tmp_path):
    save_key(tmp_path, f" {ADDRESS}/ ", " one\n")
    save_key(tmp_path, OPENAI_ADDRESS, "two")
    assert key_for(tmp_path, ADDRESS) == "one"
    assert key_for(tmp_path, OPENAI_ADDRESS) == "two"
    for other in ("", "http://chat.example/v1", "https://chat.example:8/v1", f"{ADDRESS}/more"):
        assert key_for(tmp_path, other) == ""


def test_the_file_is_hidden_and_private(tmp_path):
    save_key(tmp_path / "new", ADDRESS, "one")
    save_key(tmp_path / "new", ADDRESS, "two")
    (file,) = (tmp_path / "new").iterdir()
    assert file.name.startswith(".")
    assert os.name == "nt" or file.stat().st_mode & 0o777 == 0o600


def test_the_files_name_does_not_follow_from_the_address(tmp_path):
    for folder in "ab":
        save_key(tmp_path / folder, ADDRESS, "one")
    assert len({path.name for path in tmp_path.glob("*/.*")}) == 2


def test_deleting(tmp_path):
    save_key(tmp_path, ADDRESS, "one")
    assert [has_stored_key(tmp_path, address) for address in (ADDRESS, OPENAI_ADDRESS)] == [True, False]
    assert [delete_key(tmp_path, address) for address in (OPENAI_ADDRESS, ADDRESS, ADDRESS)] == [False, True, False]
    assert list(tmp_path.iterdir()) == []


def test_a_failed_save_leaves_the_old_key_and_no_draft(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError

    save_key(tmp_path, ADDRESS, "one")
    monkeypatch.setattr(Path, "replace", fail)
    with pytest.raises(OSError):
        save_key(tmp_path, ADDRESS, "two")
    assert key_for(tmp_path, ADDRESS) == "one"
    assert len(list(tmp_path.iterdir())) == 1


def test_the_environments_key_goes_only_to_the_environments_address(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "ambient")
    assert [key_for(tmp_path, address) for address in (f"{OPENAI_ADDRESS}/", ADDRESS, "")] == ["ambient", "", ""]
    monkeypatch.setenv("OPENAI_BASE_URL", f"{ADDRESS}/ ")
    assert [key_for(tmp_path, address) for address in (OPENAI_ADDRESS, ADDRESS)] == ["", "ambient"]
    save_key(tmp_path, ADDRESS, "saved")
    assert key_for(tmp_path, ADDRESS) == "saved"
