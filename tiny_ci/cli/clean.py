"""`clean`: forget this instance, so that the next boot is a first boot."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from functools import partial

from tiny_ci.boot.undo import cleaning
from tiny_ci.boot.user_data import SCRIPT
from tiny_ci.cli import diffs
from tiny_ci.config.problems import ERROR
from tiny_ci.engine.machine import Machine, open_machine
from tiny_ci.errors import Failure, Skip, describe
from tiny_ci.host import Host
from tiny_ci.host.fs.change import Change
from tiny_ci.host.sparing import Sparing
from tiny_ci.state.layout import RUN
from tiny_ci.state.lock import RunLock
from tiny_ci.support import kinds

EXAMPLE = "tiny-ci clean --all --root /mnt/image"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--all", action="store_true", help="leave an image that is safe to clone and publish")
    add("--keep", action="append", default=[], metavar="PATH", type=_full_path,
        help="spare this file or folder of the image")  # fmt: skip
    add("--dry-run", action="store_true", help="only list what would be removed")
    add("-l", "--logs", action="store_true", help="remove the logs too")
    add("-s", "--seed", action="store_true", help="remove /var/lib/cloud/seed too")
    add("-r", "--reboot", action="store_true", help="reboot afterwards")
    add("--machine-id", action="store_true", help="have the next boot make a new machine id")
    add("-c", "--configs", nargs="+", default=[], choices=(*cleaning.CONFIGS, "all"),
        help="remove these generated settings too")  # fmt: skip


def _full_path(typed: str) -> str:
    if not typed.startswith("/"):
        raise argparse.ArgumentTypeError("must be a full path inside the image")
    return typed


def run(args: argparse.Namespace) -> int:
    host = Sparing(args.root, args.dry_run, args.keep)
    with RunLock(host):
        host.changes.clear()
        machine = open_machine(host)
        past = cleaning.past(machine)
        _clean(machine, past, args)
        found = cleaning.still_there(machine, past.made) if args.all else ()
        left = [thing for path, thing in found if not host.spares(path)]
        if args.all and not (left or machine.report.failed):
            _attempt(machine, partial(cleaning.memory, machine, past, bool(args.keep)))
        host.flush()
    if args.reboot and not (left or machine.report.failed):
        host.run(["systemctl", "reboot"])
    if args.all or args.dry_run:
        for change in {change.subject: change for change in host.changes}.values():
            if not change.subject.startswith("/run/"):
                print(diffs.printable(_line(change, args.dry_run)))
    for thing in left:
        print(f"still there: {diffs.printable(thing)}")
    if left:
        machine.report.problem(ERROR, "a login or secret remains; remove it, or give --keep PATH")
    if args.all and not host.running and not host.dry:
        host.remove(RUN)
    return int(machine.report.failed)


def _clean(machine: Machine, past: cleaning.Past, args: argparse.Namespace) -> None:
    def each(*steps: cleaning.Step) -> None:
        for step in steps:
            _attempt(machine, partial(step, machine))

    # These make room on a full disk.
    each(*([cleaning.logs] if args.logs or args.all else ()))
    each(*([cleaning.journal] if args.all else ()))
    try:
        cleaning.remember(machine, past)  # early, so that a second try still knows
    except OSError:
        each(cleaning.state, partial(cleaning.remember, things=past))
    undone = {key: detail for key, detail in past.made.items() if args.all or key[0] == SCRIPT.name}
    for undo in kinds.undoing(machine.host, undone, cleaning.KINDS):
        _attempt(machine, undo)
    each(*_steps(args))
    for hook in cleaning.hooks(machine.host):
        _attempt(machine, partial(_run_hook, machine.host, hook))


def _run_hook(host: Host, hook: str) -> None:
    if result := host.run([hook], ok=range(-64, 256)):
        print(result.out, end="", flush=True)
        print(result.err, end="", file=sys.stderr)
        if result.code:
            raise Failure(f"{hook} exited with {result.code}")


def _steps(args: argparse.Namespace) -> list[cleaning.Step]:
    chosen = (steps for name, steps in cleaning.CONFIGS.items() if {name, "all"} & {*args.configs})
    steps = [step for steps in chosen for step in steps]
    if not (args.as_cloud_init or args.reboot or args.machine_id):
        steps.append(cleaning.machine_id_quietly)
    steps += [step for flag, step in cleaning.EXTRAS.items() if getattr(args, flag)]
    steps += cleaning.ALL if args.all else ()
    return [*steps, cleaning.state]


def _attempt(machine: Machine, step: Callable[[], object]) -> None:
    try:
        step()
    except (OSError, Failure, Skip) as error:
        machine.report.problem(ERROR, describe(error))


def _line(change: Change, dry: bool) -> str:
    if change.skipped:
        return f"not run: {change.subject}"
    if change.kind == "command":
        would, did = "would run", "ran"
    elif change.detail == "emptied":
        would, did = "would empty", "emptied"
    elif change.detail == "removed":
        would, did = "would remove", "removed"
    else:
        would, did = "would edit", "edited"
    return f"{would if dry else did}: {change.subject}"
