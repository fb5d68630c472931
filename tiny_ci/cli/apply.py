"""`apply`: make the machine as a config says, now."""

from __future__ import annotations

import argparse
from collections.abc import Iterable, Iterator
from contextlib import closing

from tiny_ci.cli import diffs
from tiny_ci.cli.parser import path
from tiny_ci.commands import applying, by_hand
from tiny_ci.engine.runner import NOTHING_CONFIGURED, SKIPPED, Outcome
from tiny_ci.host import Host
from tiny_ci.host.fs.change import Change

EXAMPLE = "tiny-ci apply --no-commands user-data"
COUNTED = ("changed", "unchanged", "failed")


def add_shared_arguments(parser: argparse.ArgumentParser) -> None:
    text = "user-data of any kind; without it, what the datasource says now"
    parser.add_argument("file", nargs="?", metavar="FILE", type=path, help=text)
    text = "also put back changed logins, lock passwords by default, and obey `overwrite`"
    parser.add_argument("--restore", action="store_true", help=text)


def configure(parser: argparse.ArgumentParser) -> None:
    add_shared_arguments(parser)
    parser.add_argument("--no-commands", action="store_true", help="run no command or script")


def run(args: argparse.Namespace) -> int:
    file, done = file_argument(args), []
    with by_hand.locked_machine(Host(args.root), args.debug, bool(file)) as machine:
        request = applying.request(machine, file, args.restore, not args.no_commands)
        with closing(applying.execute(request)) as outcomes:
            for outcome in worth_showing(outcomes):
                done.append(outcome)
                print("\n".join([outcome.heading, *map(line, outcome.changes)]), flush=True)
    print(", ".join(f"{count} {state}" for state, count in counts(done).items()), flush=True)
    for action in (action for outcome in done for action in outcome.at_end):
        action()
    return int(machine.report.failed)


def file_argument(args: argparse.Namespace) -> str | None:
    """A `--file` before the command's name is FILE too."""
    paths = {*args.files, args.file} - {None}
    if len(paths) > 1:
        args.parser.error("takes one FILE, and --file names another")
    return next(iter(paths), None)


def worth_showing(outcomes: Iterable[Outcome]) -> Iterator[Outcome]:
    """A key such as `users` also wakes modules to which it gives nothing to do."""
    return (o for o in outcomes if (o.state, o.reason) != (SKIPPED, NOTHING_CONFIGURED))


def counts(outcomes: list[Outcome]) -> dict[str, int]:
    return {state: sum(outcome.state == state for outcome in outcomes) for state in COUNTED}


def line(change: Change) -> str:
    left = "not run: " if change.kind == "command" else "skipped: "
    return diffs.printable(f"  {left if change.skipped else ''}{change!r}")
