import argparse
import json


def preload(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--prss-force",
        nargs="?",
        const={},
        type=json.loads,
        metavar="JSON",
        help="run PRSS on every job, with its defaults or these options, whatever a request asks for",
    )
