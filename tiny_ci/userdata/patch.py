"""cloud-config-jsonp: JSON Patch (RFC 6902)."""

from __future__ import annotations

import json
import re
from typing import Any

from tiny_ci import limits
from tiny_ci.config.scalars import plain
from tiny_ci.errors import ConfigError


class _Patcher:
    """It works on a copy, in which no two places share a value."""

    def __init__(self, config: dict[str, Any]) -> None:
        self.nodes = self.size = 0
        self.top = self.copy({"": config}, -1)

    def copy(self, value: Any, depth: int) -> Any:
        """The whole is measured, a level at a time, before any of it is made."""
        level = [value]
        while level:
            self.nodes += len(level)
            if self.nodes > limits.NODES or depth > limits.DEPTH:
                raise OverflowError
            above, level, depth = level, [], depth + 1
            for item in filter(None, above):
                if isinstance(item, dict):
                    self.nodes += len(item)
                    self.size += sum(map(len, item))
                    level += item.values()
                elif isinstance(item, list):
                    level += item
                elif isinstance(item, (str, bytes)):
                    self.size += len(item)
        if self.size > limits.BYTES:
            raise OverflowError
        return _copy(value)

    def place(self, pointer: Any) -> tuple[Any, Any]:
        """The container that `pointer` leads to, and the key in it."""
        if not isinstance(pointer, str) or pointer[:1] not in ("", "/"):
            raise ValueError
        parent: Any = self.top
        key: Any = ""
        for token in pointer.split("/")[1:]:
            parent, key = parent[key], token.replace("~1", "/").replace("~0", "~")
            if isinstance(parent, list) and (key == "-" or key.isdecimal()):
                key = len(parent) if key == "-" else int(key)
            elif not isinstance(parent, dict):
                raise LookupError
        return parent, key

    def get(self, pointer: Any, remove: bool = False) -> Any:
        parent, key = self.place(pointer)
        return parent.pop(key) if remove else parent[key]

    def add(self, pointer: Any, value: Any) -> None:
        parent, key = self.place(pointer)
        value = self.copy(value, pointer.count("/"))
        if isinstance(parent, dict):
            parent[key] = value
        elif key <= len(parent):
            parent.insert(key, value)
        else:
            raise LookupError

    def do(self, step: Any) -> None:
        action, path = step["op"], step["path"]
        if action in ("remove", "replace"):
            self.get(path, remove=True)
        if action in ("add", "replace"):
            self.add(path, step["value"])
        elif action in ("move", "copy"):
            self.add(path, self.get(step["from"], remove=action == "move"))
        elif action != "remove" and (action != "test" or plain(self.get(path)) != step["value"]):
            raise ValueError


def _copy(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _copy(item) for key, item in value.items()} if value else {}
    return [_copy(item) for item in value] if isinstance(value, list) else value


def apply(config: dict[str, Any], text: str, name: str) -> dict[str, Any]:
    """`config` with every step applied, or ConfigError."""
    number = 0
    try:
        patcher = _Patcher(config)
        for step in _steps(text, name):
            number += 1
            patcher.do(step)
    except OverflowError:
        what = f"step {number}" if number else "it"
        over = f"{name}: {what} is over the limit of size or nesting"
        raise ConfigError(over, "add or copy less") from None
    except (LookupError, TypeError, ValueError):
        hint = "check its op, and that an earlier part has its path"
        raise ConfigError(f"{name}: step {number} of the patch fails", hint) from None
    if not isinstance(result := patcher.top.get(""), dict):
        raise ConfigError(f"{name}: the patch leaves no mapping", "do not replace the root")
    return result


def _steps(text: str, name: str) -> list[Any]:
    if sum(map(text.count, ",[{")) > limits.NODES:
        raise OverflowError
    try:
        steps = json.loads(re.sub(r"(?m)^[ \t]*(#|---).*", "", text))
    except RecursionError:
        raise OverflowError from None
    except ValueError as error:
        line = getattr(error, "lineno", 1)
        raise ConfigError(f"{name}:{line}: not valid JSON", "check the commas and quotes") from None
    return steps if isinstance(steps, list) else [steps]
