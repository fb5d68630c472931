"""`modules`: the config and final stages, and the table."""

from __future__ import annotations

import argparse

from tiny_ci import table
from tiny_ci.cli import init
from tiny_ci.engine import runner
from tiny_ci.engine.entries import ledger_for
from tiny_ci.engine.machine import open_machine
from tiny_ci.engine.run import Mode, new_run
from tiny_ci.host import Host
from tiny_ci.state.ledger import OUTCOME

EXAMPLE = "tiny-ci modules --list"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-m", "--mode", choices=table.LIST_KEYS, default="config", help="the stage to run")
    add("--list", action="store_true", help="print each module and its last result")
    init.add_stage_options(parser)


def run(args: argparse.Namespace) -> int:
    if not args.list:
        return init.run_named(args.mode, args)
    machine = open_machine(Host(args.root, dry=True))
    stored = new_run(machine, machine.known, Mode())
    latest = runner.results_of_this_boot(stored)
    print(f"{'MODULE':32}{'STAGE':8}{'FREQUENCY':19}LAST RESULT")
    for group in table.LIST_KEYS:
        for row, frequency in runner.listed(stored.settings(), group):
            earlier = ledger_for(stored, frequency).notes.get((OUTCOME, row.name), "-")
            print(f"{row.name:32}{group:8}{frequency:19}{latest.get(row.name, earlier)}")
    return 0
