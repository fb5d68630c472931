"""A list of commands as one shell script."""

from __future__ import annotations

import shlex

from tiny_ci.config.scalars import as_typed
from tiny_ci.config.values import Config


def script(commands: Config) -> str | None:
    """None if there is no command, or a bad one: the rest may rely on it."""
    lines = [_line(command) for command in commands.items() if command.given]
    return "\n".join(["#!/bin/sh", *lines, ""]) if lines and commands.ok else None


def _line(command: Config) -> str:
    if command.is_list:
        return shlex.join(command.argv())
    if command.is_mapping and len(command.value) == 1:  # it holds ': ', and spans lines
        ((start, rest),) = command.value.items()
        if isinstance(rest, (str, int, float)):
            return f"{start}: {as_typed(rest)}"
    return command.text()
