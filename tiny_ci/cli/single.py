"""`single`: run one module."""

from __future__ import annotations

import argparse
from difflib import get_close_matches

from tiny_ci import sources, table
from tiny_ci.boot import identity
from tiny_ci.boot.new_root import preparing
from tiny_ci.cli.parser import add_file_option
from tiny_ci.commands import by_hand
from tiny_ci.config.problems import NOTICE, WARNING
from tiny_ci.config.stack import picked, stack
from tiny_ci.engine import runner
from tiny_ci.engine.entries import ledger_for
from tiny_ci.engine.machine import Machine
from tiny_ci.engine.run import Run, new_run, read_files
from tiny_ci.errors import Failure
from tiny_ci.host import Host

EXAMPLE = "tiny-ci single --name runcmd --trace"
FREQUENCIES = {"instance": table.INSTANCE, **{name: name for name in runner.FREQUENCIES}}
SINGLE = by_hand.BY_HAND._replace(more_follow=False)
AS_CLOUD_INIT = by_hand.BY_HAND._replace(resumes=True, saves_commands=True)


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-n", "--name", required=True, help="the module; see `tiny-ci modules --list`")
    add("--frequency", choices=FREQUENCIES, help="skip it if it has run that often")
    add("--trace", action="store_true", help="show each command as it runs")
    add("--restore", action="store_true", help="lock passwords by default, and obey `overwrite`")
    add("--force", action="store_true", help="go on without a datasource")
    add("--report", action="store_true", help=argparse.SUPPRESS)
    add("module_args", nargs="*", help=argparse.SUPPRESS)
    add_file_option(parser)


def run(args: argparse.Namespace) -> int:
    row = _row(args.name)
    frequency = FREQUENCIES.get(args.frequency, row.frequency)
    if frequency == table.ALWAYS and not args.as_cloud_init:
        args.frequency, frequency = None, row.frequency  # without the option it always runs
    with by_hand.locked_machine(Host(args.root), args.debug, bool(args.files)) as machine:
        machine.report.start_log()
        request = _request(machine, row, args)
        if machine.report.failed:  # a file that cannot be read must not run the stored commands
            return 1
        try:
            if args.as_cloud_init:
                outcomes = list(map(runner.execute, runner.jobs(request, [(row, frequency)])))
            else:
                outcomes = [_run_now(request, row, frequency, args.files)]
                for file in reversed(request.given) if args.files else ():
                    own = [picked(layer, " ".join(row.keys)) for layer in file.layers]
                    preparing.after_apply(request._replace(given=[file._replace(layers=own)]))
        finally:
            request.commit()
    for action in (action for outcome in outcomes for action in outcome.at_end):
        action()
    return int(machine.report.failed)


def _row(name: str) -> table.Row:
    name = table.canonical(name)
    if name in table.NOT_SUPPORTED:
        raise Failure(f"module {name} is not supported by tiny-ci")
    if name not in table.BY_NAME:
        by_key = [row.name for row in table.ROWS if name in row.keys]
        guess = by_key or get_close_matches(name, table.BY_NAME, n=1)
        hint = f"did you mean {guess[0]!r}?" if guess else "see `tiny-ci modules --list`"
        raise Failure(f"there is no module {name!r}", hint)
    return table.BY_NAME[name]


def _request(machine: Machine, row: table.Row, args: argparse.Namespace) -> Run:
    needs_instance = not (args.force or (args.files and not args.as_cloud_init))
    instance = by_hand.stored_instance(machine) if machine.known or needs_instance else None
    mode = AS_CLOUD_INIT if args.as_cloud_init else SINGLE._replace(resumes=bool(args.frequency))
    given = read_files(new_run(machine, instance, mode), args.files)
    for file in given:
        machine.report.all(file.problems)
        hint = "use `tiny-ci apply FILE`"
        machine.report.all((NOTICE, f"script {s.name} is not run; {hint}") for s in file.scripts)
    request = new_run(machine, instance, mode, given)
    own = stack(*(layer for file in given for layer in file.layers))
    replays = any(request.config.get(key) != own.get(key) for key in row.keys)
    mode = request.mode._replace(
        traces=args.trace, erases=args.restore or not replays, locks_passwords=args.restore
    )
    return request._replace(mode=mode)


def _run_now(request: Run, row: table.Row, frequency: str, files: list[str]) -> runner.Outcome:
    report, instance = request.machine.report, request.instance
    if files:
        below = ", over the stored user-data" if request.has_instance else ""
        report.say(f"Using {', '.join(files)}{below}")
    else:
        stored = f"the stored user-data of instance {instance.record.instance_id}"
        report.say(f"Using {stored}, not a file that `apply` was given; --file names one")
        lookup = identity.lookup(request.machine, instance, online=False)
        if sources.edited(lookup, instance.record):
            hint = "give it with --file to use it"
            report.problem(WARNING, f"the seed has been edited since it was stored; {hint}")
    if request.mode.resumes and ledger_for(request, frequency).is_closed(row.name):
        outcome = runner.Outcome(row.name, runner.SKIPPED, f"it has run {frequency}", [])
    else:
        outcome = runner.execute(runner.prepare(request, row, frequency))
    report.say("\n".join(outcome.lines()))
    return outcome
