"""`plan` and `apply`: what they are asked for, and the order of its jobs."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterator

from tiny_ci import table
from tiny_ci.boot import identity, networking
from tiny_ci.boot.new_root import applied_files, preparing
from tiny_ci.commands.by_hand import BY_HAND
from tiny_ci.config.problems import ERROR, NOTICE, WARNING
from tiny_ci.engine import runner
from tiny_ci.engine.machine import Machine
from tiny_ci.engine.run import Mode, Run, new_run, reader_for
from tiny_ci.errors import Failure
from tiny_ci.host.accounts import user_db
from tiny_ci.host.fs.dry_run import DryRunDisk
from tiny_ci.host.fs.files import OWNER_NEEDS_ROOT
from tiny_ci.record import Record
from tiny_ci.sources import search
from tiny_ci.state import instances

# `apply` adds to the machine as it is, and leaves nothing for a later boot to do.
APPLY = BY_HAND._replace(
    keeps_failures=False,
    repeats=False,
    prunes=False,
    makes_host_keys=False,
    changes_power=False,
    is_stored=False,
)


def request(machine: Machine, path: str | None, restore: bool, runs_commands: bool = True) -> Run:
    """The run for FILE, or else for the datasource. A config that cannot be read whole fails."""
    if isinstance(machine.host.disk, DryRunDisk):
        _guess_what_needs_root(machine, machine.host.disk)
    # A broken file of the image's config is only a warning, since a boot goes on without it too.
    machine.report.all(
        (WARNING, text) for level, text in machine.system.problems if level != NOTICE
    )
    mode = APPLY._replace(runs_commands=runs_commands, locks_passwords=restore)
    if path is not None:
        run = _of_file(machine, mode, path)
    elif restore:
        run = _of_datasource(machine, mode)
    else:  # a plan still shows what has drifted
        careful = mode._replace(erases=False, names_edits=True, keeps_edits=not machine.host.dry)
        run = _of_datasource(machine, careful)
    if machine.report.failed:
        raise Failure("the config cannot be read whole, so none of it is used")
    return run


def _of_file(machine: Machine, mode: Mode, path: str) -> Run:
    stored = new_run(machine, machine.known, mode)
    with open(path, "rb") as file:
        given = reader_for(stored).read_file(path, file.read())
    machine.report.all(given.problems)
    run = applied_files.over_stored(stored, given)
    runner.name_unlisted_keys(run, run.asked, WARNING)
    return run


def _of_datasource(machine: Machine, mode: Mode) -> Run:
    """What the datasource says now, for the instance that the machine already is."""
    stored = new_run(machine, machine.known, mode)
    record = _read_again(stored)
    if machine.known and record.instance_id != machine.known.record.instance_id:
        text = f"the datasource names a new instance, {record.instance_id}; only a boot becomes it"
        machine.report.problem(NOTICE, text)
        record.instance_id = machine.known.record.instance_id
    instance = stored.instance._replace(record=record)
    reader = reader_for(stored._replace(instance=instance))
    user_data = reader.read_record(record, machine.system.config)
    machine.report.all(user_data.problems)
    run = new_run(machine, instance._replace(user_data=user_data), mode)
    from_record = {"hostname": record.hostname, "ssh_authorized_keys": record.public_keys}
    keys = frozenset((*run.config, *(key for key, value in from_record.items() if value)))
    return run._replace(asked=keys, scripts=user_data.scripts)


def _read_again(run: Run) -> Record:
    lookup = identity.lookup(run.machine, run.machine.known, online=True)
    record, reasons = search.read_again(lookup, run.machine.report)
    if not record:
        why = reasons[-1] if reasons else "no datasource was found"
        raise Failure(why, "give a FILE to use instead")
    run.report(lookup.problems)
    if record.user_data is None:
        raise Failure(f"cannot get the user-data: {lookup.failed_download}", "give a FILE instead")
    return record


def execute(run: Run) -> Generator[runner.Outcome]:
    host = run.machine.host
    if host.source_date is not None:
        host.salt_seed = "".join(text for _, text in run.documents())
    try:
        if run.mode.is_own:
            yield networking.apply_now(run)
        for job in _in_boot_order(run):
            yield (outcome := runner.execute(job))
            reasons = {outcome.reason, *(each.detail for each in outcome.changes if each.skipped)}
            if reasons & {user_db.NEEDS_ROOT, OWNER_NEEDS_ROOT}:
                text = "some of its work needs root; run it as root, or with --root under fakeroot"
                run.machine.report.problem(ERROR, f"{outcome.name}: {text}")
        preparing.after_apply(run)
    finally:
        run.commit()


def _in_boot_order(run: Run) -> Iterator[runner.Job]:
    """A boot runs the script that a module saves among the user's scripts, by its name."""
    saved: list[runner.Job] = []
    runs_scripts = table.having(table.RUNS_SCRIPTS)[0]
    for row, frequency in runner.all_listed(run):
        if table.SAVES_SCRIPT in row.traits:
            saved += runner.jobs(run, [(row, frequency)])
        elif row is runs_scripts:
            left = sorted(run.scripts, key=lambda script: script.name)
            for job in (*saved, None):
                now = [script for script in left if not job or script.name < job.row.name]
                left = left[len(now) :]
                if now:
                    yield runner.prepare(run._replace(scripts=now, under_file=None), row, frequency)
                if job:
                    yield job
        elif row.file != runs_scripts.file:  # the image's own folders of scripts are a boot's
            yield from runner.jobs(run, [(row, frequency)])


def _guess_what_needs_root(machine: Machine, disk: DryRunDisk) -> None:
    host, instance = machine.host, machine.known or machine.instance(None)
    if os.geteuid() and not host.running:
        disk.stand_in_for_root = os.geteuid()
    guesses = {
        instance.ledger.path: "every command counts as new",
        f"{instance.folder}/{instances.PARSED}": "the stored user-data is left out",
        user_db.SHADOW: "every account counts as having no password",
    }
    for path, guess in guesses.items():
        try:
            host.read(path)
        except PermissionError:
            machine.report.problem(NOTICE, f"this user cannot read {path}, so {guess}")
            users = user_db.rows(host, user_db.PASSWD) if path == user_db.SHADOW else ()
            text = "".join(f"{fields[0]}:*:1::::::\n" for fields in users)
            host.write_volatile(path, text, 0o600)
