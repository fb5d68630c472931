"""`detect`: which datasources a boot would try."""

from __future__ import annotations

import argparse

from tiny_ci.boot import identity
from tiny_ci.engine.machine import open_machine
from tiny_ci.engine.run import Mode, new_run
from tiny_ci.host import Host
from tiny_ci.sources import detection
from tiny_ci.state import units

EXAMPLE = "tiny-ci detect"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help=argparse.SUPPRESS)


def run(args: argparse.Namespace) -> int:
    """Exits as ds-identify does: 0 if something was found, 1 if not, 2 if disabled."""
    host = Host(args.root, dry=True)
    if how := units.switched_off(host):
        print(f"disabled by {how}")
        return 2
    machine = open_machine(host)
    lookup = identity.lookup(machine, machine.known, online=False)
    if "disabled" in lookup.policy:
        print("disabled by the detection policy")
        return 1
    verdicts = list(detection.verdicts(lookup))
    lookup.name_passed_over()
    new_run(machine, None, Mode()).report(lookup.problems)
    for name, found, why in verdicts:
        print(f"{name:12} {'yes' if found else 'no':5}{why}")
    any_found = any(found for _, found, _ in verdicts)
    if machine.known:
        known_id = machine.known.record.instance_id
        print(f"This machine is {known_id} until a datasource gives another id.")
    return int(not any_found and not machine.known)
