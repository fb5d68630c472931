"""`modules`: the config and final stages, and the table."""

from __future__ import annotations

import argparse

from tiny_ci import table
from tiny_ci.cli import init
from tiny_ci.engine import runner
from tiny_ci.engine.session import Session
from tiny_ci.host import Host

EXAMPLE = "tiny-ci modules --list"
STAGE_OF_MODE = {"init": "network", "config": "config", "final": "final"}


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-m", "--mode", choices=STAGE_OF_MODE, default="config", help="the stage to run")
    add("--list", action="store_true", help="print each module and its last result")
    init.add_stage_options(parser)


def run(args: argparse.Namespace) -> int:
    if not args.list:
        return init.run_named(STAGE_OF_MODE[args.mode], args)
    session = Session(Host(args.root, dry=True))
    if session.known:
        session.become(session.known)
    latest = session.results_of_this_boot()
    print(f"{'MODULE':32}{'STAGE':8}{'FREQUENCY':19}LAST RESULT")
    for group in table.LIST_KEYS:
        for row, frequency in runner.listed(session.settings(), group):
            earlier = session.ledger(frequency == table.ONCE).closed.get(row.name, "-")
            print(f"{row.name:32}{group:8}{frequency:19}{latest.get(row.name, earlier)}")
    return 0
