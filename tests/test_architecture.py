"""Imports point one way, and only `host` starts programs."""

import ast
from pathlib import Path

import pytest

import tiny_ci

PACKAGE = Path(tiny_ci.__file__).parent
# A part may import those on its own line, and on the lines below.
LAYERS = """
__main__
cli
commands bundle
boot modules support engine network userdata state config sources
fetch
host
record table errors frugal limits __init__ __version__
""".strip().splitlines()
LEVEL = {part: level for level, line in enumerate(LAYERS) for part in line.split()}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def files():
    return [(path.relative_to(PACKAGE), path) for path in sorted(PACKAGE.rglob("*.py"))]


def test_imports_point_down():
    upward = [
        f"{name} imports {imported}"
        for name, path in files()
        for imported in imports(path)
        if imported.startswith("tiny_ci.")
        and LEVEL[imported.split(".")[1]] < LEVEL[name.parts[0].removesuffix(".py")]
    ]

    assert upward == []


@pytest.mark.parametrize(
    ("library", "owner"), [("subprocess", "host/"), ("urllib3", "fetch.py"), ("yaml", "config/")]
)
def test_one_place_uses_each_costly_library(library, owner):
    users = {
        str(name)
        for name, path in files()
        for imported in imports(path)
        if imported.split(".")[0] == library and imported != "subprocess.Popen"  # only its type
    }

    assert users
    assert [name for name in users if not name.startswith(owner)] == []
