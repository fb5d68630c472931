"""A machine for which release 1.1.0 or earlier found no datasource. Its owner has set it up."""

from __future__ import annotations

import time

from tiny_ci.engine.machine import Machine
from tiny_ci.sources import Lookup, detection
from tiny_ci.state import codec


def note(machine: Machine, path: str) -> None:
    """Keep the platforms that those releases did not know from making it a first boot."""
    host, stored = machine.host, codec.loads(machine.host.text(path) or "{}")
    try:
        source, stage = stored["v1"]["datasource"], stored["v1"]["init-local"]
    except (KeyError, TypeError):
        return
    is_ours = isinstance(stage, dict) and "notices" in stage  # cloud-init knew those platforms
    if not is_ours or source not in (None, "DataSourceNone") or _is_copy(machine, path):
        return
    lookup = Lookup(host, machine.system.config, machine.layout.cloud, None, online=False)
    with host.unreported():
        host.write(f"{lookup.cloud_dir}/{detection.UNMANAGED}", f"{detection.mark(lookup)}\n")
    host.flush()  # before this boot's status replaces the evidence


def _is_copy(machine: Machine, path: str) -> bool:
    """A template's machine id is emptied, so a copy's dates from this boot, not from that one."""
    made, booted = machine.host.stat("/etc/machine-id"), machine.host.stat(path)
    return bool(made and booted and made.st_mtime > (booted.st_mtime + time.time()) / 2)
