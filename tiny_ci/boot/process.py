"""Which stages one process runs. One that has nothing to wait for saves a start of Python."""

from __future__ import annotations

from collections.abc import Sequence

from tiny_ci import __version__
from tiny_ci.boot import stages
from tiny_ci.boot.stages import Boot
from tiny_ci.config.problems import ERROR
from tiny_ci.engine import runner
from tiny_ci.engine.machine import open_machine
from tiny_ci.errors import ShuttingDown, describe
from tiny_ci.host import Host, kernel
from tiny_ci.state import units
from tiny_ci.state.layout import DISABLING_FILE
from tiny_ci.state.lock import RunLock
from tiny_ci.state.report import timestamp
from tiny_ci.state.status import Status


def run_stage(
    host: Host,
    name: str,
    by_unit: bool,
    paths: Sequence[str] = (),
    force: bool = False,
    debug: bool = False,
) -> int:
    """Run a stage and, under systemd, each next one that need not wait for its own unit."""
    stage = next(stage for stage in units.STAGES if stage.name == name)
    host.early = by_unit and stage is units.LOCAL
    with RunLock(host):
        machine = open_machine(host, debug)
        report = machine.report
        status = report.status = Status(host, machine.layout, new_boot=stage is units.LOCAL)
        report.start_log()
        try:
            _run_last_actions(
                _run_stages(Boot(machine, status, stage, stage, by_unit, paths, force))
            )
        except ShuttingDown:
            report.log("the machine is shutting down; the rest runs on the next boot", "INFO")
        finally:
            status.save()
            report.close()
    return int(report.failed)


def _run_stages(boot: Boot) -> Boot:
    host = boot.machine.host
    masked, with_drop_in = units.customised(host) if boot.by_unit else (set(), set())
    for stage in units.STAGES[units.STAGES.index(boot.first) :]:
        if stage not in masked:
            if stage is not boot.first:
                jobs = None if stage in with_drop_in else _jobs_that_need_not_wait(boot, stage)
                if jobs is None:
                    break
                boot = boot._replace(jobs=jobs)
            boot = _run_one(boot._replace(stage=stage))
        if stage is not boot.first:
            host.write_volatile(stage.marker, "")
        if stage is units.FINAL or boot.no_datasource:
            boot.status.save_result()
        if boot.no_datasource or not boot.by_unit:
            break
    return boot


def _jobs_that_need_not_wait(boot: Boot, stage: units.Stage) -> list[runner.Job] | None:
    """None if any must. Asked just before the stage, since an earlier one may save a script."""
    if boot.machine.host.exists(DISABLING_FILE) or not boot.instance:
        return None
    if stage is units.NETWORK and not boot.has_read_user_data:
        return None
    jobs = []
    try:
        for job in stages.due_jobs(boot, stage):
            if runner.waits_for(job):
                return None
            jobs.append(job)
    except Exception:
        return None  # the stage will meet the same trouble, and report it
    return jobs


def _run_one(boot: Boot) -> Boot:
    report, stage, status = boot.machine.report, boot.stage, boot.status
    report.scope = stage.event
    status.begin(stage.key)
    if stage is boot.first:  # those that follow are over in a moment, and each save costs a write
        status.save()
    boot = stages.redirect_output(stages.resume_instance(boot))
    up = f"at {timestamp()}. Up {kernel.uptime():.2f} seconds."
    report.announce(f"Cloud-init v. {__version__} running '{stage.banner}' {up}")
    report.event("start", "", f"running {stage.banner}")
    boot = stages.run_steps(boot)
    report.event("finish", "", f"{'FAIL' if status.current['errors'] else 'SUCCESS'}: done")
    status.end()
    return boot


def _run_last_actions(boot: Boot) -> None:
    for action in boot.at_end:
        try:
            action()
        except Exception as error:
            boot.machine.report.problem(ERROR, describe(error))
