"""Converting what releases 1.0.0 and 1.1.0 stored. The words here are theirs and never change."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tiny_ci.host import Host

Row = tuple[str, tuple[str, str], "Any"]  # a ledger's table, key and value

# Files in the instance's folder that are now notes in its ledger, by the note's topic.
NOTE_FILES = {
    "power-state-changed": "power state",
    "chef-installed": "chef",
    "announced": "announced",
    "seed-erased": "seed erased",
    "rmc-node-id": "rmc node id",
}
NO_ACCOUNT = "dfa2aff103ca0191"  # the digest of None


def converted(host: Host, folder: str, lines: list[list[Any]]) -> Iterator[Row]:
    """A ledger's lines, and the files beside it. The last row marks the conversion as whole."""
    rows: dict[tuple[str, tuple[str, str]], Any] = {}
    for line in lines:
        if [*map(type, line)] == [str] * 6:
            _convert(rows, *line)
    yield from ((table, key, value) for (table, key), value in rows.items())
    for name, topic in NOTE_FILES.items():
        if host.is_file(f"{folder}/{name}"):
            yield "note", (topic, ""), host.text(f"{folder}/{name}").strip() or "done"
    for name in reversed(host.names(f"{folder}/disks")):  # "done" comes last, and so counts
        disk_id, _, state = name.partition(".")
        yield "note", ("disk", disk_id[:8]), state
    for name in host.names(f"{folder}/sizes"):
        yield "note", ("size", name), host.text(f"{folder}/sizes/{name}")
    yield "note", ("upgrade", ""), "converted"


def _convert(rows: dict[tuple[str, tuple[str, str]], Any], *line: str) -> None:
    module, name, state, _, detail, _ = line
    if state == "made" and module.endswith("host keys"):
        rows["note", ("host keys", module)] = "made"
    elif state == "made":
        rows["made", (module, name)] = detail
    elif state == "tried":
        rows["note", ("tries", module)] = str(int(rows.get(("note", ("tries", module)), 0)) + 1)
    elif state == "closed":
        rows["note", ("outcome", module)] = detail
    elif state == "reset":
        notes = ("tries", module), ("outcome", module)
        for table, key in list(rows):
            if (table, key[0]) == ("entry", module) or key in notes:
                del rows[table, key]
    else:
        _convert_entry(rows, *line)


def _convert_entry(rows: dict[tuple[str, tuple[str, str]], Any], *line: str) -> None:
    module, name, state, digest, detail, witness = line
    if module == "users_groups" and name.startswith("making "):
        rows["note", ("making", name.removeprefix("making "))] = state if state != "done" else None
    elif module.startswith("package_") and name == "reboot":
        rows["note", ("package reboot", "")] = "done"
    else:
        if state == "done" and digest:  # a script's digest is of its text, and so still holds
            rows["note", ("succeeded", digest)] = ""
        if detail == "left to the administrator":
            state, detail = "left", ""
        if name.startswith("user ") and witness != NO_ACCOUNT:
            witness = ""  # format 1 hashed a class's name into it
        # Format 1 hashed Python's names into the digest, so only the entry's name is compared.
        entry = (state.replace("waiting", "started"), digest and "?", detail, witness)
        rows["entry", (module, name)] = entry


def seed_paths(record: dict[str, Any]) -> list[str]:
    """Where a stored record's seed lay. It was kept only as text, such as `seed-dir (/boot)`."""
    place = str(record.get("subplatform")).partition("(")[2].removesuffix(")")
    return [place] if place.startswith("/") else []
