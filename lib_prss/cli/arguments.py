"""Builds what the command line's shared arguments describe."""

from argparse import Namespace
from dataclasses import fields

from ..engine.guard import Guard
from ..hosts.diffusers.model import DiffusersModel, load_pipeline
from ..hosts.diffusers.services import guard_for
from ..options import Options


def model_from(args: Namespace) -> DiffusersModel:
    return DiffusersModel(load_pipeline(args.model, args.device, args.config), args.width, args.height)


def guard_from(args: Namespace) -> Guard:
    options = Options(True, **{key.name: getattr(args, key.name) for key in fields(Options) if key.name in args})
    return guard_for(options, args.cache, getattr(args, "chat_model", ""), getattr(args, "local_model", None))
