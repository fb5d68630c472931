"""`devel keep`: store what a new root will need. cloud-final.service runs it at shutdown."""

from __future__ import annotations

import argparse

from tiny_ci.boot.new_root import preparing
from tiny_ci.commands import by_hand
from tiny_ci.engine.run import new_run
from tiny_ci.host import Host
from tiny_ci.state import roots

EXAMPLE = "tiny-ci devel keep"


def run(args: argparse.Namespace) -> int:
    with by_hand.locked_machine(Host(args.root), args.debug) as machine:
        known = machine.known
        if known and known.ledger.notes.get(roots.CURRENT) == roots.token(machine.host):
            preparing.prepare(new_run(machine, known, by_hand.BY_HAND))
            machine.host.flush()
    return 0
