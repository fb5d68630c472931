"""What others have added to our units: which stages must run in their own, and which not at all."""

from __future__ import annotations

import os
from collections.abc import Collection
from typing import NamedTuple

from tiny_ci.host import Host, unit_files
from tiny_ci.state import units
from tiny_ci.state.units import Stage

WANTS = "/etc/systemd/system/cloud-init.target.wants"
NAMES = {name: stage for stage in units.STAGES for name in (stage.unit, *stage.aliases)}


class Custom(NamedTuple):
    masked: Collection[Stage] = ()
    own_unit: Collection[Stage] = ()  # someone could tell if one of these had run early
    mounts: Collection[str] = ()  # they follow the local unit, and may hide what comes next


def customised(host: Host, first: Stage) -> Custom:
    names = {**NAMES, "cloud-config.target": units.CONFIG}
    masked: set[Stage] = set()
    before: set[str] = set()
    mounts: list[str] = []
    own_unit = {stage for stage in units.STAGES if not host.link(f"{WANTS}/{stage.unit}")}
    try:
        for entry in unit_files.entries(host):
            name, path = entry.name, entry.path
            target = os.readlink(path) if entry.is_symlink() else ""
            if target == "/dev/null":
                masked |= {NAMES[name]} if name in NAMES else set()
            elif target and (real := NAMES.get(os.path.basename(target))):
                names[name] = real
            elif first is units.FINAL:  # no stage is left to run early
                continue
            elif name.endswith(".d") and entry.is_dir():
                if files := unit_files.drop_ins(path):
                    own_unit |= _stages_under(name.removesuffix(".d"), names)
                    before.update(*map(unit_files.ordered, files))
            elif name in names:  # ours, unless someone has put an edited copy above it
                own_unit |= set() if "/lib/systemd/" in path else {names[name]}
            elif not entry.is_dir():
                before.update(unit_files.ordered(path))
                mounts += [name] if name.endswith(".mount") and _follows_local_unit(path) else []
    except OSError:
        return Custom(masked, units.STAGES, mounts)
    own_unit |= {units.NETWORK} if mounts else set()
    return Custom(masked, own_unit | {names[name] for name in before & names.keys()}, mounts)


def _follows_local_unit(path: str) -> bool:
    return units.LOCAL in map(NAMES.get, unit_files.ordered(path, b"After"))


def _stages_under(name: str, names: dict[str, Stage]) -> set[Stage]:
    """Those that the drop-ins of `name` apply to. `cloud-.service` and `service` cover several."""
    start = "" if name == "service" else name.removesuffix(".service")
    is_prefix = name == "service" or name.endswith("-.service")
    return {
        s for unit, s in names.items() if unit == name or (is_prefix and unit.startswith(start))
    }
