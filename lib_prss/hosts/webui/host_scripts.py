"""The host's own scripts. Importing one would run it a second time."""

from pathlib import Path
from typing import Any

from modules import scripts


def host_script(file_name: str) -> Any:
    return next((data.module for data in scripts.scripts_data if Path(data.path).name == file_name), None)
