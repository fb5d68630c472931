"""Taking over an instance from cloud-init, or from a release with an older stored format."""

from __future__ import annotations

from tiny_ci.engine.machine import Machine
from tiny_ci.state import instances
from tiny_ci.state.ledger import UPGRADE


def catch_up(machine: Machine) -> Machine:
    """Record in the ledger what the predecessor did, so that none of it is done again."""
    known = machine.known
    if not known or known.ledger.unreadable:
        return machine
    progress = known.ledger.notes.get((UPGRADE, ""))
    is_inherited = not known.record.whole and instances.is_inherited(machine.host, known.folder)
    if progress != "converted" and not (is_inherited and not progress):
        return machine
    from tiny_ci.upgrade import takeover

    take = takeover.from_format_1 if progress else takeover.from_cloud_init
    return machine._replace(known=take(machine, known))
