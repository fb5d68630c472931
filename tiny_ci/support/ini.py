"""Files of `key = value` lines under `[section]` headings."""

from __future__ import annotations

import re
from collections.abc import Mapping

from tiny_ci.config.values import Config


def read_section(section: Config) -> dict[str, str]:
    return {read_name(key, value): read_value(value) for key, value in section.pairs()}


def read_value(value: Config) -> str:
    is_flag = isinstance(value.plain(), bool)  # these programs know no `yes` or `off`
    return str(value.plain()).lower() if is_flag else ", ".join(value.lines())


def read_name(name: str, at: Config) -> str:
    if not re.fullmatch(r"[\w.:/-]+", name):
        at.problems.error(at, "must be a name of letters, digits, dots, dashes and underscores")
    return name


def edit(text: str, wanted: Mapping[str, Mapping[str, str]]) -> str:
    """Set keys and keep every other line. The section with no name is the top of the file."""
    sections: list[tuple[str, list[str]]] = [("", [])]
    for line in text.removesuffix("\n").split("\n") if text else ():
        if header := re.match(r"\s*\[([^]]+)\]", line):
            sections.append((header[1].strip(), []))
        sections[-1][1].append(line)
    for name, values in wanted.items():
        if name not in dict(sections):
            sections.append((name, [f"[{name}]"]))
        for key, value in values.items():
            _set([lines for found, lines in sections if found == name], key, value)
    return "".join(f"{line}\n" for _, lines in sections for line in lines)


def _set(parts: list[list[str]], key: str, value: str) -> None:
    places = [
        (lines, index)
        for lines in parts
        for index, line in enumerate(lines)
        if line.partition("=")[0].strip() == key
    ]
    for lines, index in places:
        if lines[index].partition("=")[2].strip() != value:
            lines[index] = f"{key} = {value}"
    if not places:
        used = [index + 1 for index, line in enumerate(parts[-1]) if line.strip()]
        parts[-1].insert(max(used, default=0), f"{key} = {value}")
