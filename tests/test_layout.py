"""Imports run one way. The source is parsed, not imported, so no WebUI is needed."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parents[1]
# Each part of lib_prss, and the others that it may import. A module belongs to the longest name that it starts with.
BASE = ""
CORE = {BASE, "prompts", "model", "verify", "detect", "mitigate", "engine"}
WEBUI = {*CORE, "audit", "hosts.webui.patching", "hosts.webui.adapters", "hosts.webui"}
MAY_IMPORT = {
    BASE: {"prompts"},
    "prompts": set(),
    "model": {BASE},
    "verify": {BASE, "model"},
    "detect": {BASE, "model", "verify"},
    "mitigate": CORE - {"mitigate", "engine"},
    "engine": CORE - {"engine"},
    "audit": CORE,
    "hosts.webui.patching": set(),
    "hosts.webui.adapters": {BASE, "model", "hosts.webui.patching"},
    "hosts.webui": WEBUI - {"hosts.webui"},
    "hosts.webui.jobs": WEBUI,
    "hosts.webui.page": WEBUI,
    "hosts.webui.api": WEBUI,
    "hosts.webui.script": {*WEBUI, "hosts.webui.jobs", "hosts.webui.page", "hosts.webui.api"},
    "hosts.diffusers": CORE,
    "bench.testbed": set(),
    "cli": {*CORE, "audit", "hosts.diffusers", "bench.testbed"},
    "bench": {*CORE, "audit", "hosts.diffusers", "cli", "bench.testbed"},
    "__main__": {"cli"},
}
# Libraries that only one of the two environments has.
ONLY_IN = {
    **dict.fromkeys(["modules", "modules_forge", "backend", "ldm_patched", "gradio", "fastapi"], ("hosts.webui",)),
    **dict.fromkeys(["diffusers", "accelerate"], ("hosts.diffusers", "cli", "bench")),
}


def part_of(module):
    return max((part for part in MAY_IMPORT if part == BASE or f"{module}.".startswith(f"lib_prss.{part}.")), key=len)


def read_imports():
    """For each module, the modules that it imports, inside functions too."""
    paths = [path.relative_to(ROOT) for path in (ROOT / "lib_prss").rglob("*.py")]
    files = {".".join(path.with_suffix("").parts).removesuffix(".__init__"): path for path in paths}
    imports = {module: set() for module in files}
    for module, path in files.items():
        for node in ast.walk(ast.parse((ROOT / path).read_bytes())):
            if isinstance(node, ast.Import):
                imports[module] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                source = resolve_name("." * node.level + (node.module or ""), ".".join(path.parent.parts))
                imports[module] |= {name if (name := f"{source}.{a.name}") in files else source for a in node.names}
    return imports


def is_allowed(module, imported):
    own, library = part_of(module), imported.partition(".")[0]
    if library == "lib_prss":
        return part_of(imported) in {own, *MAY_IMPORT[own]}
    return library not in ONLY_IN or own.startswith(ONLY_IN[library])


def test_imports_run_one_way():
    imports = read_imports()
    assert {part_of(module) for module in imports} == set(MAY_IMPORT)
    assert [(module, name) for module, names in imports.items() for name in names if not is_allowed(module, name)] == []
    for graph in (MAY_IMPORT, imports):
        TopologicalSorter(graph).prepare()  # raises on a cycle, and names it


def test_importing_the_package_stays_cheap():
    code = "import sys; from lib_prss import Options, Report; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).strip() == "False"
