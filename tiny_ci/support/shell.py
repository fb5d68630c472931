"""A list of commands as one shell script, which tells how each of them ended."""

from __future__ import annotations

import re
import shlex

from tiny_ci.config.scalars import as_typed
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context, Items
from tiny_ci.errors import Failure
from tiny_ci.host import Host

# This shell function reports an item's number and exit code, or the code that it is given.
# It leaves `$?`, `set -e` and `set -x` undisturbed.
REPORTER = (
    'tiny_ci_report() { set -- "$1" "$?" "${2-$?}"; '
    'echo "$1 $3" >> "${TINY_CI_ITEMS-/dev/null}"; return "$2"; }'
)
REPORT = "{{ tiny_ci_report {} && :; }} 2>/dev/null"
# As in `[ -f a ] && rm a`, where it is no failure if the test is false.
GUARDED = (
    r"(\s*(?:\[|test|grep -q\w*|command -v) [^&|;#(`\\\n]*(?:>&[12] *)?&&)"
    r"((?!.*\|\|)[^;\n]*\n?)"
)
# Without any of these, and with its quotes closed, a line is a whole command.
MAY_GO_ON = re.compile(r"[\n\\`(){}#]|<<|(&&|\|)\s*$|\b(if|for|while|until|case|select|function)\b")
QUOTES_CLOSED = re.compile(r"""([^'"]|'[^']*'|"[^"]*")*""")


def script(commands: Config) -> str | None:
    """None if there is no command, or a bad one: the rest may rely on it."""
    lines = [_line(command) for command in commands.items() if command.given]
    return "\n".join(["#!/bin/sh", *lines, ""]) if lines and commands.ok else None


def run(context: Context, key: str, text: str, saved_as: str = "") -> None:
    """Run `text`, the script of the commands under `key`. `saved_as` becomes its $0."""
    commands = context.config[key]
    items = Items(*_with_reports(commands, context.host), saved_as) if context.host.live else None
    context.run_script(key, text, items=items)


def _with_reports(commands: Config, host: Host) -> tuple[str, list[Config]]:
    """A construct that spans several items counts as one, and is named by the first."""
    lines = [REPORTER]
    firsts: list[Config] = []
    open_items: list[Config] = []
    for command in filter(lambda item: item.given, commands.items()):
        lines.append(_line(command))
        open_items.append(command)
        text = "\n".join(lines[-len(open_items) :])
        if not re.search(r"(?m)^\s*[^\s#]", text):  # only comments
            open_items = []
        elif _is_whole(text, host):
            arguments = number = str(len(firsts))
            guarded = re.fullmatch(GUARDED, text) if "&&" in text else None
            if guarded and QUOTES_CLOSED.fullmatch(guarded[1]):
                lines[-1] = f"{guarded[1]} tiny_ci_{number}= &&{guarded[2]}"
                arguments += f" ${{tiny_ci_{number}-0}}"
            lines.append(REPORT.format(arguments))
            firsts.append(open_items[0])
            open_items = []
    return "\n".join([*lines, ""]), firsts + open_items[:1]


def _is_whole(text: str, host: Host) -> bool:
    """Whether another command may follow. Where that is not plain, the shell's own parser says."""
    if not MAY_GO_ON.search(text) and QUOTES_CLOSED.fullmatch(text):
        return True
    try:
        return not host.tool(["/bin/sh", "-n"], f"{{ :\n{text}\n}}\n").code
    except (Failure, OSError):
        return False


def _line(command: Config) -> str:
    if command.is_list:
        return shlex.join(command.argv())
    if command.is_mapping and len(command.value) == 1:  # it holds ': ', and spans lines
        ((start, rest),) = command.value.items()
        if isinstance(rest, (str, int, float)):
            return f"{start}: {as_typed(rest)}"
    return command.text()
