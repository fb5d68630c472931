"""What has been done and made for an instance, and the semaphores of its finished modules.

The ledger is a file of JSON lines that only grows: `[FORMAT, table, key, key, value]`. A later
line replaces an earlier one with the same keys, and a null value removes it.
"""

from __future__ import annotations

import os
import time
from typing import Any, NamedTuple

from tiny_ci.host import Host
from tiny_ci.state import codec

FORMAT = 2
FILE = "ledger.jsonl"
ENTRY, MADE, NOTE = "entry", "made", "note"
# An entry's states. docs/architecture.md has their table.
STARTED, DONE, LEFT, RETRY, FAILED = "started", "done", "left", "retry", "failed"
# The digest of an entry from format 1, which cannot be compared. It matches any other.
UNKNOWN = "?"
# Notes that the engine keeps.
SUCCEEDED, TRIES, OUTCOME, UPGRADE = "succeeded", "tries", "outcome", "upgrade"
FAILED_ITEMS = "failed items"
BAKED = "baked"  # `apply FILE` made this thing; the value is a digest of a login's state
FOLLOWED = "followed"  # a platform manages this login
# Reading the user-data has a semaphore too, the only one that is no module's.
CONSUME = "consume_data"

Key = tuple[str, str]


class Entry(NamedTuple):
    state: str
    digest: str = ""  # of what was wanted
    message: str = ""  # which later boots repeat while the entry is unfinished
    witness: str = ""  # a digest of what a failure left on the machine

    def is_for(self, mark: str) -> bool:
        return self.digest in (mark, UNKNOWN)


def about(topic: str, key: Key) -> Key:
    """The key of a note about an entry, or about a thing that was made."""
    return topic, " ".join(key)


def digest(value: object) -> str:
    """A short checksum of plain data. A record counts as its values, so no name reaches it."""
    from zlib import adler32, crc32

    raw = repr(_plain(value)).encode(errors="backslashreplace")
    return f"{crc32(raw):08x}{adler32(raw):08x}"


def _plain(value: object) -> object:
    if isinstance(value, str):
        return value
    if isinstance(value, dict):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(map(_plain, value))
    if value is None or isinstance(value, (bytes, int, float)):
        return value
    raise TypeError(f"{type(value).__name__} is not plain data")


class Ledger:
    def __init__(self, host: Host, folder: str, sem_folder: str = "", suffix: str = "") -> None:
        self.host, self.folder, self.path = host, folder, f"{folder}/{FILE}"
        self.sem_folder, self.suffix = sem_folder or f"{folder}/sem", suffix
        self.entries: dict[Key, Entry] = {}  # by module and entry
        self.made: dict[Key, str] = {}  # by kind and subject
        self.notes: dict[Key, str] = {}  # by topic and name
        self.tables: dict[str, Any] = {ENTRY: self.entries, MADE: self.made, NOTE: self.notes}
        self.pending: list[str] = []
        self._queued: set[Key] = set()  # the keys that may have a pending line
        self.closing: dict[str, str] = {}
        self.converted: list[str] = []  # from format 1, and written ahead of the next line
        self._semaphores: set[str] | None = None
        self.unreadable: OSError | None = None
        try:
            self._read(host.text(self.path).splitlines())
        except OSError as error:
            self.unreadable = error

    def set(self, table: str, key: Key, value: Entry | str | None, lasting: bool = True) -> None:
        """Record finished work. The line is written by `commit`, once that work is on disk."""
        if self._apply(table, key, value) and lasting:
            self.pending.append(line_for(table, key, value))
            self._queued.add(key)

    def set_now(
        self, table: str, key: Key, value: Entry | str | None, durable: bool = True
    ) -> None:
        """Record what is about to happen. It vouches for no work, so it is written at once."""
        if self.unreadable:  # it may say that this has happened before
            raise self.unreadable
        self._append([line_for(table, key, value)], durable)
        if key in self._queued:
            same_key = line_for(table, key, None).removesuffix("null]")
            self.pending = [line for line in self.pending if not line.startswith(same_key)]
        self._apply(table, key, value)

    def blank_out(self, table: str, key: Key) -> None:
        """Remove a key's lines in place. Unlike a new line, that works on a full disk."""
        from io import BytesIO

        same_key = line_for(table, key, None).removesuffix("null]").encode()
        lines = (self.host.read(self.path) or b"").split(b"\n")
        kept = (b" " * len(line) if line.startswith(same_key) else line for line in lines)
        self.host.disk.overwrite(self.host.resolve(self.path), BytesIO(b"\n".join(kept)))

    def unfinished(self) -> dict[Key, Entry]:
        return {key: e for key, e in self.entries.items() if e.state not in (DONE, LEFT)}

    def will_retry(self, module: str) -> bool:
        return any(key[0] == module and e.state == RETRY for key, e in self.entries.items())

    def tries(self, module: str) -> int:
        """On how many boots the module has failed for a cause that may pass."""
        return int(self.notes.get((TRIES, module), 0))

    def count_try(self, module: str) -> None:
        self.set(NOTE, (TRIES, module), str(self.tries(module) + 1))

    def is_closed(self, module: str) -> bool:
        if self._semaphores is None:  # old releases of cloud-init spelled them with dashes
            self._semaphores = {name.replace("-", "_") for name in self.host.names(self.sem_folder)}
        return module in self.closing or self._semaphore(module) in self._semaphores

    def close(self, module: str, outcome: str) -> None:
        """Give the module its semaphore with the next `commit`."""
        self.closing[module] = outcome

    def reopen(self, module: str) -> None:
        for name in self.host.names(self.sem_folder):
            if name.replace("-", "_") == self._semaphore(module):
                self.host.remove(f"{self.sem_folder}/{name}")
        self._semaphores = None

    def compact(self) -> None:
        """Write the file anew, with only the lines that still count."""
        lines = (line_for(name, *row) for name, rows in self.tables.items() for row in rows.items())
        with self.host.unreported():
            self.host.write(self.path, "".join(f"{line}\n" for line in lines), 0o600)

    def forget_if_reopened(self, module: str) -> None:
        """People remove a module's semaphore to have it run again from the start."""
        if (OUTCOME, module) in self.notes and not self.is_closed(module):
            for key in [key for key in self.entries if key[0] == module]:
                self.set(ENTRY, key, None)
            self.set(NOTE, (TRIES, module), None)
            self.set(NOTE, (OUTCOME, module), None)

    def commit(self) -> None:
        """Flush the work, then record it, and only then write the semaphores."""
        self.host.flush()
        if self.pending:
            self._append(self.pending, durable=True)
            self.pending = []
        if self.closing:
            for name in map(self._semaphore, self.closing):
                stamp = f"{os.getpid()}: {time.time()}\n"
                self.host.append(f"{self.sem_folder}/{name}", stamp, 0o644)
            self.host.flush_names(self.sem_folder)
            for module, outcome in self.closing.items():
                self.set(NOTE, (OUTCOME, module), outcome)
            self._append(self.pending, durable=False)
            self.pending, self.closing, self._semaphores = [], {}, None

    def _semaphore(self, module: str) -> str:
        return module if module == CONSUME else f"config_{module}{self.suffix}"

    def _append(self, lines: list[str], durable: bool) -> None:
        # The leading newline ends a line that a power cut tore.
        text = "\n".join(["", *self.converted, *lines, ""])
        self.host.append(self.path, text, 0o600, durable)
        self.converted = []

    def _read(self, lines: list[str]) -> None:
        old: list[list[Any]] = []
        for fields in map(codec.loads, lines):
            if not isinstance(fields, list):
                continue
            if fields[:1] == [1]:
                old.append(fields[1:])
            elif fields[:1] == [FORMAT] and _is_well_formed(fields[1:]):
                _, table, first, second, value = fields
                is_entry = table == ENTRY and value
                self._apply(table, (first, second), Entry(*value) if is_entry else value)
                if first == UPGRADE:  # the last of the lines that were converted
                    old = []
        if old:
            from tiny_ci.state import format1

            for table, key, value in format1.converted(self.host, self.folder, old):
                self._apply(table, key, Entry(*value) if table == ENTRY else value)
                self.converted.append(line_for(table, key, value))

    def _apply(self, table: str, key: Key, value: Any) -> bool:
        """Whether it changes anything."""
        rows = self.tables[table]
        is_new: bool = rows.get(key) != value
        rows[key] = value
        if value is None:
            del rows[key]
        return is_new


def line_for(table: str, key: Key, value: Any) -> str:
    return codec.dumps([FORMAT, table, *key, list(value) if isinstance(value, tuple) else value])


def _is_well_formed(fields: list[Any]) -> bool:
    if [*map(type, fields[:-1])] != [str] * 3 or fields[0] not in (ENTRY, MADE, NOTE):
        return False
    value = fields[-1]
    if fields[0] == ENTRY and value is not None:
        return isinstance(value, list) and [*map(type, value)] == [str] * len(Entry._fields)
    return value is None or isinstance(value, str)
