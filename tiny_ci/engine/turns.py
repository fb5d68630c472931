"""Giving each of the user's commands its one turn: the start is on disk before it runs."""

from __future__ import annotations

from collections.abc import Sequence

from tiny_ci.config import locate
from tiny_ci.config.problems import ERROR, FAILED_ITEM, WARNING, Problems
from tiny_ci.config.values import Config
from tiny_ci.engine import usercode
from tiny_ci.engine.entries import Entries, try_to, with_folder
from tiny_ci.engine.usercode import Command
from tiny_ci.errors import ShuttingDown
from tiny_ci.state.ledger import DONE, ENTRY, FAILED_ITEMS, NOTE, STARTED, SUCCEEDED, Entry, digest


def take(entries: Entries, entry: str, command: Command, places: Sequence[Config] = ()) -> bool:
    """Run it if it has not had its turn; True if it has succeeded. `places` are its items'."""
    run, host = entries.run, entries.run.machine.host
    entries.visit(entry)
    mark, shown = digest(command.text), command.text.encode(errors="surrogateescape")
    if run.mode.new_root and entries.are_recorded:
        return True  # it has had its turn
    if entries.resume and entries.state(entry):
        return entries.state(entry) == DONE
    if not run.mode.repeats and entries.has_succeeded(mark):
        return True
    if reason := usercode.reason_not_to_run(run, f"{entries.module}/{entry}"):
        host.skipped("command", entry, reason).after = shown
        return False
    if host.dry:
        host.changed("command", entry, "would run").after = shown
        return True
    if entries.resume and _must_stay_due(entries, entry, command.text):
        return False
    return _record_start(entries, entry, mark) and _execute(entries, entry, mark, command, places)


def _must_stay_due(entries: Entries, entry: str, text: str) -> bool:
    """A command has one turn, so it waits for what it names. Later ones keep their order."""
    (host, report, *_), tally = entries.run.machine, entries.tally
    if name := tally.holds_for or usercode.first_named(host, text, entries.missing_elsewhere()):
        tally.holds_for = name
        tally.awaits.append(name)
        waits = f"{entry} waits for {name}, which the next boot tries again"
        report.problem(WARNING, f"{entries.module}: {waits}")
    return bool(name)


def _record_start(entries: Entries, entry: str, mark: str) -> bool:
    run, module = entries.run, entries.module
    if not entries.are_recorded:
        try_to(run.commit)
        return True
    try:
        run.commit()
        if run.mode.keeps_failures:
            cut_short = f"{module}: {entry} was cut short, and is not run again"
            with_folder(run)
            entries.ledger.set_now(ENTRY, (module, entry), Entry(STARTED, mark, cut_short))
    except OSError as error:  # it has not run, so a later boot may still run it
        entries.fail(f"start of {entry}", error)
        return False
    return True


def _execute(
    entries: Entries, entry: str, mark: str, command: Command, places: Sequence[Config]
) -> bool:
    run, host = entries.run, entries.run.machine.host
    with usercode.Execution(run, f"{entries.module}/{entry}", command) as execution:
        if entries.are_recorded:
            host.unflushed.update(("/", "/etc", "/home", "/var"))
        failed = _report_items(entries, entry, execution.failed_items, places)
        if execution.failure:
            entries.fail(entry, execution.failure, mark, may_retry=False)
        elif execution.has_succeeded:
            host.changed("command", entry, "ran")
            entries.record(entry, Entry(DONE, mark))
            if run.mode.unattended or not failed:  # `apply` never repeats a boot's commands
                entries.ledger.set(NOTE, (SUCCEEDED, mark), "")
        if execution.may_stop_machine:
            try_to(run.commit)
    if execution.is_stopping:
        raise ShuttingDown
    return execution.has_succeeded


def _report_items(
    entries: Entries, entry: str, codes: list[tuple[int, int]], places: Sequence[Config]
) -> bool:
    """Name each item that failed, with its line. Whether there was any."""
    run, problems = entries.run, Problems()
    for number, code in codes:
        if number < len(places):
            problems.error(places[number], f"exited with {code}")
    texts = [text for _, text in locate.lines(problems, run.documents)]
    run.machine.report.all((FAILED_ITEM if run.mode.unattended else ERROR, t) for t in texts)
    entries.tally.failures += [] if run.mode.unattended else texts
    if entries.are_recorded and run.mode.keeps_failures:
        entries.ledger.set(NOTE, (FAILED_ITEMS, entry), "\n".join(texts) or None)
    return bool(texts)
