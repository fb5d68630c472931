"""A seed disk that comes after a boot which found none. udev starts this."""

from __future__ import annotations

from tiny_ci.boot import identity
from tiny_ci.engine.machine import open_machine
from tiny_ci.host import Host
from tiny_ci.sources import search
from tiny_ci.state import status, units
from tiny_ci.state.layout import RUN
from tiny_ci.state.lock import RunLock


def pick_up(host: Host) -> int:
    """Have the stages' units run again, as for a new boot."""
    with RunLock(host):
        machine = open_machine(host)
        lookup = identity.lookup(machine, machine.known, online=False)
        if host.exists(units.WANTS_SEED) and search.has_seed_disk(lookup):
            over = (f"{RUN}/{name}" for name in (status.STATUS, status.RESULT))
            host.discard(units.WANTS_SEED, units.NO_DATASOURCE, *units.MARKERS, *over)
            usable = (each.unit for each in units.STAGES if not _is_masked(host, each.unit))
            host.run(["systemctl", "restart", "--no-block", *usable])
    return 0


def _is_masked(host: Host, unit: str) -> bool:
    return host.query(["systemctl", "is-enabled", unit]).out.startswith("masked")
