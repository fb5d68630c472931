"""All that a module can see and do. docs/architecture.md describes the resume protocol."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from tiny_ci import table
from tiny_ci.config.problems import NOTICE, WARNING, Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.entries import Entries, Tally, try_to, with_folder
from tiny_ci.engine.run import Run
from tiny_ci.errors import Failure, MustWait, Skip, describe
from tiny_ci.host import Host
from tiny_ci.host.fs.change import Change
from tiny_ci.state import roots
from tiny_ci.state.ledger import (
    BAKED,
    DONE,
    ENTRY,
    FAILED,
    LEFT,
    MADE,
    NOTE,
    STARTED,
    SUCCEEDED,
    Entry,
    about,
    digest,
    line_for,
)

if TYPE_CHECKING:
    Wanted = TypeVar("Wanted")
    Action = Callable[[Wanted, "Context"], object]


class Kind(NamedTuple):
    """A kind of thing that we make. Each function takes the host, a subject and its detail."""

    name: str  # as the ledger stores it
    undo: Callable[[Host, str, str], object] | None = None
    # The path and the description of each thing that `undo` leaves.
    remains: Callable[[Host, str, str], Iterable[tuple[str, str]]] | None = None
    login: Callable[[Host, str, str], object] | None = None  # a login's state, as plain data
    found: Callable[[Host, str], str] | None = None  # the detail: how it was before we came
    joins: bool = False  # subjects are "PATH ITEM"; `undo` gets a path's items at once, as lines


class Items(NamedTuple):
    """A script that is made of a config's list."""

    with_reports: str  # it appends each item's number and exit code to the file $TINY_CI_ITEMS
    places: list[Config]  # by those numbers
    name: str = ""  # its $0


class Context:
    def __init__(
        self, run: Run, name: str, frequency: str = table.ALWAYS, tally: Tally | None = None
    ) -> None:
        self.name, self.mode, self.scripts = name, run.mode, run.scripts
        self.host, self.layout = run.machine.host, run.machine.layout
        self.record, self.folder = run.instance.record, run.instance.folder
        self._run, self._report, self._tally = run, run.machine.report, tally or Tally()
        self._frequency = frequency
        self._was_done = False  # the entry at hand, on another root
        self._entries = Entries(run, name, frequency, self._tally)
        self._ledger = self._entries.ledger

    @property
    def config(self) -> Config:
        """For another module's keys, whose mistakes that module reports."""
        return self._run.settings()

    @property
    def image_config(self) -> Config:
        return Config(self._run.machine.system.config, Problems())

    @property
    def distro(self) -> str:
        return self.config["system_info"]["distro"].line()

    @property
    def family(self) -> str:
        """debian, redhat, suse, arch or other."""
        return self.config["system_info"]["family"].line("other")

    @property
    def state_is_lost_at_reboot(self) -> bool:
        return self._run.machine.forgets

    @property
    def has_failed(self) -> bool:
        return bool(self._tally.failures)

    @property
    def awaits_earlier_work(self) -> bool:
        """Whether a module that this one builds on has left work for the next boot."""
        return bool(self._tally.awaits)

    def require(self, need: str) -> None:
        """If table.NETWORK or SERVICES is not there yet, this entry is done when it is."""
        if need in self.mode.lacks:
            raise MustWait(need)

    def lacks(self, names: Iterable[str]) -> None:
        """Name what a failure left unmade, so that no command that names it runs too early."""
        self._tally.missing += names

    def on_behalf_of(self, module: str) -> Context:
        """For finishing another module's entries. Failures still count against this one."""
        return type(self)(self._run, module, self._frequency, self._tally)

    def at_end(self, action: Callable[[], object]) -> None:
        """Do this after the last module, once everything is recorded."""
        self._tally.at_end.append(action)

    # Telling the user

    def notice(self, text: str) -> None:
        self._report.problem(NOTICE, f"{self.name}: {text}")

    def warn(self, text: str) -> None:
        self._report.problem(WARNING, f"{self.name}: {text}")

    def log(self, text: str) -> None:
        self._report.log(text, "INFO")

    def say(self, text: str, end: str = "\n") -> None:
        """Print to the console and the output log."""
        if not self.host.dry:
            self._report.out.write(text + end)

    def announce_end(self, text: str, usual: str) -> None:
        """Print the boot's last line. The log gets the `usual` one too."""
        self._report.announce_end(text, usual)

    def show_on_console(self, text: str) -> None:
        """Print to no log and no journal. OSError if there is no console."""
        self._report.show_on_console(text)

    # Entries

    def attempt(
        self,
        entry: str,
        action: Action[Wanted],
        wanted: Wanted,
        witness: Action[Wanted] | None = None,
    ) -> bool:
        """Run `action(wanted, self)` as one entry that fails alone; True if it is done.

        `wanted` is plain data. A later boot skips an entry that is done, or that was a mistake.
        It also leaves a failed one whose `witness` has changed: an administrator has been there.
        """
        self._entries.visit(entry)
        # In an image that is handed out, a digest would be a quick test of guessed passwords.
        mark = digest(wanted) if self._entries.are_recorded and self._run.has_instance else ""
        if (state := self._earlier_result(entry, mark, wanted, witness)) is not None:
            return state != FAILED
        if self.mode.new_root:
            before = self.recall(roots.DONE_BEFORE, f"{self.name} {entry}")
            self._was_done = before == mark or not self.mode.is_own
        try:
            with self.host.watching() as changes:
                action(wanted, self)
        except Skip as reason:
            self.host.skipped("entry", entry, str(reason))
            return False
        except MustWait as need:
            self._tally.until = self._tally.until or str(need)
            return False
        except Exception as error:
            seen = self._observe(witness, wanted) if witness else ""
            # What is absent may yet be made by that earlier work, which is no admin's edit.
            is_awaited = self.awaits_earlier_work and seen == digest(None)
            self._entries.fail(entry, error, mark, "" if is_awaited else seen)
            return False
        # What an image tree had to leave out is still to do when that image boots.
        if not any(change.skipped for change in changes) and not self._may_get_covered(changes):
            self._entries.record(entry, Entry(DONE, mark))
        return True

    def once(self, entry: str, action: Action[Wanted], wanted: Wanted) -> None:
        """Like `attempt`, for an action whose result cannot be looked at, such as a request."""
        mark = digest(wanted)
        if (self.mode.repeats and not self.mode.new_root) or not self._entries.has_succeeded(mark):
            is_done = self.attempt(entry, action, wanted)
            if is_done and self.host.running:
                self._ledger.set(NOTE, (SUCCEEDED, mark), "")

    def fail(self, entry: str, error: Exception) -> None:
        """Report one failed entry. The next boot tries it again if the cause may pass."""
        self._entries.fail(entry, error)

    def postpone(self, entry: str, message: str) -> None:
        """Leave an entry to a later module. If none finishes it, the boot warns with `message`."""
        self._entries.visit(entry)
        started = Entry(STARTED, message=f"{self.name}: {message}")
        self._ledger.set(ENTRY, (self.name, entry), started, self.mode.keeps_failures)

    def state(self, entry: str) -> str:
        """An entry's state, in this run or an earlier one; empty if it has none."""
        return self._entries.state(entry)

    def is_done(self, entry: str, wanted: object) -> bool:
        """Whether `attempt` would find this entry done already."""
        last = self._entries.earlier(entry, digest(wanted)) if self.state(entry) == DONE else None
        return last is not None

    @property
    def is_closed(self) -> bool:
        """Whether this module has its semaphore for this instance."""
        return self._run.instance.ledger.is_closed(self.name)

    # A new root

    @property
    def restores(self) -> bool:
        """Whether the entry at hand puts back what a root had, rather than follow an edit."""
        return self._was_done or (self.mode.new_root and not self._run.asked)

    def has_survived(self, path: str) -> bool:
        """Whether the entry at hand was done at a place that the new root has not replaced."""
        return self._was_done and self.is_off_root(path)

    def is_off_root(self, path: str) -> bool:
        return roots.has_survived(self.host, self.layout, self._run.instance.ledger, path)

    @property
    def root_can_be_replaced(self) -> bool:
        return self._run.has_instance and roots.can_be_replaced(self.host, self.layout)

    # The user's code

    def run_command(
        self, entry: str, argv: Sequence[str], env: dict[str, str] | None = None
    ) -> bool:
        """Run a command that the user wrote, at most once; True if it has succeeded."""
        from tiny_ci.engine import turns, usercode

        return turns.take(self._entries, entry, usercode.from_argv(self.host, argv, env or {}))

    def run_script(
        self, entry: str, text: str, prefix: Sequence[str] | None = None, items: Items | None = None
    ) -> bool:
        """The same for a text: through /bin/sh, or with a `prefix` as a program of its own."""
        from tiny_ci.engine import turns, usercode

        command = usercode.from_text(self._run, entry, text, prefix)
        if items:
            command = usercode.with_reports(command, items.with_reports, items.name)
        return turns.take(self._entries, entry, command, items.places if items else [])

    # What outlasts an entry

    def making(self, kind: Kind, subjects: Iterable[str], detail: str = "") -> _Making:
        """Record what a `with` block makes before it is made, so that `clean` never misses it."""
        return _Making(self._run, kind, subjects, detail)

    def made(self, kind: Kind, subject: str) -> str | None:
        """The detail, if we made it."""
        return self._run.instance.ledger.made.get((kind.name, subject))

    def remember(self, topic: str, name: str, value: str | None) -> None:
        """Keep a note on finished work, or with None remove it. It is stored with that work."""
        self._run.instance.ledger.set(NOTE, (topic, name), value)

    def remember_now(self, topic: str, name: str, value: str) -> bool:
        """Put a note on disk at once. If that fails, no older value of it stays there."""
        ledger, key = with_folder(self._run), (topic, name)
        if is_stored := try_to(ledger.set_now, NOTE, key, value):
            return is_stored
        try_to(ledger.blank_out, NOTE, key)
        ledger.set(NOTE, key, value)
        return False

    def note_for_another_process(self, topic: str, name: str, value: str) -> tuple[str, str]:
        """The ledger's path, and the text that adds this note when it is appended there."""
        return self._run.instance.ledger.path, f"\n{line_for(NOTE, (topic, name), value)}\n"

    def recall(self, topic: str, name: str = "") -> str:
        return self._run.instance.ledger.notes.get((topic, name), "")

    def commit(self) -> None:
        """Flush and record the work so far, as before a reboot."""
        self._run.commit()

    def write_state(self, path: str, content: str, mode: int = 0o644) -> None:
        """Write a file that others read under /var/lib/cloud. It is no change to the machine."""
        try:
            with self.host.unreported():
                self.host.write(path, content, mode)
        except OSError as error:
            self.log(f"cannot keep state: {describe(error)}")

    def _earlier_result(
        self, entry: str, mark: str, wanted: Wanted, witness: Action[Wanted] | None
    ) -> str | None:
        """The state that settles this entry; None if it is to be done now."""
        if not (last := self._entries.earlier(entry, mark)):
            return None
        if last.state in (DONE, LEFT, FAILED):
            return last.state
        if last.witness and witness:
            if last.witness != self._observe(witness, wanted):
                self.notice(f"{entry} was changed after it failed, so it is left as it is")
                self._entries.record(entry, Entry(LEFT, mark))
                return LEFT
            # Record the start, so that a half-done write is not taken for an admin's edit.
            try_to(self._ledger.set_now, ENTRY, (self.name, entry), Entry(STARTED))
        return None

    def _may_get_covered(self, changes: list[Change]) -> bool:
        """Whether they lie under a mount point that the next boot tries to mount again."""
        points = self._entries.missing_elsewhere() if changes and self._entries.resume else []
        covered = [p for p in points if any(c.subject.startswith(f"{p}/") for c in changes)]
        self._tally.awaits += covered
        return bool(covered)

    def _observe(self, witness: Action[Wanted], wanted: Wanted) -> str:
        try:
            return digest(witness(wanted, self))
        except (Failure, OSError, Skip) as error:
            return type(error).__name__


class _Making:
    def __init__(self, run: Run, kind: Kind, subjects: Iterable[str], detail: str) -> None:
        self.ledger, self.run, self.kind = run.instance.ledger, run, kind
        made, host = self.ledger.made, run.machine.host
        self.details = {
            (kind.name, each): (
                made.get((kind.name, each)) or kind.found(host, each) if kind.found else detail
            )
            for each in subjects
        }
        self.before = {k: made.get(k) for k, new in self.details.items() if made.get(k) != new}

    def __enter__(self) -> None:
        for key in self.before:
            self._write(key, self.details[key])

    def __exit__(self, _: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, Exception):  # it failed. An interrupted block may have made them.
            for key, detail in self.before.items():
                self._write(key, detail)
        elif self.run.under_file is not None:
            login, host = self.kind.login, self.run.machine.host
            for key, detail in self.details.items():
                state = digest(login(host, key[1], detail)) if login else ""
                self.ledger.set(NOTE, about(BAKED, key), state)

    def _write(self, key: tuple[str, str], detail: str | None) -> None:
        if not try_to(with_folder(self.run).set_now, MADE, key, detail, False):
            self.ledger.set(MADE, key, detail)
