"""What has been done, entry by entry, and the semaphores that say a module has finished.

The ledger is a file of JSON lines that only grows, and a later line outranks an earlier one.
Nothing is written to it before the work that it describes is on disk.
"""

from __future__ import annotations

import os
import time

from tiny_ci.host import Host
from tiny_ci.state import codec

FORMAT = 1
FILE = "ledger.jsonl"
DONE, FAILED, RETRY, STARTED, WAITING = "done", "failed", "retry", "started", "waiting"
UNFINISHED = (FAILED, RETRY, STARTED, WAITING)
# Lines about a whole module: one more boot failed; its semaphore is on disk; it starts afresh.
TRIED, CLOSED, RESET = "tried", "closed", "reset"
# Lines that remember what was made: an account, a password, a key, a file.
MADE = "made"
# Taking in the user-data has a semaphore too, the only one that is no module's.
CONSUME = "consume_data"
LEFT = "left to the administrator"  # the detail of an entry that is done, but not by us


class Entry:
    """`digest` stands for what was wanted, and `witness` for what a failure left behind."""

    __slots__ = ("detail", "digest", "state", "witness")

    def __init__(self, state: str, digest: str = "", detail: str = "", witness: str = "") -> None:
        self.state, self.digest, self.detail, self.witness = state, digest, detail, witness


def _line(module: str, name: str, entry: Entry) -> str:
    return codec.dumps(
        [FORMAT, module, name, entry.state, entry.digest, entry.detail, entry.witness]
    )


class Ledger:
    def __init__(self, host: Host, folder: str, sem_folder: str, suffix: str = "") -> None:
        self.host, self.sem_folder, self.suffix = host, sem_folder, suffix
        self.path = f"{folder}/{FILE}"
        self.entries: dict[str, dict[str, Entry]] = {}
        self.made: dict[tuple[str, str], str] = {}
        self.tries: dict[str, int] = {}
        self.closed: dict[str, str] = {}
        self.succeeded: set[str] = set()
        self.pending: list[str] = []
        self.closing: dict[str, str] = {}
        self.semaphores = set(host.names(sem_folder))
        self.unreadable: Exception | None = None
        try:
            lines = host.text(self.path).splitlines()
        except OSError as error:
            lines, self.unreadable = [], error
        for line in filter(None, lines):
            fields = codec.loads(line)
            is_ours = isinstance(fields, list) and fields[:1] == [FORMAT]
            if is_ours and [*map(type, fields[1:])] == [str] * 6:
                self._apply(*fields[1:])

    def get(self, module: str, name: str) -> Entry | None:
        return self.entries.get(module, {}).get(name)

    def state(self, module: str, name: str) -> str:
        entry = self.get(module, name)
        return entry.state if entry else ""

    def set(self, module: str, name: str, entry: Entry) -> None:
        """Note an entry. It reaches the disk with the next `commit`."""
        self._apply(module, name, entry.state, entry.digest, entry.detail, entry.witness)
        self.pending.append(_line(module, name, entry))

    def set_now(self, module: str, name: str, entry: Entry) -> None:
        """Put an intention on disk at once. It vouches for no work, so nothing is flushed."""
        if self.unreadable:  # it may say that this has started before
            raise self.unreadable
        self._append([_line(module, name, entry)], durable=True)
        self._apply(module, name, entry.state, entry.digest, entry.detail, entry.witness)

    def unfinished(self) -> list[tuple[str, str, Entry]]:
        return [
            (module, name, entry)
            for module, entries in self.entries.items()
            for name, entry in entries.items()
            if entry.state in UNFINISHED
        ]

    def will_retry(self, module: str) -> bool:
        return any(entry.state == RETRY for entry in self.entries.get(module, {}).values())

    def is_finished(self, module: str) -> bool:
        names = (self._semaphore(module), self._semaphore(module.replace("_", "-")))
        return module in self.closing or any(name in self.semaphores for name in names)

    def close(self, module: str, outcome: str) -> None:
        """Give the module its semaphore with the next `commit`."""
        self.closing[module] = outcome

    def reopen(self, module: str) -> None:
        """Start afresh if someone has removed the semaphore, as people do to rerun a module."""
        if module in self.closed and not self.is_finished(module):
            self.set(module, "", Entry(RESET))

    def commit(self) -> None:
        """Flush the work, then record it, and only then write the semaphores."""
        self.host.flush()
        if self.pending:
            self._append(self.pending, durable=True)
            self.pending = []
        if self.closing:
            for module in self.closing:
                name = self._semaphore(module)
                stamp = f"{os.getpid()}: {time.time()}\n"
                self.host.append(f"{self.sem_folder}/{name}", stamp, 0o644)
                self.semaphores.add(name)
            self.host.flush_names(self.sem_folder)
            for module, outcome in self.closing.items():
                self.set(module, "", Entry(CLOSED, detail=outcome))
            self._append(self.pending, durable=False)
            self.pending, self.closing = [], {}

    def _semaphore(self, module: str) -> str:
        return module if module == CONSUME else f"config_{module}{self.suffix}"

    def _append(self, lines: list[str], durable: bool) -> None:
        # The leading newline ends a line that a power cut tore.
        self.host.append(self.path, "\n" + "\n".join(lines) + "\n", 0o600, durable)

    def _apply(
        self, module: str, name: str, state: str, digest: str, detail: str, witness: str
    ) -> None:
        if state == MADE:
            self.made[module, name] = detail
        elif state == TRIED:
            self.tries[module] = self.tries.get(module, 0) + 1
        elif state == CLOSED:
            self.closed[module] = detail
        elif state == RESET:
            for table in (self.entries, self.tries, self.closed):
                table.pop(module, None)
        else:
            self.entries.setdefault(module, {})[name] = Entry(state, digest, detail, witness)
            if state == DONE:
                self.succeeded.add(digest)
