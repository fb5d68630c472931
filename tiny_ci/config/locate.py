"""Find the file and line that a value of the merged config came from."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tiny_ci.config.values import Config
from tiny_ci.errors import ConfigError

if TYPE_CHECKING:
    from tiny_ci.config.document import Path
    from tiny_ci.config.problems import Documents

    Parsed = tuple[str, Any, dict[Path, int]]


class Locator:
    def __init__(self, documents: Documents) -> None:
        self.documents = documents
        self.parsed: list[Parsed] | None = None  # not until a problem needs its line

    def place(self, value: Config) -> str:
        """`FILE:LINE` in the document that holds most of the value's path."""
        if self.parsed is None:
            self.parsed = _parse(self.documents)
        best, place = (0, False), ""
        for name, data, lines in self.parsed:
            path, found = _follow(data, value.trail)
            fit = len(path), found == value.value
            while path and path not in lines:  # the rest came through an alias
                path = path[:-1]
            if path and fit > best:
                best, place = fit, f"{name}:{lines[path]}"
            if best == (len(value.trail), True):
                break
        return place


def _parse(documents: Documents) -> list[Parsed]:
    from tiny_ci.config.document import load_with_lines

    parsed = []
    for name, text in documents():
        try:
            parsed.append((name, *load_with_lines(text, name)))
        except ConfigError:
            continue  # reported when it was first read
    return parsed


def _follow(data: Any, trail: list[Config]) -> tuple[Path, Any]:
    path: Path = ()
    for step in trail:
        key = _key_in(data, step)
        if key is None:
            break
        path, data = (*path, key), data[key]
    return path, data


def _key_in(data: Any, step: Config) -> str | int | None:
    key = step.key
    if isinstance(data, dict) and isinstance(key, str):
        return next((k for k in (key, key.replace("_", "-")) if k in data), None)
    if isinstance(data, list) and isinstance(key, int):
        if data[key : key + 1] == [step.value]:
            return key
        if step.value in data:  # merging has moved it
            return data.index(step.value)
    return None
