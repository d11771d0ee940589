"""The host's own scripts. Importing one would run it a second time."""

from pathlib import Path
from typing import Any

from modules import scripts


def host_script(file_name: str) -> Any:
    return next((data.module for data in scripts.scripts_data if Path(data.path).name == file_name), None)


def selected_script(p: Any) -> str:
    """The title, in lower case, of the one that the job's Script dropdown names, or ""."""
    number = p.script_args[0] if p.script_args else 0
    # A request's infotext puts a name there, and runs no script.
    return str(p.scripts.selectable_scripts[number - 1].title()).lower() if number and isinstance(number, int) else ""
