"""Running the modules that a config's keys wake, for `plan` and `apply`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from tiny_ci import table
from tiny_ci.boot import networking
from tiny_ci.commands import request
from tiny_ci.commands.request import Script
from tiny_ci.config.problems import ERROR, NOTICE, WARNING, Problems
from tiny_ci.engine import runner, usercode
from tiny_ci.engine.context import Context, digest
from tiny_ci.engine.session import APPLY, RESULTS, Session
from tiny_ci.errors import Failure
from tiny_ci.host import Host
from tiny_ci.host.accounts import user_db
from tiny_ci.host.fs.dry_run import DryRunDisk
from tiny_ci.modules import scripts as script_folders
from tiny_ci.state import instances
from tiny_ci.state.ledger import DONE, MADE, STARTED, Entry, Ledger
from tiny_ci.support import shell

SCRIPTS = table.BY_NAME["scripts_user"]
COMMANDS = ("bootcmd", "runcmd")


class _Successes(Ledger):
    """Stores only new successes. A failure is told at the terminal, and spoils no later boot."""

    def set(self, module: str, name: str, entry: Entry) -> None:
        last, stored = self.get(module, name), len(self.pending)
        is_repeated = last and (last.state, last.digest) == (DONE, entry.digest)
        super().set(module, name, entry)
        if entry.state not in (DONE, MADE, STARTED) or (entry.state == DONE and is_repeated):
            del self.pending[stored:]

    def set_now(self, module: str, name: str, entry: Entry) -> None:
        if not entry.detail:  # which every later boot would repeat as a warning
            super().set_now(module, name, entry)


class Applying(Session):
    """A session that leaves no trace when it changes nothing."""

    def ledger(self, once: bool = False) -> Ledger:
        if not once and once not in self._ledgers:
            self._ledgers[once] = _Successes(self.host, self.instance, f"{self.instance}/sem")
        return super().ledger(once)

    def commit(self) -> None:
        is_booted = self.has_instance and self.host.exists(RESULTS)
        news = (runner.CHANGED, "failed") if is_booted else ()
        self.results = {name: state for name, state in self.results.items() if state in news}
        super().commit()


def begin(host: Host, path: str | None, debug: bool = False) -> tuple[Session, request.Request]:
    """Read FILE, or else the datasource. A config that cannot be read whole is not applied."""
    if isinstance(host.disk, DryRunDisk) and os.geteuid():
        host.disk.stand_in_for_root = None if host.running else os.geteuid()
    session = Applying(host, APPLY, debug)
    if session.known:
        session.become(session.known)
        _count_what_boots_ran(session)
    if host.dry:
        _guess_what_needs_root(session)
    for level, text in session.system["problems"]:
        if level != NOTICE:  # a boot goes on without such a file, too
            session.report.problem(WARNING, text)
    if path is None:
        wanted = request.of_datasource(session)
    else:
        with open(path, "rb") as file:
            wanted = request.of_file(session, path, file.read())
    for given in session.given:
        for level, text in given["problems"]:
            session.report.problem(level, text)
    if session.report.failed:
        raise Failure("the config cannot be read whole, so none of it is used")
    return session, wanted


def everything(session: Session, wanted: request.Request) -> Iterator[runner.Outcome]:
    if wanted.own is None:
        yield _step(session, table.Row("network", "", table.ALWAYS, ""), _network, True)
    else:
        _tell_of_unlisted(session, wanted.keys)
    yield from in_boot_order(session, wanted)


def _listed(session: Session) -> list[tuple[table.Row, str]]:
    return [pair for group in table.LIST_KEYS for pair in runner.listed(session.settings(), group)]


def in_boot_order(session: Session, wanted: request.Request) -> Iterator[runner.Outcome]:
    """A boot only saves `runcmd`, and runs it among the user's scripts, by name."""
    runcmd = None
    try:
        for row, frequency in _listed(session):
            if row is SCRIPTS:
                yield from _scripts(session, [s for s in wanted.scripts if s.name < "runcmd"])
                if runcmd:
                    yield _module(session, wanted, *runcmd)
                yield from _scripts(session, [s for s in wanted.scripts if s.name >= "runcmd"])
            elif wanted.keys.isdisjoint(row.keys) or row.file == SCRIPTS.file:
                continue
            elif row.name == "runcmd":
                runcmd = row, frequency
            else:
                yield _module(session, wanted, row, frequency)
    finally:
        session.commit()


def _module(
    session: Session, wanted: request.Request, row: table.Row, frequency: str
) -> runner.Outcome:
    whole = session.config
    session.config = request.config_for(session, wanted, row)
    try:
        job = runner.Job(row, frequency, session)
        outcome = runner.run(session, job)
    finally:
        session.config = whole
    for change in outcome.changes if row.name in COMMANDS else ():
        change.after = job.settings.encode(errors="replace")
    return outcome


def _step(
    session: Session, row: table.Row, work: Callable[[Any, Context], None], settings: object
) -> runner.Outcome:
    """Run `work` as if it were the module of `row`."""
    job = runner.Job(SCRIPTS, row.frequency, session)
    job.row, job.module, job.settings = row, SimpleNamespace(run=work), settings
    job.problems = Problems()
    return runner.run(session, job)


def _network(_: object, context: Context) -> None:
    problems = context.session.report.problems
    told = len(problems)
    networking.apply_now(context.session)
    context.failures += [text for level, text in list(problems)[told:] if level == ERROR]


def _scripts(session: Session, scripts: list[Script]) -> Iterator[runner.Outcome]:
    if scripts:
        yield _step(session, SCRIPTS, _run_scripts, sorted(scripts, key=lambda script: script.name))


def _run_scripts(scripts: list[Script], context: Context) -> None:
    host = context.host
    path = f"{context.instance}/applying.{os.getpid()}"  # /run may be mounted noexec
    for name, raw, is_vendors in scripts:
        prefix = _vendor_prefix(context.session) if is_vendors else []
        text, reported = raw.decode(errors="surrogateescape"), len(host.changes)
        if host.live and context.run_commands and digest(text) not in context.ledger.succeeded:
            context.keep_state(path, text, 0o700)
        try:
            usercode.run(context, name, [*prefix, path], {}, text)
        finally:
            host.discard(path)
        host.changes[reported:] = [c for c in host.changes[reported:] if c.kind == "command"]
        for change in host.changes[reported:]:
            change.after = raw


def _count_what_boots_ran(session: Session) -> None:
    """The instance's ledger holds neither what runs once ever, nor what runs on every boot."""
    host, succeeded = session.host, session.ledger().succeeded
    succeeded.update(session.ledger(once=True).succeeded)
    # A module's first result is the boot's.
    results = dict(line.partition(" ")[::2] for line in reversed(host.text(RESULTS).splitlines()))
    if results.get("bootcmd") == runner.CHANGED:
        succeeded.add(digest(shell.script(session.settings()["bootcmd"])))
    with suppress(OSError):  # they are private
        if results.get("scripts_per_boot") == runner.CHANGED:
            succeeded.update(digest(host.text(path)) for path in _per_boot_scripts(session))
    with suppress(OSError):
        prefix, folder = _vendor_prefix(session), f"{session.instance}/scripts/vendor"
        for path in (f"{folder}/{name}" for name in host.names(folder) if prefix):
            if digest(" ".join([*prefix, path])) in succeeded:  # as a boot records such a one
                succeeded.add(digest(host.text(path)))


def _per_boot_scripts(session: Session) -> Iterator[str]:
    """Those that this boot ran: not one that has been added or edited since."""
    host, folder = session.host, f"{session.layout.cloud}/scripts/per-boot"
    end = host.stat(f"{session.instance}/boot-finished") or host.stat(RESULTS)
    for path in (f"{folder}/{name}" for name in host.names(folder)):
        info = host.stat(path)
        if end and info and info.st_ctime_ns <= end.st_mtime_ns and host.which(path):
            yield path


def _vendor_prefix(session: Session) -> list[str]:
    return script_folders.parse(session.settings(), Problems())


def _guess_what_needs_root(session: Session) -> None:
    host, guesses = session.host, {session.ledger().path: "every command counts as new"}
    guesses[f"{session.instance}/{instances.INTAKE}"] = "the stored user-data is left out"
    guesses[user_db.SHADOW] = "every account counts as having no password"
    for path, guess in guesses.items():
        try:
            host.read(path)
        except PermissionError:
            session.report.problem(NOTICE, f"this user cannot read {path}, so {guess}")
            users = user_db.rows(host, user_db.PASSWD) if path == user_db.SHADOW else ()
            host.write_volatile(
                path, "".join(f"{fields[0]}:*:1::::::\n" for fields in users), 0o600
            )


def _tell_of_unlisted(session: Session, keys: set[str]) -> None:
    rows = [row for row, _ in _listed(session)]
    served = {key for row in rows for key in row.keys if key != "runcmd" or SCRIPTS in rows}
    for key in sorted(keys & {key for row in table.ROWS for key in row.keys} - served):
        session.report.problem(WARNING, f"{key} is ignored: the module lists leave its module out")
