"""Which stages one process runs. One that has nothing to wait for saves a start of Python."""

from __future__ import annotations

import os
from collections.abc import Sequence

from tiny_ci import __version__, upgrade
from tiny_ci.boot import instance_steps, ordering, running, stages
from tiny_ci.boot.steps import Boot
from tiny_ci.config.problems import ERROR
from tiny_ci.engine import leftovers, runner
from tiny_ci.engine.machine import Machine, open_machine
from tiny_ci.errors import ShuttingDown, describe
from tiny_ci.host import Host, jobs, kernel, services, unit_files
from tiny_ci.state import lock, logs, status, units
from tiny_ci.state.layout import DISABLING_FILE, STAND_IN, Layout
from tiny_ci.state.report import timestamp
from tiny_ci.state.status import Status

# The local stage follows these, but its unit does not: Python starts while they run.
STARTED_BESIDE = {"systemd-tmpfiles-setup.service", "systemd-udev-trigger.service"}
SECONDS_FOR_MOUNTS = 5  # those that the boot does not require, whose disk may never come


def run_stage(
    host: Host,
    name: str,
    by_unit: bool,
    paths: Sequence[str] = (),
    force: bool = False,
    debug: bool = False,
) -> int:
    """Run a stage and, under systemd, each next one that need not wait for its own unit."""
    stage = next(each for each in (*units.STAGES, units.INIT_MODULES) if each.name == name)
    is_in_order = True
    if stage is units.LOCAL and host.live and services.is_booted(host):
        is_in_order = jobs.wait_for(host, STARTED_BESIDE)
        if by_unit and host.exists(DISABLING_FILE):  # made since systemd tested the condition
            return 0
    with lock.RunLock(host):
        host.early = by_unit and stage is units.LOCAL and _is_before_sysinit(host)
        is_new_boot = host.early or (
            stage in (units.LOCAL, units.NETWORK) and not status.read(host)
        )
        machine, obstacle = _open_when_mounted(host, debug)
        if is_new_boot:
            logs.begin_boot(host, hold=bool(machine.known and _finished_last_boot(machine)))
        upgrade.note_if_unmanaged(machine)
        machine.keep_originals()
        report = machine.report
        report.status = Status(host, machine.layout, is_new_boot)
        report.start_log(may_hold=True)
        boot = Boot(
            machine, report.status, stage, stage, by_unit, is_new_boot, paths, force, obstacle
        )
        try:
            boot = _run_stages(boot, is_in_order)
            is_unfinished = _run_last_actions(boot) or bool(boot.obstacle)
        except ShuttingDown:
            report.log("the machine is shutting down; the rest runs on the next boot", "INFO")
            return int(report.failed)
        finally:
            boot.status.save()
            report.close()
    return int(bool(boot.status.errors(stage.key) if stage.key else report.failed) or is_unfinished)


def _is_before_sysinit(host: Host) -> bool:
    """/run outlasts a soft reboot, and the unit can be restarted at any time."""
    if not host.exists(units.RELEASED) or not services.is_booted(host):
        return True
    return bool(host.query(["systemctl", "is-active", "sysinit.target"]).code)


def _finished_last_boot(machine: Machine) -> bool:
    try:
        return machine.host.exists(f"{machine.layout.link}/boot-finished")
    except OSError:
        return False


def _open_when_mounted(host: Host, debug: bool) -> tuple[Machine, str]:
    """The machine, and why nothing may run. An empty mount point would pass for a first boot."""
    machine = open_machine(host, debug)
    if not host.live or not services.is_booted(host):
        return machine, ""
    tried: set[str] = set()
    while unit := missing_mount(host, machine.layout.cloud, tried):
        from tiny_ci.boot import waiting

        tried.add(unit)
        if not waiting.for_mount(host, unit):
            obstacle = (
                f"{machine.layout.cloud} is on {unit}, which did not mount, so nothing is run"
            )
            without_state = machine._replace(layout=Layout(STAND_IN), known=None)
            return without_state, f"{obstacle}; see `systemctl status {unit}`, and reboot"
        host.plain_folders.clear()
        machine = open_machine(host, debug)
    return machine, ""


def missing_mount(host: Host, folder: str, tried: set[str]) -> str:
    """The outermost unit that should mount something at or above `folder`, and has not."""
    steps = os.path.realpath(folder).split("/")
    points = ("/".join(steps[:count]) for count in range(2, len(steps) + 1))
    found = [(point, unit) for point in points if (unit := unit_files.mount_unit(host, point))]
    mounts = kernel.mounts(host) if found else []
    mounted = {mount.point for mount in mounts if mount.type != "autofs"}
    return next((unit for point, unit in found if point not in mounted and unit not in tried), "")


def _run_stages(boot: Boot, may_run_ahead: bool) -> Boot:
    host = boot.machine.host
    if boot.first is units.INIT_MODULES:
        return _run_one(boot)
    custom = ordering.customised(host, boot.first) if boot.by_unit else ordering.Custom()
    masked, own_unit = custom.masked, custom.own_unit if may_run_ahead else units.STAGES
    if custom.mounts and boot.first is units.NETWORK and services.is_booted(host):
        jobs.wait_for(host, custom.mounts, SECONDS_FOR_MOUNTS)
    for stage in units.STAGES[units.STAGES.index(boot.first) :]:
        if stage is not boot.first and stage not in masked and not boot.obstacle:
            ready = None if stage in own_unit else _jobs_that_need_not_wait(boot, stage)
            if ready is None:
                break
            boot = boot._replace(jobs=ready)
        if stage not in masked and (stage is boot.first or not boot.obstacle):
            boot = _run_one(boot._replace(stage=stage))
        _tell_systemd(boot, stage)
        has_run = len(masked) < len(units.STAGES)
        if (stage is units.FINAL and has_run) or boot.no_datasource:
            _leave_receipts(boot)  # first, so that a stick can be pulled once the boot has ended
            boot.status.save_result()
        if boot.no_datasource or not boot.by_unit:
            break
    return boot


def _leave_receipts(boot: Boot) -> None:
    if boot.obstacle or boot.machine.host.exists(units.USB_SEEDS):
        from tiny_ci.boot import receipts

        instance = boot.instance or boot.machine.known
        receipts.leave(
            boot.machine, instance, boot.status.v1, lambda: running.wait_for_network(boot, False)
        )


def _tell_systemd(boot: Boot, stage: units.Stage) -> None:
    host = boot.machine.host
    if stage is not boot.first:
        code = int(bool(boot.obstacle or boot.status.errors(stage.key)))
        host.write_volatile(stage.done_marker, f"{code} {boot.first.unit}\n")
    if boot.by_unit and (stage is units.NETWORK or boot.no_datasource):
        host.write_volatile(units.RELEASED, "")


def _jobs_that_need_not_wait(boot: Boot, stage: units.Stage) -> list[runner.Job] | None:
    """None if any must. Asked just before the stage, since an earlier one may save a script."""
    host = boot.machine.host
    if host.exists(DISABLING_FILE) or not boot.instance or boot.status.has_started(stage.key):
        return None
    if (stage is units.NETWORK and not boot.has_read_user_data) or leftovers.postponed(host):
        return None
    if stage is units.FINAL and host.exists(units.USB_SEEDS):  # a receipt names the addresses
        return None
    ready = []
    try:
        for job in running.due_jobs(boot, stage):
            if runner.waits_for(job):
                return None
            ready.append(job)
    except Exception:
        return None  # the stage will meet the same trouble, and report it
    return ready


def _run_one(boot: Boot) -> Boot:
    report, stage = boot.machine.report, boot.stage
    report.scope = stage.event
    deaths = _deaths(boot) if stage is boot.first else {}
    boot.status.begin(stage.key, to_disk=stage is boot.first)
    for dead, how in deaths.items():
        report.problem(ERROR, f"{dead.unit} {how} before its work was done", dead.key)
    # The network stage makes up for the local one. No other may build on missing work.
    missing = [
        d for d in deaths if d not in (units.LOCAL, stage) and not boot.status.has_ended(d.key)
    ]
    if missing and not boot.obstacle:
        boot = boot._replace(obstacle=f"the next boot goes on from the {missing[0].name} stage")
    boot = stages.redirect_output(instance_steps.resume_instance(boot))
    up = f"at {timestamp()}. Up {kernel.uptime():.2f} seconds."
    report.announce(f"Cloud-init v. {__version__} running '{stage.banner}' {up}")
    report.event("start", "", f"running {stage.banner}")
    boot = stages.run_steps(boot)
    report.event("finish", "", f"{'FAIL' if boot.status.current['errors'] else 'SUCCESS'}: done")
    boot.status.end(is_whole=not boot.obstacle)
    return boot


def _deaths(boot: Boot) -> dict[units.Stage, str]:
    """The stages up to this one whose process died in this boot, and how."""
    host, found = boot.machine.host, {}
    if boot.stage in (units.LOCAL, units.INIT_MODULES) or lock.held_by_ancestor(host):
        return {}
    last = units.STAGES.index(boot.stage)
    for stage in units.STAGES[: last + 1 if boot.by_unit else last]:
        result = host.text(stage.failed_marker).strip()
        has_begun = result or boot.status.has_started(stage.key)
        # Exit code 1 after a whole run only says that some entry failed.
        if (has_begun and not boot.status.has_ended(stage.key)) or result not in ("", "exit-code"):
            found[stage] = f"was stopped ({result})" if result else "was stopped"
            if stage is not units.LOCAL:
                break  # those after it did not run
    if not boot.by_unit and host.exists(boot.stage.failed_marker):
        host.write_volatile(boot.stage.failed_marker, "exit-code")  # this run makes up for it
    return found


def _run_last_actions(boot: Boot) -> bool:
    """Whether any failed."""
    failed = False
    for action in boot.at_end:
        try:
            action()
        except Exception as error:
            boot.machine.report.problem(ERROR, describe(error))
            failed = True
    return failed
