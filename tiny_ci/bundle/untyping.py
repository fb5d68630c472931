"""Taking out of a module what only the type checker needs.

Annotations go, and with them the imports that nothing else uses. That spares every boot `typing`,
and a quiet reboot `re` and `subprocess` too.
"""

from __future__ import annotations

import ast

TUPLE_BODY = """
__slots__ = ()
_fields = {names}
def __new__(cls, {parameters}):
    return tuple.__new__(cls, ({values},))
"""


def without_types(tree: ast.Module) -> ast.Module:
    tree.body = [node for node in tree.body if not _is_for_the_checker(node)]
    needed: list[ast.stmt] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            node.returns = None
        elif isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.AnnAssign):
            node.annotation = ast.Constant(None)
        elif isinstance(node, ast.ClassDef) and [*map(ast.unparse, node.bases)] == ["NamedTuple"]:
            _write_out_the_tuple(node)
            needed = ast.parse("from tiny_ci.bundle.tuples import Named").body
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    tree.body = needed + [node for node in tree.body if not _is_unused_import(node, used)]
    return ast.fix_missing_locations(tree)


def _is_for_the_checker(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"


def _write_out_the_tuple(node: ast.ClassDef) -> None:
    fields = [line for line in node.body if isinstance(line, ast.AnnAssign)]
    names = tuple(ast.unparse(field.target) for field in fields)
    defaults = (f"={ast.unparse(field.value)}" if field.value else "" for field in fields)
    parameters = ", ".join(name + default for name, default in zip(names, defaults))
    made = TUPLE_BODY.format(names=names, parameters=parameters, values=", ".join(names))
    node.bases = [ast.Name("Named", ast.Load())]
    node.body = ast.parse(made).body + [line for line in node.body if line not in fields]


def _is_unused_import(node: ast.stmt, used: set[str]) -> bool:
    names = node.names if isinstance(node, ast.ImportFrom) else []
    return bool(names) and used.isdisjoint(name.asname or name.name for name in names)
