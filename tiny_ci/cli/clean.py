"""`clean`: forget this instance, so that the next boot is a first boot."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from functools import partial

from tiny_ci.boot.user_data import SCRIPT
from tiny_ci.cli import diffs
from tiny_ci.commands import cleaning
from tiny_ci.config.problems import ERROR
from tiny_ci.engine.machine import Machine, open_machine
from tiny_ci.errors import Failure, Skip, describe
from tiny_ci.host import Host
from tiny_ci.host.fs.change import Change
from tiny_ci.state.layout import RUN
from tiny_ci.state.lock import RunLock

EXAMPLE = "tiny-ci clean --all --root /mnt/image"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--all", action="store_true", help="leave an image that is safe to clone and publish")
    add("--dry-run", action="store_true", help="only list what would be removed")
    add("-l", "--logs", action="store_true", help="remove the logs too")
    add("-s", "--seed", action="store_true", help="remove /var/lib/cloud/seed too")
    add("-r", "--reboot", action="store_true", help="reboot afterwards")
    add("--machine-id", action="store_true", help="have the next boot make a new machine id")
    add("-c", "--configs", nargs="+", default=[], choices=(*cleaning.CONFIGS, "all"),
        help="remove these generated settings too")  # fmt: skip


def run(args: argparse.Namespace) -> int:
    host = Host(args.root, args.dry_run)
    with RunLock(host):
        host.changes.clear()
        machine = open_machine(host)
        made = cleaning.made(machine)
        _clean(machine, made, args)
    if args.reboot and not machine.report.failed:
        host.run(["systemctl", "reboot"])
    if args.all or args.dry_run:
        for change in {change.subject: change for change in host.changes}.values():
            print(diffs.printable(_line(change, args.dry_run)))
    if args.all:
        for thing in cleaning.still_there(machine, made):
            print(f"still there: {diffs.printable(thing)}")
        if not host.running and not host.dry:
            host.remove(RUN)
    return int(machine.report.failed)


def _clean(machine: Machine, made: cleaning.Made, args: argparse.Namespace) -> None:
    cleaning.remember(machine, made)  # first, so that a second try still knows
    for (name, subject), detail in sorted(made.items()):
        kind = cleaning.KINDS[name]
        if kind.undo and (args.all or kind is SCRIPT):
            _attempt(machine, partial(kind.undo, machine.host, subject, detail))
    for step in _steps(args):
        _attempt(machine, partial(step, machine))
    for hook in cleaning.hooks(machine.host):
        _attempt(machine, partial(machine.host.run, [hook]))
    if args.all and not machine.report.failed:
        cleaning.memory(machine)
    machine.host.flush()


def _steps(args: argparse.Namespace) -> list[cleaning.Step]:
    chosen = (steps for name, steps in cleaning.CONFIGS.items() if {name, "all"} & {*args.configs})
    steps = [step for steps in chosen for step in steps]
    steps += [step for flag, step in cleaning.EXTRAS.items() if getattr(args, flag)]
    steps += [*cleaning.ALL, cleaning.run_copies] if args.all else []
    return [*steps, cleaning.state]


def _attempt(machine: Machine, step: Callable[[], object]) -> None:
    try:
        step()
    except (OSError, Failure, Skip) as error:
        machine.report.problem(ERROR, describe(error))


def _line(change: Change, dry: bool) -> str:
    if change.skipped:
        return f"not run: {change.subject}"
    is_password = change.kind == "account"
    if change.kind == "command":
        would, did = "would run", "ran"
    elif is_password or change.detail == "removed":
        would, did = "would remove", "removed"
    else:
        would, did = "would edit", "edited"
    return f"{would if dry else did}: {'password of ' if is_password else ''}{change.subject}"
