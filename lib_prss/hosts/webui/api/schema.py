"""JSON Schema from type hints. The host's pydantic 1 leaves null out of optional fields, so reports would fail it."""

from dataclasses import is_dataclass
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from ....report import Report

PLAIN = {str: "string", float: "number", int: "integer", bool: "boolean", NoneType: "null"}
# Reports that people have stored may lack these.
OPTIONAL = {
    "recall",
    "recall_threshold",
    "blend",
    "lora_share",
    "drops_negative",
    "seed",
    "softened",
    "hires_prompt",
    "stage",
    "reference_similarity",
    "reference_threshold",
}


def _describe(hint: Any) -> dict[str, Any]:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Literal:
        return {"enum": list(arguments)}
    if origin in (Union, UnionType):
        return {"anyOf": [_describe(argument) for argument in arguments]}
    if origin is list:
        return {"type": "array", "items": _describe(arguments[0])}
    if isinstance(hint, type) and is_dataclass(hint):
        properties = {name: _describe(field) for name, field in get_type_hints(hint).items()}
        required = [name for name in properties if name not in OPTIONAL]
        return {"title": hint.__name__, "type": "object", "properties": properties, "required": required}
    return {"type": PLAIN[hint]}


def report_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **_describe(Report)}
