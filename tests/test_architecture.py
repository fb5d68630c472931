"""Imports point one way, the core names no module, and only `host` starts programs."""

import ast
import graphlib
from pathlib import Path

import pytest

import tiny_ci
from tiny_ci import table

PACKAGE = Path(tiny_ci.__file__).parent
# A part may import only those after it. The engine imports a module by the name in its row.
ORDER = """
__main__ cli commands bundle boot upgrade modules support engine network userdata sources state
config fetch host record table errors late limits __init__
"""
LEVEL = {part: level for level, part in enumerate(ORDER.split())}
FILES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted(PACKAGE.rglob("*.py"))
}


def imports(path):
    """Those inside functions and those for the type checker too."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def part(name):
    return [*name.split("."), "__init__"][1]


GRAPH = {
    name: {
        each if each in FILES else each.rpartition(".")[0]
        for each in imports(path)
        if each.startswith("tiny_ci.")
    }
    for name, path in FILES.items()
}
EDGES = [(name, imported) for name in GRAPH for imported in GRAPH[name]]


def test_imports_point_down():
    assert [(a, b) for a, b in EDGES if LEVEL[part(b)] < LEVEL[part(a)]] == []


def test_there_is_no_import_circle():
    assert len([*graphlib.TopologicalSorter(GRAPH).static_order()]) == len(FILES)


def test_modules_holds_the_tables_rows_and_nothing_else_imports_them():
    files = {path.stem for path in (PACKAGE / "modules").glob("*.py")} - {"__init__"}

    assert files == {row.file for row in table.ROWS}
    assert [(a, b) for a, b in EDGES if part(b) == "modules" != part(a)] == []


def test_a_module_sees_nothing_of_the_engine_but_its_context():
    inside = [name for name in FILES if part(name) in ("modules", "support")]

    assert {b for a, b in EDGES if a in inside and part(b) == "engine"} == {
        "tiny_ci.engine.context"
    }
    assert [name for name in inside if "context._" in FILES[name].read_text()] == []


def test_the_engine_and_clean_name_no_module():
    paths = [
        *PACKAGE.glob("engine/*.py"),
        *PACKAGE.glob("**/clean*.py"),
        *PACKAGE.glob("c*/apply*.py"),
    ]
    nodes = (node for path in paths for node in ast.walk(ast.parse(path.read_text())))

    assert not {node.value for node in nodes if isinstance(node, ast.Constant)} & {*table.BY_NAME}


@pytest.mark.parametrize(
    ("library", "owner"), [("subprocess", "host"), ("urllib3", "fetch"), ("yaml", "config")]
)
def test_one_place_uses_each_costly_library(library, owner):
    users = {
        part(name)
        for name, path in FILES.items()
        for imported in imports(path)
        if imported.split(".")[0] == library and imported != "subprocess.Popen"  # only its type
    }

    assert users == {owner}
