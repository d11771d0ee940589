"""Puts real extensions beside PRSS, and words a request to each. PRSS_NEIGHBOURS names the folder that holds them."""

import os
import re
import shutil
from pathlib import Path

from PIL import Image

from .base import as_base64

FOLDERS = {
    "ADetailer": "adetailer",
    "ControlNet": "sd-webui-controlnet",
    "Regional Prompter": "sd-webui-regional-prompter",
    "Tiled Diffusion": "multidiffusion-upscaler-for-automatic1111",
    "Ultimate SD upscale": "ultimate-upscale-for-automatic1111",
    "Dynamic Prompts": "sd-dynamic-prompts",
    "NegPiP": "sd-webui-negpip",
    "PAG": "sd-webui-incantations",
}
# The forks have their own of the first two, and the third is written for AUTOMATIC1111 alone.
NOT_ON_FORKS = ("ControlNet", "Tiled Diffusion", "PAG")
# It declares its settings too late for WebUI 1.10, and so runs only where an earlier version has stored them.
_SWITCHES = "ignore_whitespace write_raw_template write_prompts_to_file limit_jinja_prompts auto_purge_cache"
DYNAMIC_PROMPTS = {
    **{f"dp_{name}": False for name in _SWITCHES.split()},
    **{f"dp_wildcard_manager_{name}": False for name in ("no_dedupe", "no_sort", "shuffle")},
    **{"dp_parser_variant_start": "{", "dp_parser_variant_end": "}", "dp_parser_wildcard_wrap": "__"},
    "dp_magicprompt_batch_size": 1,
}
CONTROL_MODEL = "control_testbed"


def install(installation):
    """Returns the names of those that were found."""
    found = {name: Path(os.environ["PRSS_NEIGHBOURS"], folder) for name, folder in FOLDERS.items()}
    fits = FOLDERS.keys() - (() if installation.kind == "a1111" else NOT_ON_FORKS)
    found = {name: folder for name, folder in found.items() if folder.is_dir() and name in fits}
    extensions, models = installation.data / "extensions", installation.data / "models"
    for folder in found.values():
        shutil.copytree(folder, extensions / folder.name, ignore=shutil.ignore_patterns(".*"))
    if "ControlNet" in found:  # it counts on Stable Diffusion's number of blocks
        hook = extensions / FOLDERS["ControlNet"] / "scripts/hook.py"
        source = re.sub(r"(put_block_indices = )\[.*\]", r"\1[3, 4, 5]", hook.read_text())
        hook.write_text(source.replace("[0.0] * 13", "[0.0] * 7"))
    for stub in ("adetailer/whole.pt", f"ControlNet/{CONTROL_MODEL}.pth"):  # the harness stands in for their weights
        (models / stub).parent.mkdir(exist_ok=True)
        (models / stub).touch()
    (installation.data / "ui-config.json").write_text("{}")  # NegPiP cannot load without one
    installation.settings |= DYNAMIC_PROMPTS
    return set(found)


def scripts(**arguments):
    return {"alwayson_scripts": {name.replace("_", " "): {"args": args} for name, args in arguments.items()}}


def together(*jobs):
    merged = {key: value for job in jobs for key, value in job.items()}
    return merged | {"alwayson_scripts": {k: v for job in jobs for k, v in job.get("alwayson_scripts", {}).items()}}


def adetailer(*prompts, strength=1.0, skips_img2img=False):
    units = ({"ad_model": "whole.pt", "ad_prompt": prompt, "ad_denoising_strength": strength} for prompt in prompts)
    return scripts(ADetailer=[True, skips_img2img, *units])


def controlnet(image, **unit):
    return scripts(ControlNet=[{"enabled": True, "image": as_base64(image), "weight": 1.0, **unit}])


def regional_prompter(mode, ratios="1,1", split="Columns", mask=None):
    layout = ["Mask" if mask else "Matrix", split, "Mask", "Prompt", ratios, "0.2"]
    drawn = mask and as_base64(mask)
    return scripts(
        Regional_Prompter=[True, False, *layout, False, False, False, mode, [], "0", "0", "0.4", drawn, 0, 0]
    )


def two_masks(width, height):
    """The left and right halves, in Regional Prompter's first two colours."""
    mask = Image.new("RGB", (width, height), (127, 63, 63))
    mask.paste((63, 127, 127), (width // 2, 0, width, height))
    return mask


def tiled_diffusion(method, *regions, negative=""):
    """Tiles are of the testbed's size. With regions, each is an equal column and there are no tiles."""
    tiles = [True, method, False, True, 0, 0, 16, 16, 0, 4, "None", 1, False, 10, 1, 1, 64, False]
    boxes = [
        [True, number / len(regions), 0, 1 / len(regions), 1, prompt, negative, "Background", 0.2, 1]
        for number, prompt in enumerate(regions)
    ]
    return scripts(Tiled_Diffusion=[*tiles, bool(regions), False, False, *(value for box in boxes for value in box)])


def multidiffusion():
    """The forks' own, with tiles of the testbed's size."""
    return scripts(MultiDiffusion_Integrated=[True, "MultiDiffusion", 128, 128, 0, 4])


def pag():
    """It is the third of that extension's modules."""
    return scripts(Incantations=[False, 11.0, 0, 150, False, 1.0, 0.8, 3.0, 0.0, 0, 150, 4, True, 1.0])


def upscale(script, image, strength, scale=1):
    """Tiles of the testbed's size."""
    lanczos = int(scale > 1)
    arguments = {
        "Ultimate SD upscale": [None, 128, 128, 0, 0, 64, 0.35, 32, lanczos, True, 0, False, 4, 0, 2, 0, 0, scale],
        "SD upscale": [None, 0, lanczos, scale],
    }
    source = {"init_images": [as_base64(image)], "denoising_strength": strength}
    return {**source, "script_name": script, "script_args": arguments[script]}
