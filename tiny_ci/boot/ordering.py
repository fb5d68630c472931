"""What others have added to our units: which stages must run in their own, and which not at all."""

from __future__ import annotations

import os

from tiny_ci.host import Host, unit_files
from tiny_ci.state import units
from tiny_ci.state.units import Stage

WANTS = "/etc/systemd/system/cloud-init.target.wants"
NAMES = {name: stage for stage in units.STAGES for name in (stage.unit, *stage.aliases)}


def customised(host: Host, first: Stage) -> tuple[set[Stage], set[Stage]]:
    """The stages that are masked, and those that someone could tell from having run early."""
    names = {**NAMES, "cloud-config.target": units.CONFIG}
    masked: set[Stage] = set()
    before: set[str] = set()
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
                    before.update(*map(unit_files.ordered_before, files))
            elif name in names:  # ours, unless someone has put an edited copy above it
                own_unit |= set() if "/lib/systemd/" in path else {names[name]}
            elif not entry.is_dir():
                before.update(unit_files.ordered_before(path))
    except OSError:
        return masked, set(units.STAGES)
    return masked, own_unit | {names[name] for name in before & names.keys()}


def _stages_under(name: str, names: dict[str, Stage]) -> set[Stage]:
    """Those that the drop-ins of `name` apply to. `cloud-.service` and `service` cover several."""
    start = "" if name == "service" else name.removesuffix(".service")
    is_prefix = name == "service" or name.endswith("-.service")
    return {
        s for unit, s in names.items() if unit == name or (is_prefix and unit.startswith(start))
    }
