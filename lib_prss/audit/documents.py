"""Prompts in JSON, JSON lines and YAML."""

import json
from collections.abc import Iterator

import yaml

from ..errors import Refused
from .entries import Entry, unless_blank
from .tables import named_keys, prompt_key


def read_json_lines(text: str, name: str) -> Iterator[Entry]:
    for number, line in enumerate(text.split("\n"), 1):
        where = f"{name}, line {number}"
        try:
            value = json.loads(line) if line.strip() else ""
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", error)
            raise Refused(f"{where} is not JSON: {reason}. Write one whole object on each line.") from None
        if not isinstance(value, dict):
            yield from unless_blank(value, where)
            continue
        yield from unless_blank(value.pop(prompt_key(value, where)), where)
        yield from _prompts_in(value, where, set(), reads_lists=False)


def _prompts_in(value: object, where: str, seen: set[int], reads_lists: bool = True) -> Iterator[Entry]:
    """Texts in lists, as wildcards are kept, and under a prompt's key, as kohya keeps captions."""
    if not isinstance(value, list | dict) or id(value) in seen:  # YAML can repeat a part without end
        return
    seen.add(id(value))
    if isinstance(value, list):
        for number, item in enumerate(value, 1):
            place = f"{where}, item {number}"
            yield from unless_blank(item, place) if isinstance(item, str) and reads_lists else ()
            yield from _prompts_in(item, place, seen, reads_lists)
        return
    if texts := named_keys(str(key) for key, item in value.items() if isinstance(item, str)):
        yield from unless_blank(value[prompt_key(texts, where)], where)
    for key, item in value.items():
        # Beside a prompt, a list of negative ones is not a list of prompts.
        is_read = (reads_lists and not (texts and "negative" in str(key).lower())) or bool(named_keys([str(key)]))
        yield from _prompts_in(item, f"{where}, {key}", seen, is_read)


def read_document(text: str, name: str, is_yaml: bool) -> Iterator[Entry]:
    try:
        # The base loader leaves "no" and "1985" as the words that they are.
        yield from _prompts_in(yaml.load(text, yaml.BaseLoader) if is_yaml else json.loads(text), name, set())
    except (json.JSONDecodeError, yaml.YAMLError, RecursionError) as error:
        raise Refused(f"{name} is not {'YAML' if is_yaml else 'JSON'}: {' '.join(str(error).split())}.") from None
