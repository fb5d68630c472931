"""Taking out of a module what only the type checker needs.

Annotations go, and with them the imports that nothing else uses. That spares every boot `typing`,
and a quiet reboot `re` and `subprocess` too.
"""

from __future__ import annotations

import ast


def without_types(tree: ast.Module) -> ast.Module:
    tree.body = [node for node in tree.body if not _is_for_the_checker(node)]
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            node.returns = None
        elif isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.AnnAssign):
            node.annotation = ast.Constant(None)
        elif isinstance(node, ast.ClassDef) and [*map(ast.unparse, node.bases)] == ["NamedTuple"]:
            _derive_from_namedtuple(node)
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    tree.body = [node for node in tree.body if not _is_unused_import(node, used)]
    if "namedtuple" in used:
        tree.body[:0] = ast.parse("from collections import namedtuple").body
    return ast.fix_missing_locations(tree)


def _is_for_the_checker(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"


def _derive_from_namedtuple(node: ast.ClassDef) -> None:
    fields = [line for line in node.body if isinstance(line, ast.AnnAssign)]
    names = [ast.unparse(field.target) for field in fields]
    defaults = ", ".join(ast.unparse(field.value) for field in fields if field.value)
    base = f"namedtuple({node.name!r}, {names}, defaults=[{defaults}])"
    node.bases = [ast.parse(base, mode="eval").body]
    node.body = [line for line in node.body if line not in fields]
    node.body += ast.parse("__slots__ = ()").body


def _is_unused_import(node: ast.stmt, used: set[str]) -> bool:
    names = node.names if isinstance(node, ast.ImportFrom) else []
    return bool(names) and used.isdisjoint(name.asname or name.name for name in names)
