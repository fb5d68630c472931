"""Find the file and line that a value of the merged config came from."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.errors import ConfigError

if TYPE_CHECKING:
    from tiny_ci.config.document import Path

    Documents = Callable[[], Iterable[tuple[str, str]]]
    Parsed = tuple[str, Any, dict[Path, int]]


def lines(problems: Problems, documents: Documents = tuple) -> list[tuple[str, str]]:
    """Each problem's level and its line of text.

    `documents` gives the name and YAML text of each file, the most important first.
    """
    locator, found = Locator(documents), []
    for level, at, message, names_key in problems.found:
        place = [str(at)]
        if isinstance(at, Config):
            labelled = at if names_key or at.parent is None else at.parent
            place = [locator.place(at), labelled.label]
        found.append((level, ": ".join([*filter(None, place), message])))
    return list(dict.fromkeys(found))


class Locator:
    def __init__(self, documents: Documents) -> None:
        self.documents = documents
        self.parsed: list[Parsed] | None = None  # not until a problem needs its line

    def place(self, value: Config) -> str:
        """`FILE:LINE` in the document that holds most of the value's path."""
        if self.parsed is None:
            self.parsed = _parse(self.documents)
        best, place = (0, False), ""
        for name, data, numbers in self.parsed:
            path, found = _follow(data, value.trail)
            fit = len(path), found == value.value
            while path and path not in numbers:  # the rest came through an alias
                path = path[:-1]
            if path and fit > best:
                best, place = fit, f"{name}:{numbers[path]}"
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
