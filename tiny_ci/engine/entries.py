"""One module's entries in the ledger, and the tally of its run."""

from __future__ import annotations

from collections.abc import Callable

from tiny_ci import table
from tiny_ci.config.problems import ERROR
from tiny_ci.engine import leftovers
from tiny_ci.engine.run import Run
from tiny_ci.errors import ToolFailure, describe, may_pass
from tiny_ci.host import kernel
from tiny_ci.state.ledger import DONE, ENTRY, FAILED, RETRY, SUCCEEDED, Entry, Ledger

# Where the system's tools write, whatever else they do.
TOOLS_WRITE_IN = ["/etc", "/var", "/home", "/tmp"]


class Tally:
    """How one module's run is going."""

    def __init__(self) -> None:
        self.failures: list[str] = []
        self.retry = False
        self.awaits: list[str] = []  # what this module builds on, and the next boot retries
        self.missing: list[str] = []  # paths, accounts and packages that it has yet to make
        self.holds_for = ""  # the missing thing for which its commands wait
        self.until = ""  # what it must wait for in this boot, before it goes on
        self.visited: set[tuple[str, str]] = set()  # the entries that it came to
        self.at_end: list[Callable[[], object]] = []


class Entries:
    def __init__(self, run: Run, module: str, frequency: str, tally: Tally) -> None:
        self.run, self.module, self.tally = run, module, tally
        self.ledger = ledger_for(run, frequency)
        self.are_recorded = frequency != table.ALWAYS  # what runs on every boot needs no record
        self.resume = self.are_recorded and run.mode.resumes

    def state(self, entry: str) -> str:
        last = self.ledger.entries.get((self.module, entry))
        return last.state if last else ""

    def earlier(self, entry: str, mark: str) -> Entry | None:
        """What an earlier boot recorded, if this run resumes it and the same is wanted."""
        last = self.ledger.entries.get((self.module, entry)) if self.resume else None
        return last if last and last.is_for(mark) else None

    def has_succeeded(self, mark: str) -> bool:
        ledgers = self.run.instance.ledger, self.run.instance.once_ledger
        return any((SUCCEEDED, mark) in each.notes for each in ledgers)

    def missing_elsewhere(self) -> list[str]:
        """What other modules have yet to make."""
        found = leftovers.read(self.run.machine.host).items()
        return [name for module, each in found if module != self.module for name in each.missing]

    def visit(self, entry: str) -> None:
        if self.are_recorded:
            self.tally.visited.add((self.module, entry))

    def record(self, entry: str, new: Entry) -> None:
        if self.are_recorded:
            # A file's success must not make a later boot redo the instance's own entry.
            mode = self.run.mode
            is_news = new.state == DONE and (mode.is_own or self.state(entry) != DONE)
            self.ledger.set(ENTRY, (self.module, entry), new, mode.keeps_failures or is_news)

    def fail(
        self,
        entry: str,
        error: Exception,
        mark: str = "",
        witness: str = "",
        may_retry: bool = True,
    ) -> None:
        (host, report, *_), tally = self.run.machine, self.tally
        cause = describe(error).removeprefix(f"{entry}: ")
        text = ": ".join(filter(None, (self.module, entry, cause)))
        # Tools word a full or read-only filesystem in many ways, so the filesystem is asked.
        words = text.replace("'", " ").replace(":", " ").split()
        paths = [word for word in words if word[0] == "/"] + TOOLS_WRITE_IN
        has_no_room = isinstance(error, ToolFailure) and kernel.lacks_room(host, paths)
        retry = may_retry and (may_pass(error) or has_no_room or bool(tally.awaits))
        if retry and (entry.startswith("/") or " " in entry):  # such as /srv/app, or `user ann`
            tally.missing.append(entry if entry.startswith("/") else entry.rpartition(" ")[2])
        report.log_traceback()
        report.problem(ERROR, text)
        self.visit(entry)
        tally.failures.append(text)
        tally.retry |= retry
        self.record(entry, Entry(RETRY if retry else FAILED, mark, text, witness))


def ledger_for(run: Run, frequency: str) -> Ledger:
    return run.instance.once_ledger if frequency == table.ONCE else run.instance.ledger


def with_folder(run: Run) -> Ledger:
    """The instance's ledger. Without an instance, its folder is made at the first need."""
    host = run.machine.host
    if not run.has_instance:
        with host.unreported():
            try_to(host.mkdir, run.instance.folder)
    return run.instance.ledger


def try_to(store: Callable[..., object], *arguments: object) -> bool:
    """With nowhere to keep state, the work still matters more than its record."""
    try:
        store(*arguments)
    except OSError:
        return False
    return True
