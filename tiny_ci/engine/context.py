"""What a module works with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from tiny_ci.config.problems import ERROR, NOTICE, WARNING
from tiny_ci.engine.session import BOOT, Session
from tiny_ci.errors import NoSuchAccount, Skip, describe, may_pass
from tiny_ci.state.ledger import DONE, FAILED, LEFT, MADE, RETRY, STARTED, Entry, Ledger
from tiny_ci.table import ALWAYS, ONCE

if TYPE_CHECKING:
    Wanted = TypeVar("Wanted")


def digest(wanted: object) -> str:
    """Stands for `wanted` in the ledger. Its repr must be the same on every boot."""
    from zlib import adler32, crc32

    raw = repr(wanted).encode(errors="backslashreplace")
    return f"{crc32(raw):08x}{adler32(raw):08x}"


class Context:
    def __init__(self, session: Session, name: str, frequency: str) -> None:
        self.session, self.name, self.frequency = session, name, frequency
        self.host, self.record, self.layout = session.host, session.record, session.layout
        self.instance = session.instance  # this instance's folder
        self.cause = session.cause
        self.resuming = self.cause == BOOT and frequency != ALWAYS
        self.run_commands = session.run_commands
        self.failures: list[str] = []
        self.retry = False
        self.visited: set[tuple[str, str]] = set()  # each module and entry that this run came to

    @property
    def ledger(self) -> Ledger:
        return self.session.ledger(once=self.frequency == ONCE)

    @property
    def distro(self) -> str:
        return self.session.settings()["system_info"]["distro"].line()

    @property
    def family(self) -> str:
        """debian, redhat, suse, arch or other."""
        return self.session.settings()["system_info"]["family"].line("other")

    def notice(self, text: str) -> None:
        self.session.report.problem(NOTICE, f"{self.name}: {text}")

    def warn(self, text: str) -> None:
        self.session.report.problem(WARNING, f"{self.name}: {text}")

    def say(self, text: str) -> None:
        """Print to the console and the output log."""
        if not self.host.dry:
            self.session.report.say(text)

    def made(self, kind: str, subject: str, detail: str = "") -> None:
        """Remember an account, password, key or file as ours, for `clean --all`."""
        ledger = self.session.ledger()
        if ledger.made.get((kind, subject)) != detail:
            ledger.set(kind, subject, Entry(MADE, detail=detail))

    def attempt(
        self,
        entry: str,
        action: Callable[[Wanted, Context], object],
        wanted: Wanted,
        witness: Callable[[Wanted, Context], object] | None = None,
    ) -> bool:
        """Run `action(wanted, self)` as one entry that fails alone; True if it is done.

        A later boot skips an entry that is done, or that was a mistake. It also leaves a failed
        one if `witness` has changed since: an administrator has been at work there.
        """
        self.visited.add((self.name, entry))
        mark = digest(wanted) if self.frequency != ALWAYS else ""
        last = self.ledger.get(self.name, entry) if self.resuming else None
        if last and last.digest == mark:
            if last.state in (DONE, FAILED):
                return last.state == DONE
            if last.state == RETRY and witness:
                if last.witness != self._see(witness, wanted):
                    self.notice(f"{entry} was changed after it failed, so it is left as it is")
                    self.note(entry, Entry(DONE, mark, LEFT))
                    return True
                self.note_intention(entry)  # or what a power cut leaves would pass for their work
        first_change = len(self.host.changes)
        try:
            action(wanted, self)
        except Skip as reason:
            self.host.skipped("entry", entry, str(reason))
            return False
        except Exception as error:
            self.fail(entry, error, mark, self._see(witness, wanted) if witness else "")
            return False
        # What an image tree had to leave out is still to do when that image boots.
        if not any(change.skipped for change in self.host.changes[first_change:]):
            self.note(entry, Entry(DONE, mark))
        return True

    def fail(
        self, entry: str, error: Exception, mark: str = "", witness: str = "", retry: bool = True
    ) -> None:
        """Report one failed entry. The next boot tries it again if the cause may pass."""
        text = ": ".join(
            filter(None, (self.name, entry, describe(error).removeprefix(f"{entry}: ")))
        )
        account_may_come = isinstance(error, NoSuchAccount) and self.session.ledger().will_retry(
            "users_groups"
        )
        retry = retry and (may_pass(error) or account_may_come)
        self.session.report.log_traceback()
        self.visited.add((self.name, entry))
        self.retry = self.retry or retry
        self.failures.append(text)
        self.session.report.problem(ERROR, text)
        self.note(entry, Entry(RETRY if retry else FAILED, mark, text, witness))

    def note(self, entry: str, state: Entry) -> None:
        if self.frequency != ALWAYS:
            self.ledger.set(self.name, entry, state)

    def note_intention(self, entry: str) -> None:
        """Put on disk that `entry` is about to start, so that a later boot can finish it."""
        try:
            self.ledger.set_now(self.name, entry, Entry(STARTED))
        except OSError:
            return  # with nowhere to keep state, the work still matters more than its record

    def keep_state(self, path: str, content: str, mode: int = 0o644) -> None:
        """Write a file of our own state, which is no change to the machine."""
        try:
            with self.host.unreported():
                self.host.write(path, content, mode)
        except OSError as error:
            self.session.report.log(f"cannot keep state: {describe(error)}", "INFO")

    def is_settled(self, entry: str) -> bool:
        """Whether an earlier boot has dealt with `entry`."""
        return self.resuming and self.ledger.state(self.name, entry) in (DONE, FAILED)

    def is_done(self, entry: str, wanted: object) -> bool:
        """Whether an earlier boot did `entry` as it is wanted now."""
        last = self.ledger.get(self.name, entry) if self.resuming else None
        return last is not None and (last.state, last.digest) == (DONE, digest(wanted))

    def was_left(self, entry: str) -> bool:
        """Whether `entry` failed, and an administrator then did it in their own way."""
        last = self.ledger.get(self.name, entry) if self.resuming else None
        return last is not None and last.detail == LEFT

    def acting_for(self, module: str) -> _ActingFor:
        """In a `with` block, entries are recorded under another module's name."""
        return _ActingFor(self, module)

    def settle(self, entry: str) -> None:
        """Clear an earlier failure of `entry`, if there was one."""
        if self.frequency != ALWAYS and self.ledger.state(self.name, entry) in (FAILED, RETRY):
            self.note(entry, Entry(DONE))

    def run_code(self, entry: str, argv: Sequence[str], env: dict[str, str] | None = None) -> bool:
        """Run a command that the user wrote, at most once; True if it has succeeded."""
        from tiny_ci.engine import usercode

        return usercode.run(self, entry, argv, env or {})

    def _see(self, witness: Callable[[Wanted, Context], object], wanted: Wanted) -> str:
        try:
            return digest(witness(wanted, self))
        except Exception as error:
            return type(error).__name__


class _ActingFor:
    def __init__(self, context: Context, module: str) -> None:
        self.context, self.other = context, module

    def __enter__(self) -> None:
        self.context.name, self.other = self.other, self.context.name

    def __exit__(self, *_: object) -> None:
        self.__enter__()
