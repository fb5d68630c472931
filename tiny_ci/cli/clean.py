"""`clean`: forget this instance, so that the next boot is a first boot."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from functools import partial

from tiny_ci.boot.undo import cleaning, history, old_roots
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
VERBS = {
    "command": ("would run", "ran"),
    "emptied": ("would empty", "emptied"),
    "removed": ("would remove", "removed"),
}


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
        past = history.past(machine)
        _clean(machine, past, args)
        found = history.still_there(machine, past.made) if args.all else ()
        left = [thing for path, thing in found if not host.spares(path)]
        if args.all and not (left or machine.report.failed):
            _attempt(machine, history.forget, machine, past, bool(args.keep))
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


def _clean(machine: Machine, past: history.Past, args: argparse.Namespace) -> None:
    host, attempt = machine.host, partial(_attempt, machine)
    # The logs and the journal go first, which makes room on a full disk.
    if args.logs or args.all:
        attempt(cleaning.logs, host)
    if args.all:
        attempt(cleaning.journal, host)
    else:
        attempt(old_roots.remember_at_clean, machine)
    try:
        cleaning.remember(machine, past)  # early, so that a second try still knows
    except OSError:
        attempt(cleaning.state, machine)
        attempt(cleaning.remember, machine, past)
    undone = {key: detail for key, detail in past.made.items() if args.all or key[0] == SCRIPT.name}
    for undo in kinds.undoing(host, undone, history.KINDS):
        attempt(undo)
    _follow_options(machine, args)
    attempt(cleaning.state, machine)
    for hook in cleaning.hooks(host):
        attempt(_run_hook, host, hook)


def _follow_options(machine: Machine, args: argparse.Namespace) -> None:
    host, attempt = machine.host, partial(_attempt, machine)
    for name, steps in cleaning.CONFIGS.items():
        for step in steps if {name, "all"} & {*args.configs} else ():
            attempt(step, host)
    if not (args.as_cloud_init or args.reboot or args.machine_id):
        attempt(cleaning.machine_id_quietly, host)
    if args.seed:
        attempt(cleaning.seed, machine)
    if args.machine_id:
        attempt(cleaning.machine_id, host)
    if args.all:
        attempt(cleaning.seed, machine)
        for step in cleaning.ALL:
            attempt(step, host)
        attempt(cleaning.reset_records, machine)


def _run_hook(host: Host, hook: str) -> None:
    if result := host.run([hook], ok=range(-64, 256)):
        print(result.out, end="", flush=True)
        print(result.err, end="", file=sys.stderr)
        if result.code:
            raise Failure(f"{hook} exited with {result.code}")


def _attempt(machine: Machine, step: Callable[..., object], *arguments: object) -> None:
    try:
        step(*arguments)
    except (OSError, Failure, Skip) as error:
        machine.report.problem(ERROR, describe(error))


def _line(change: Change, dry: bool) -> str:
    if change.skipped:
        return f"not run: {change.subject}"
    action = "command" if change.kind == "command" else change.detail
    would, did = VERBS.get(action, ("would edit", "edited"))
    return f"{would if dry else did}: {change.subject}"
