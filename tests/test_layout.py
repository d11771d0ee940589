"""Imports run one way. The source is parsed, not imported, so no WebUI is needed."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parents[1]
# Each part of lib_prss, and the others that it may import. A module belongs to the longest name that it starts with.
CORE = ""
SHARED = {"files", "text", "rewriters", CORE}
WEBUI = {*SHARED, "audit", "webui.patching", "webui.hosts", "webui"}
MAY_IMPORT = {
    "files": set(),
    "text": set(),
    "rewriters": {"files", "text"},
    CORE: {"files", "text", "rewriters"},
    "audit": SHARED,
    "webui.patching": set(),
    "webui.hosts": {CORE, "webui.patching"},
    "webui": {*SHARED, "audit", "webui.patching", "webui.hosts"},
    "webui.jobs": WEBUI,
    "webui.page": WEBUI,
    "webui.api": WEBUI,
    "webui.script": {*WEBUI, "webui.jobs", "webui.page", "webui.api"},
    "standalone": {*SHARED, "audit"},
    "bench.testbed": set(),
    "bench": {*SHARED, "audit", "standalone", "bench.testbed"},
    "__main__": {*SHARED, "audit", "standalone", "bench", "bench.testbed"},
}
# Libraries that only one of the two environments has.
ONLY_IN = {
    **dict.fromkeys(["modules", "modules_forge", "backend", "ldm_patched", "gradio", "fastapi"], ("webui",)),
    **dict.fromkeys(["diffusers", "accelerate"], ("standalone", "bench")),
}


def part_of(module):
    return max((part for part in MAY_IMPORT if part == CORE or f"{module}.".startswith(f"lib_prss.{part}.")), key=len)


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
