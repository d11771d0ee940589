"""Builds what the command line's shared arguments describe."""

import os
from argparse import Namespace
from dataclasses import fields

from ..engine.calibrations import CalibrationStore
from ..engine.guard import Guard
from ..hosts.diffusers.model import DiffusersModel, load_pipeline
from ..mitigate.rewrite import Rewriter
from ..mitigate.rewrite.chat import ChatRewriter
from ..mitigate.rewrite.edits import EditsRewriter
from ..mitigate.rewrite.keys import OPENAI_ADDRESS, key_for
from ..mitigate.rewrite.local import DEFAULT_MODEL, LocalRewriter
from ..options import Options


def model_from(args: Namespace) -> DiffusersModel:
    return DiffusersModel(load_pipeline(args.model, args.device, args.config), args.width, args.height)


def _rewriter_from(args: Namespace, choice: str) -> Rewriter:
    if choice == "chat":
        address = os.environ.get("OPENAI_BASE_URL") or OPENAI_ADDRESS
        return ChatRewriter(address, args.chat_model, key_for(args.cache, address))
    return LocalRewriter(args.local_model or DEFAULT_MODEL) if choice == "local" else EditsRewriter()


def guard_from(args: Namespace) -> Guard:
    options = Options(True, **{key.name: getattr(args, key.name) for key in fields(Options) if key.name in args})
    return Guard(options, CalibrationStore(args.cache / "calibrations"), _rewriter_from(args, options.rewriter))
