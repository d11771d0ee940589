"""The `prss` command and its subcommands. Heavy imports wait until the arguments are known to be good."""

import argparse
import re
import sys
import traceback
from collections.abc import Callable, Sequence
from importlib import import_module
from io import TextIOWrapper
from pathlib import Path
from typing import Any

from ..audit.overfit import WEIGHTS as LORA_WEIGHTS
from ..audit.request import SIDES
from ..bench.testbed import WEIGHTS
from ..errors import PrssError
from ..files import cache_folder
from ..options import DECLARED, Options


def _within(low: int, high: int, multiple: int = 1) -> Callable[[str], int]:
    def number(text: str) -> int:
        if int(text) not in range(low, high + 1, multiple):
            steps = f", in steps of {multiple}" if multiple > 1 else ""
            raise argparse.ArgumentTypeError(f"must be from {low} to {high}{steps}")
        return int(text)

    return number


def _model_source(name: str) -> str:
    return str(WEIGHTS) if name == "testbed" else name


def _weighted(text: str) -> tuple[Path, float]:
    """FILE or FILE:WEIGHT. A path on Windows has a colon of its own."""
    found = re.fullmatch(r"(.+):(-?\d*\.?\d+)", text)
    return (Path(found[1]), float(found[2])) if found else (Path(text), 1.0)


def _add_loras(parser: argparse.ArgumentParser) -> None:
    flag: dict[str, Any] = {"dest": "loras", "action": "append", "default": [], "metavar": "FILE[:WEIGHT]"}
    parser.add_argument("--lora", type=_weighted, help="a LoRA for every prompt; may be repeated", **flag)


def _add_model_arguments(
    parser: argparse.ArgumentParser, default: str | None = None, or_webui: bool = False, with_size: bool = True
) -> None:
    group = parser.add_argument_group("model")
    source = group.add_mutually_exclusive_group(required=True) if or_webui else group
    source.add_argument(
        "--model",
        type=_model_source,
        default=default,
        required=not (default or or_webui),
        help="a diffusers folder, a .safetensors file, a hub name, or 'testbed'",
    )
    if or_webui:
        source.add_argument("--webui", metavar="URL", help="a running WebUI; its login is PRSS_WEBUI_AUTH")
    group.add_argument("--config", help="for a file of an unusual shape: the diffusers folder that describes it")
    group.add_argument("--device", help="default: cuda if there is one, else cpu")
    parser.set_defaults(width=None, height=None)
    for side in ("--width", "--height") if with_size else ():
        group.add_argument(side, type=_within(SIDES[0], SIDES[-1], SIDES.step), help="default: the model's own")


def _add_option(group: argparse._ArgumentGroup, key: str) -> None:
    declared, default = DECLARED[key], getattr(Options, key)
    kind = str if declared.choices else type(declared.step)
    flag = f"--{key.replace('_', '-')}"
    group.add_argument(flag, type=kind, choices=declared.choices or None, default=default, help=declared.help)


def _add_detection_arguments(parser: argparse.ArgumentParser, *keys: str) -> None:
    group = parser.add_argument_group("PRSS")
    for key in (*keys, "false_alarms", "threshold"):
        _add_option(group, key)


def _add_rewriter_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("rewriter")
    _add_option(group, "candidates")
    group.add_argument("--rewriter", choices=DECLARED["rewriter"].choices[1:], default="edits")
    group.add_argument("--chat-model", default="", help="the server is OPENAI_BASE_URL, and its key OPENAI_API_KEY")
    group.add_argument("--local-model", help="a hub name or a folder")


def _add_audit_arguments(parser: argparse.ArgumentParser) -> None:
    inputs = "a list, a table, a folder of captions or of pictures with parameters, or - for standard input"
    parser.add_argument("inputs", nargs="+", type=Path, help=inputs)
    parser.set_defaults(top=20)
    _add_loras(parser)
    _add_model_arguments(parser, or_webui=True)
    _add_detection_arguments(parser, "signal")


def _add_recall_arguments(parser: argparse.ArgumentParser, loras: str) -> None:
    parser.add_argument("--lora", nargs="+", action="extend", type=Path, default=[], metavar="FILE", help=loras)
    _add_option(parser.add_argument_group("PRSS"), "false_alarms")


def _add_overfit_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", type=Path, help="the training folder, as kohya, OneTrainer or Hugging Face keep it")
    _add_recall_arguments(parser, "the run's epochs, or their folder; with --webui, their names there")
    parser.add_argument("--weights", nargs="+", type=float, default=LORA_WEIGHTS, help="default: 1 0.8 0.6")
    parser.add_argument("--caption", default="", help="for pictures that have none")
    _add_model_arguments(parser, or_webui=True)


def _add_pictures_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", type=Path, metavar="PICTURES", help="pictures with parameters, or folders")
    _add_recall_arguments(parser, "with --model, the LoRAs that the pictures name, or their folder")
    _add_model_arguments(parser, or_webui=True, with_size=False)


def _add_compare_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", type=Path, metavar="PICTURES", help="pictures, or folders of them")
    parser.add_argument("--references", type=Path, required=True, metavar="FOLDER", help="what they must not resemble")
    parser.add_argument("--descriptor", help="a DINOv2 model's hub name or folder")
    parser.add_argument("--device", help="default: cuda if there is one, else cpu")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="prss", description="Keeps Stable Diffusion from reproducing training images."
    )
    commands = parser.add_subparsers(required=True, metavar="command")

    def command(name: str, module: str, summary: str, out: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary)
        added.add_argument("--out", type=Path, default=Path(out), help="default: %(default)s")
        added.set_defaults(module=module, cache=cache_folder(), own_folder=out)
        return added

    command("demo", "bench.demo", "show a copy and its cure on the bundled testbed model", "prss-demo.png")
    command("testbed", "bench.testbed.export", "write the testbed model as a WebUI checkpoint", "prss-testbed")

    selfcheck = command("selfcheck", "bench.selfcheck", "try PRSS on a few known prompts", "prss-selfcheck.png")
    selfcheck.add_argument("--prompts", nargs="+", help="default: captions that Stable Diffusion 1.4 copies")
    selfcheck.add_argument("--steps", type=_within(1, 150), default=20)
    _add_model_arguments(selfcheck)

    generate = command("generate", "cli.generate", "generate checked images", "prss-images")
    generate.add_argument("prompt")
    generate.add_argument("--negative", default="", help="the negative prompt")
    generate.add_argument("--seed", type=_within(0, 2**32), default=0)
    generate.add_argument("--count", type=_within(1, 1000), default=1, help="images, on consecutive seeds")
    generate.add_argument("--steps", type=_within(1, 150), default=20)
    generate.add_argument("--scale", type=float, default=7.0, help="the CFG scale")
    _add_loras(generate)
    _add_model_arguments(generate)
    _add_detection_arguments(generate, "method", "signal", "on_risk")
    _add_rewriter_arguments(generate)

    def survey(name: str, summary: str) -> argparse.ArgumentParser:
        added = command(name, f"cli.{name}", summary, f"prss-{name}")
        added.epilog = (
            "The status is 0 if all is well, 1 if some are flagged, 2 after an error, and 130 if interrupted."
        )
        added.add_argument("--allow", type=_within(0, 10**9), default=0, help="pass with up to this many flagged")
        added.add_argument("--top", type=_within(0, 10**9), default=40, help="rows to print; default: %(default)s")
        return added

    _add_audit_arguments(survey("audit", "rank prompts by how strongly they are memorized"))
    _add_overfit_arguments(survey("overfit", "find which epoch of a LoRA copies its training pictures"))
    _add_pictures_arguments(survey("pictures", "find the finished pictures that a model has memorized"))
    _add_compare_arguments(survey("compare", "find the finished pictures that match your reference pictures"))

    bench = command("bench", "bench.command", "compare PRSS with its rivals", "prss-bench")
    bench.add_argument("--seeds", type=_within(1, 1000), default=8, help="images for each reported prompt")
    bench.add_argument("--tuning-seeds", type=_within(1, 1000), default=2, help="images for each tuning prompt")
    bench.add_argument("--steps", type=_within(1, 150), default=20)
    bench.add_argument("--scale", type=float, default=7.0, help="the CFG scale")
    bench.add_argument("--limit", type=_within(2, 10**6), help="use only this many prompts")
    bench.add_argument("--only", nargs="+", metavar="ROW", help="run only these rows of the table")
    paper = bench.add_argument_group("the paper's protocol, for a model other than the testbed")
    paper.add_argument("--prompts", type=Path, help="a table of memorized captions, with their kind under 'type'")
    paper.add_argument("--references", type=Path, help="a folder of training images, named by row from 0")
    paper.add_argument("--sscd", type=Path, help="SSCD's TorchScript file")
    paper.add_argument("--clip", default="openai/clip-vit-base-patch32", help="default: %(default)s")
    _add_model_arguments(bench, default="testbed")
    _add_rewriter_arguments(bench)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    if isinstance(sys.stdout, TextIOWrapper):  # a log on Windows cannot hold every character
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return int(import_module(f"lib_prss.{args.module}").run(args) or 0)
    except KeyboardInterrupt:
        print("prss: interrupted", file=sys.stderr)
        return 130
    except (PrssError, OSError) as error:
        print(f"prss: {error}", file=sys.stderr)
    except Exception:  # Python's own status would be 1, which means flagged or withheld
        traceback.print_exc()
    return 2
