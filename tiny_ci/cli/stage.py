"""Running a stage, for `init`, `modules` and the units."""

from __future__ import annotations

from collections.abc import Sequence

from tiny_ci.boot import process, stages
from tiny_ci.engine.session import Session
from tiny_ci.host import Host
from tiny_ci.state import units
from tiny_ci.state.lock import RunLock


def run_stage(
    host: Host,
    name: str,
    by_unit: bool,
    files: Sequence[str] = (),
    force: bool = False,
    debug: bool = False,
) -> int:
    stage = next(stage for stage in units.STAGES if stage.name == name)
    with RunLock(host):
        session = Session(host, debug=debug)
        boot = stages.Boot(session, stage, by_unit)
        boot.files, boot.force = files, force
        process.run(boot)
    return int(session.report.failed)
