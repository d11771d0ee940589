import argparse
import json
from typing import Any


def json_object(text: str) -> dict[str, Any]:
    """`null` would read as if the flag had not been given."""
    if not isinstance(value := json.loads(text), dict):
        raise ValueError(text)
    return value


def preload(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--prss-force",
        nargs="?",
        const={},
        type=json_object,
        metavar="JSON",
        help="run PRSS on every job, with its defaults or these options, whatever a request asks for",
    )
    parser.add_argument(
        "--prss-audit-folder",
        action="append",
        metavar="FOLDER",
        help="let the PRSS tab read this folder and no other, even with --listen or --share; may be repeated",
    )
