"""`reset`: return this device to its image, for its next owner."""

from __future__ import annotations

import argparse
import os
import signal
import sys

from tiny_ci.boot import process
from tiny_ci.boot.undo import resetting
from tiny_ci.cli import diffs
from tiny_ci.engine.machine import Machine, open_machine
from tiny_ci.errors import Failure
from tiny_ci.host import Host, kernel
from tiny_ci.host.fs.change import Change
from tiny_ci.state import resets, units
from tiny_ci.state.lock import RunLock

EXAMPLE = "tiny-ci reset --reboot"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-y", "--yes", action="store_true", help="do not ask first")
    add("--dry-run", action="store_true", help="only list what would go")
    add("-r", "--reboot", action="store_true", help="reboot afterwards")
    add("--force", action="store_true", default=argparse.SUPPRESS,
        help="go on even if the next boot would find no seed")  # fmt: skip


def run(args: argparse.Namespace) -> int:
    host = Host(args.root, args.dry_run)
    if host.running and os.geteuid():
        raise Failure("reset needs root", "run it with sudo")
    with RunLock(host):
        machine = open_machine(host, args.debug)
        _require_state(machine)
        progress = resets.read(host, machine.layout)
        if not (progress.phase or machine.known or resetting.has_earlier_instance(machine)):
            print("nothing to reset: no instance has set this machine up")
            return 0
        after, left = resetting.rehearse(machine)
        obstacle = "" if args.force or progress.phase else _obstacle(machine, after)
        if args.dry_run or not obstacle:
            for line in (*_lines(after.host.changes), *left):
                print(diffs.printable(line), flush=True)
        if obstacle:
            hint = "put a seed in place first, or give --force"
            raise Failure(f"after a reset there would be no way in: {obstacle}", hint)
        if args.dry_run:
            machine.report.all(after.report.problems)
            return int(machine.report.failed)
        if not args.yes:
            _ask()
        _carry_out(machine, progress, left)
    if machine.report.failed:
        raise Failure("the reset is not complete", "mend the errors above, and run it again")
    still = ", and open sessions last until then" if host.running else ""
    print(f"reset: done; the next boot is a first boot{still}", flush=True)
    if args.reboot:
        host.run(["systemctl", "reboot"])
    return 0


def _carry_out(machine: Machine, progress: resets.Resets, listed: list[str]) -> None:
    hang_up = signal.signal(signal.SIGHUP, signal.SIG_IGN)  # the owner's session may end
    try:
        left = resetting.carry_out(machine, progress)
    finally:
        signal.signal(signal.SIGHUP, hang_up)
    for line in left:
        if line not in listed:
            print(diffs.printable(line))


def _require_state(machine: Machine) -> None:
    """Unless the state is reset too, the next boot would still know the instance."""
    host, folder = machine.host, machine.layout.cloud
    if host.running and (unit := process.missing_mount(host, folder, set())):
        raise Failure(f"{folder} is on {unit}, which is not mounted", "mount it first")
    if kernel.is_read_only(host, folder):
        raise Failure(f"{folder} cannot be written", "remount it first")


def _obstacle(machine: Machine, after: Machine) -> str:
    if how := units.switched_off(after.host):
        return f"tiny-ci is disabled by {how}"
    return resetting.why_no_seed(after, machine.known.record if machine.known else None, True)


def _ask() -> None:
    if not (sys.stdin and sys.stdin.isatty()):
        raise Failure("nothing is reset: there is no terminal to ask on", "give --yes")
    print("Reset this device? It cannot be undone. [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise Failure("nothing is reset")


def _lines(changes: list[Change]) -> list[str]:
    """Of several changes to one path, the last says what becomes of it."""
    last = {c.subject if c.kind in ("file", "directory") else _line(c): c for c in changes}
    return [_line(change) for change in last.values() if not change.subject.startswith("/run/")]


def _line(change: Change) -> str:
    if change.skipped:
        return f"not run: {change.subject}"
    if change.kind == "service":
        return f"{change.detail}: {change.subject}"
    verb = "remove" if change.detail == "removed" else "restore"
    return f"{'run' if change.kind == 'command' else verb}: {change.subject}"
