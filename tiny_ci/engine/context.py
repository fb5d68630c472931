"""All that a module can see and do. docs/architecture.md describes the resume protocol."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from tiny_ci import table
from tiny_ci.config import locate
from tiny_ci.config.problems import ERROR, FAILED_ITEM, NOTICE, WARNING, Problems
from tiny_ci.config.values import Config
from tiny_ci.engine import leftovers
from tiny_ci.engine.run import Run
from tiny_ci.errors import Failure, MustWait, ShuttingDown, Skip, ToolFailure, describe, may_pass
from tiny_ci.host import Host, kernel
from tiny_ci.host.fs.change import Change
from tiny_ci.state import roots
from tiny_ci.state.ledger import (
    BAKED,
    DONE,
    ENTRY,
    FAILED,
    FAILED_ITEMS,
    LEFT,
    MADE,
    NOTE,
    RETRY,
    STARTED,
    SUCCEEDED,
    Entry,
    Ledger,
    digest,
    line_for,
)  # fmt: skip

if TYPE_CHECKING:
    from tiny_ci.engine.usercode import Command

    Wanted = TypeVar("Wanted")
    Action = Callable[[Wanted, "Context"], object]

# Where the system's tools write, whatever else they do.
TOOLS_WRITE_IN = ["/etc", "/var", "/home", "/tmp"]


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
        self._has_entries = frequency != table.ALWAYS  # what runs on every boot needs no record
        self._resumes = self._has_entries and run.mode.resumes
        self._ledger = run.instance.once_ledger if frequency == table.ONCE else run.instance.ledger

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
        self._visit(entry)
        # In an image that is handed out, a digest would be a quick test of guessed passwords.
        mark = digest(wanted) if self._has_entries and self._run.has_instance else ""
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
            self._fail(entry, error, mark, "" if is_awaited else seen)
            return False
        # What an image tree had to leave out is still to do when that image boots.
        if not any(change.skipped for change in changes) and not self._may_get_covered(changes):
            self._record(entry, Entry(DONE, mark))
        return True

    def once(self, entry: str, action: Action[Wanted], wanted: Wanted) -> None:
        """Like `attempt`, for an action whose result cannot be looked at, such as a request."""
        mark = digest(wanted)
        if (self.mode.repeats and not self.mode.new_root) or not self._has_succeeded(mark):
            is_done = self.attempt(entry, action, wanted)
            if is_done and self.host.running:
                self._ledger.set(NOTE, (SUCCEEDED, mark), "")

    def fail(self, entry: str, error: Exception) -> None:
        """Report one failed entry. The next boot tries it again if the cause may pass."""
        self._fail(entry, error, "", "")

    def postpone(self, entry: str, message: str) -> None:
        """Leave an entry to a later module. If none finishes it, the boot warns with `message`."""
        self._visit(entry)
        started = Entry(STARTED, message=f"{self.name}: {message}")
        self._ledger.set(ENTRY, (self.name, entry), started, self.mode.keeps_failures)

    def state(self, entry: str) -> str:
        """An entry's state, in this run or an earlier one; empty if it has none."""
        last = self._ledger.entries.get((self.name, entry))
        return last.state if last else ""

    def is_done(self, entry: str, wanted: object) -> bool:
        """Whether `attempt` would find this entry done already."""
        last = self._ledger.entries.get((self.name, entry)) if self._resumes else None
        return last is not None and last.state == DONE and last.is_for(digest(wanted))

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
        from tiny_ci.engine import usercode

        return self._run_code(entry, usercode.from_argv(self.host, argv, env or {}))

    def run_script(
        self, entry: str, text: str, prefix: Sequence[str] | None = None, items: Items | None = None
    ) -> bool:
        """The same for a text: through /bin/sh, or with a `prefix` as a program of its own."""
        from tiny_ci.engine import usercode

        command = usercode.from_text(self._run, entry, text, prefix)
        if items:
            command = usercode.with_reports(command, items.with_reports, items.name)
        return self._run_code(entry, command, items.places if items else [])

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
        ledger, key = _with_folder(self._run), (topic, name)
        if is_stored := _try(ledger.set_now, NOTE, key, value):
            return is_stored
        _try(ledger.blank_out, NOTE, key)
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
        last = self._ledger.entries.get((self.name, entry)) if self._resumes else None
        if not last or not last.is_for(mark):
            return None
        if last.state in (DONE, LEFT, FAILED):
            return last.state
        if last.witness and witness:
            if last.witness != self._observe(witness, wanted):
                self.notice(f"{entry} was changed after it failed, so it is left as it is")
                self._record(entry, Entry(LEFT, mark))
                return LEFT
            # Record the start, so that a half-done write is not taken for an admin's edit.
            _try(self._ledger.set_now, ENTRY, (self.name, entry), Entry(STARTED))
        return None

    def _may_get_covered(self, changes: list[Change]) -> bool:
        """Whether they lie under a mount point that the next boot tries to mount again."""
        points = self._missing_elsewhere() if changes and self._resumes else []
        covered = [p for p in points if any(c.subject.startswith(f"{p}/") for c in changes)]
        self._tally.awaits += covered
        return bool(covered)

    def _missing_elsewhere(self) -> list[str]:
        found = leftovers.read(self.host).items()
        return [name for module, each in found if module != self.name for name in each.missing]

    def _visit(self, entry: str) -> None:
        if self._has_entries:
            self._tally.visited.add((self.name, entry))

    def _record(self, entry: str, new: Entry) -> None:
        if self._has_entries:
            # A file's success must not make a later boot redo the instance's own entry.
            is_news = new.state == DONE and (self.mode.is_own or self.state(entry) != DONE)
            self._ledger.set(ENTRY, (self.name, entry), new, self.mode.keeps_failures or is_news)

    def _fail(
        self, entry: str, error: Exception, mark: str, witness: str, may_retry: bool = True
    ) -> None:
        cause = describe(error).removeprefix(f"{entry}: ")
        text = ": ".join(filter(None, (self.name, entry, cause)))
        # Tools word a full or read-only filesystem in many ways, so the filesystem is asked.
        paths = [
            word for word in text.replace("'", " ").replace(":", " ").split() if word[0] == "/"
        ]
        has_no_room = isinstance(error, ToolFailure) and kernel.lacks_room(
            self.host, paths + TOOLS_WRITE_IN
        )
        retry = may_retry and (may_pass(error) or has_no_room or self.awaits_earlier_work)
        if retry and (entry.startswith("/") or " " in entry):  # such as /srv/app, or `user ann`
            self.lacks([entry if entry.startswith("/") else entry.rpartition(" ")[2]])
        self._report.log_traceback()
        self._report.problem(ERROR, text)
        self._visit(entry)
        self._tally.failures.append(text)
        self._tally.retry |= retry
        self._record(entry, Entry(RETRY if retry else FAILED, mark, text, witness))

    def _observe(self, witness: Action[Wanted], wanted: Wanted) -> str:
        try:
            return digest(witness(wanted, self))
        except (Failure, OSError, Skip) as error:
            return type(error).__name__

    def _has_succeeded(self, mark: str) -> bool:
        instance = self._run.instance
        return any(
            (SUCCEEDED, mark) in each.notes for each in (instance.ledger, instance.once_ledger)
        )

    def _run_code(self, entry: str, command: Command, places: Sequence[Config] = ()) -> bool:
        from tiny_ci.engine import usercode

        self._visit(entry)
        mark, shown = digest(command.text), command.text.encode(errors="surrogateescape")
        if self.mode.new_root and self._has_entries:
            return True  # it has had its turn
        if self._resumes and self.state(entry):
            return self.state(entry) == DONE
        if not self.mode.repeats and self._has_succeeded(mark):
            return True
        if reason := usercode.reason_not_to_run(self._run, f"{self.name}/{entry}"):
            self.host.skipped("command", entry, reason).after = shown
            return False
        if self.host.dry:
            self.host.changed("command", entry, "would run").after = shown
            return True
        if self._resumes and self._must_stay_due(entry, command.text):
            return False
        return self._record_start(entry, mark) and self._execute(entry, mark, command, places)

    def _must_stay_due(self, entry: str, text: str) -> bool:
        """A command has one turn, so it waits for what it names. Later ones keep their order."""
        from tiny_ci.engine import usercode

        name = self._tally.holds_for or usercode.first_named(
            self.host, text, self._missing_elsewhere()
        )
        if name:
            self._tally.holds_for = name
            self._tally.awaits.append(name)
            self.warn(f"{entry} waits for {name}, which the next boot tries again")
        return bool(name)

    def _execute(self, entry: str, mark: str, command: Command, places: Sequence[Config]) -> bool:
        from tiny_ci.engine import usercode

        with usercode.Execution(self._run, f"{self.name}/{entry}", command) as execution:
            if self._has_entries:
                self.host.unflushed.update(("/", "/etc", "/home", "/var"))
            failed = self._report_items(entry, execution.failed_items, places)
            if execution.failure:
                self._fail(entry, execution.failure, mark, "", may_retry=False)
            elif execution.has_succeeded:
                self.host.changed("command", entry, "ran")
                self._record(entry, Entry(DONE, mark))
                if self.mode.unattended or not failed:  # `apply` never repeats a boot's commands
                    self._ledger.set(NOTE, (SUCCEEDED, mark), "")
            if execution.may_stop_machine:
                _try(self.commit)
        if execution.is_stopping:
            raise ShuttingDown
        return execution.has_succeeded

    def _report_items(
        self, entry: str, codes: list[tuple[int, int]], places: Sequence[Config]
    ) -> bool:
        """Name each item that failed, with its line. Whether there was any."""
        problems = Problems()
        for number, code in codes:
            if number < len(places):
                problems.error(places[number], f"exited with {code}")
        texts = [text for _, text in locate.lines(problems, self._run.documents)]
        self._report.all((FAILED_ITEM if self.mode.unattended else ERROR, t) for t in texts)
        self._tally.failures += [] if self.mode.unattended else texts
        if self._has_entries and self.mode.keeps_failures:
            self._ledger.set(NOTE, (FAILED_ITEMS, entry), "\n".join(texts) or None)
        return bool(texts)

    def _record_start(self, entry: str, mark: str) -> bool:
        """A command runs only once its start is on disk, so that it never runs twice."""
        if not self._has_entries:
            _try(self.commit)
            return True
        try:
            self.commit()
            if self.mode.keeps_failures:
                cut_short = f"{self.name}: {entry} was cut short, and is not run again"
                _with_folder(self._run)
                self._ledger.set_now(ENTRY, (self.name, entry), Entry(STARTED, mark, cut_short))
        except OSError as error:  # it has not run, so a later boot may still run it
            self.fail(f"start of {entry}", error)
            return False
        return True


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
                self.ledger.set(NOTE, (BAKED, " ".join(key)), state)

    def _write(self, key: tuple[str, str], detail: str | None) -> None:
        if not _try(_with_folder(self.run).set_now, MADE, key, detail, False):
            self.ledger.set(MADE, key, detail)


def _with_folder(run: Run) -> Ledger:
    """The instance's ledger. Without an instance, its folder is made at the first need."""
    host = run.machine.host
    if not run.has_instance:
        with host.unreported():
            _try(host.mkdir, run.instance.folder)
    return run.instance.ledger


def _try(store: Callable[..., object], *arguments: object) -> bool:
    """With nowhere to keep state, the work still matters more than its record."""
    try:
        store(*arguments)
    except OSError:
        return False
    return True
