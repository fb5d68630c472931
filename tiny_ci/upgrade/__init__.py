"""Taking over an instance from cloud-init, or from a release with an older stored format."""

from __future__ import annotations

from tiny_ci.engine.machine import Machine
from tiny_ci.errors import Failure
from tiny_ci.state import instances, status
from tiny_ci.state.ledger import UPGRADE


def note_if_unmanaged(machine: Machine) -> None:
    """Call this before a stage writes its status, the only evidence of the earlier boots."""
    known, path = machine.known, f"{machine.layout.data}/{status.STATUS}"
    if known and known.record.source != "None":
        return
    try:
        text = machine.host.text(path)
        if text and status.OWNERS not in text:
            from tiny_ci.upgrade import unmanaged

            unmanaged.note(machine, path)
    except (Failure, OSError):
        return  # the stage reports a state that cannot be used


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
