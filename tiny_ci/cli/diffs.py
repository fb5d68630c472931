"""Showing what a dry run found: diffs and commands, without their secrets."""

from __future__ import annotations

import difflib
import os
import sys
from collections.abc import Collection

from tiny_ci.commands import masking
from tiny_ci.host import Host, placing
from tiny_ci.host.fs.change import Change

COLOURS = {"+": 32, "-": 31, "@": 36}
CONTEXT = 3
NO_NEWLINE = "\\ No newline at end of file"
# A file's content must not be able to steer the terminal, or hide a line from its reader.
VISIBLE = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if code != 9}


def content(host: Host, change: Change, secrets: Collection[str] = ()) -> list[str]:
    """A command's lines, or a file's unified diff, or why there is none."""
    before, after = change.before, change.after
    if change.kind == "command":
        return _shown(_lines(after or b""), secrets)
    if change.kind != "file" or change.detail not in ("created", "updated"):
        return []
    if before is None or after is None or placing.closed_by_folders(host.stat, change.subject):
        return ["(content hidden: the file is private or large)"]
    if b"\0" in before or b"\0" in after:
        return ["(binary content)"]
    old_name = "/dev/null" if change.detail == "created" else change.subject
    hunks = _hunks(_lines(before), _lines(after), secrets)
    return [f"--- {old_name}", f"+++ {change.subject}", *hunks] if hunks else []


def show(lines: list[str], indent: str = "") -> None:
    is_coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    for line in lines:
        colour = COLOURS.get(line[:1]) if is_coloured else None
        print(f"{indent}\033[{colour}m{line}\033[0m" if colour else f"{indent}{line}")


def printable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode().translate(VISIBLE)


def _lines(raw: bytes) -> list[str]:
    *whole, rest = raw.decode(errors="backslashreplace").split("\n")
    return [f"{line}\n" for line in whole] + ([rest] if rest else [])


def _shown(lines: list[str], secrets: Collection[str]) -> list[str]:
    return [printable(line.removesuffix("\n")) for line in masking.masked(lines, secrets)]


def _hunks(old: list[str], new: list[str], secrets: Collection[str]) -> list[str]:
    """The real lines are compared and the masked ones shown, so a changed secret still shows."""
    old_shown, new_shown = _shown(old, secrets), _shown(new, secrets)
    found: list[str] = []

    def add(sign: str, real: list[str], shown: list[str], start: int, end: int) -> None:
        found.extend(sign + line for line in shown[start:end])
        if end > start and not real[end - 1].endswith("\n"):
            found.append(NO_NEWLINE)

    for group in difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(CONTEXT):
        first, last = group[0], group[-1]
        found.append(f"@@ -{_span(first[1], last[2])} +{_span(first[3], last[4])} @@")
        for tag, old_start, old_end, new_start, new_end in group:
            add(" " if tag == "equal" else "-", old, old_shown, old_start, old_end)
            if tag != "equal":
                add("+", new, new_shown, new_start, new_end)
    return found


def _span(start: int, end: int) -> str:
    return str(end) if end - start == 1 else f"{start + (end > start)},{end - start}"
