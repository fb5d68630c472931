"""A seed disk that comes after a boot which found none, or that may be signed. udev starts this."""

from __future__ import annotations

from tiny_ci.boot import identity, receipts
from tiny_ci.config.problems import ERROR, NOTICE
from tiny_ci.engine.machine import Machine, open_machine
from tiny_ci.host import Host
from tiny_ci.sources import Lookup, nocloud_seeds, nocloud_signed, search, unused
from tiny_ci.state import status, units
from tiny_ci.state.layout import RUN
from tiny_ci.state.lock import RunLock


def pick_up(host: Host) -> int:
    """Have the stages' units run again, as for a new boot."""
    with RunLock(host):
        machine = open_machine(host)
        lookup = identity.lookup(machine, machine.known, online=False)
        if not (host.exists(units.WANTS_SEED) and search.has_seed_disk(lookup)):
            return 0
        if lookup.needs_signature and not _has_new_seed(machine, lookup):
            _pass_over(machine, lookup)
        else:
            over = (f"{RUN}/{name}" for name in (status.STATUS, status.RESULT))
            host.discard(units.WANTS_SEED, units.NO_DATASOURCE, *units.MARKERS, *over)
            usable = (each.unit for each in units.STAGES if not _is_masked(host, each.unit))
            host.run(["systemctl", "restart", "--no-block", *usable])
    return 0


def _has_new_seed(machine: Machine, lookup: Lookup) -> bool:
    seed = nocloud_signed.newest(lookup, nocloud_seeds.offered_seeds(lookup, patient=False))
    if not (known := machine.known):
        return seed is not None
    proof, is_trusted = known.record.proof, identity.is_trusted(machine, known, lookup)
    if seed and seed.seal in proof.get("seals", ()):
        return False
    unused.note(lookup, known.record, is_trusted)
    return seed is not None and not is_trusted and "dmi" not in proof  # no cloud's instance yields


def _pass_over(machine: Machine, lookup: Lookup) -> None:
    """No stage runs again, but the status and the stick both say why."""
    ended = status.Status(machine.host, machine.layout, new_boot=False)
    for text in lookup.name_passed_over():
        ended.add(NOTICE if lookup.has_owner else ERROR, text, "", units.FINAL.key)
    ended.save()
    receipts.leave(machine, machine.known, ended.v1)


def _is_masked(host: Host, unit: str) -> bool:
    return host.query(["systemctl", "is-enabled", unit]).out.startswith("masked")
