"""`apply`: make the machine as a config says, now."""

from __future__ import annotations

import argparse
from collections import Counter
from collections.abc import Iterable, Iterator

from tiny_ci.cli import diffs
from tiny_ci.commands import applying
from tiny_ci.commands.request import Request
from tiny_ci.engine.runner import SKIPPED, Outcome
from tiny_ci.engine.session import Session
from tiny_ci.host import Host
from tiny_ci.host.fs.change import Change
from tiny_ci.state.lock import RunLock

EXAMPLE = "tiny-ci apply --no-commands user-data"
COUNTED = ("changed", "unchanged", "failed")


def add_file_argument(parser: argparse.ArgumentParser) -> None:
    text = "user-data of any kind; without it, what the datasource says now"
    parser.add_argument("file", nargs="?", metavar="FILE", help=text)


def configure(parser: argparse.ArgumentParser) -> None:
    add_file_argument(parser)
    parser.add_argument("--no-commands", action="store_true", help="run no command or script")


def run(args: argparse.Namespace) -> int:
    host, done = Host(args.root), []
    with RunLock(host):
        session, wanted = begin(host, args)
        session.run_commands = not args.no_commands
        for outcome in worth_telling(applying.everything(session, wanted)):
            done.append(outcome)
            print("\n".join([repr(outcome), *map(line, outcome.changes)]), flush=True)
    print(", ".join(f"{count} {state}" for state, count in counts(done).items()), flush=True)
    for action in session.at_end:
        action()
    return int(session.report.failed)


def begin(host: Host, args: argparse.Namespace) -> tuple[Session, Request]:
    """A `--file` before the command's name is FILE too."""
    paths = {*args.files, args.file} - {None}
    if len(paths) > 1:
        args.parser.error("takes one FILE, and --file names another")
    return applying.begin(host, next(iter(paths), None), args.debug)


def worth_telling(outcomes: Iterable[Outcome]) -> Iterator[Outcome]:
    """A key such as `users` also wakes modules to which it gives nothing to do."""
    return (o for o in outcomes if (o.state, o.reason) != (SKIPPED, "nothing is configured"))


def counts(outcomes: Iterable[Outcome]) -> dict[str, int]:
    found = Counter(outcome.state for outcome in outcomes)
    return {state: found[state] for state in COUNTED}


def line(change: Change) -> str:
    left = "not run: " if change.kind == "command" else "skipped: "
    return diffs.printable(f"  {left * change.skipped}{change!r}")
