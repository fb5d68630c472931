"""Which stages one process runs. One that has nothing to wait for saves a start of Python."""

from __future__ import annotations

from tiny_ci import __version__
from tiny_ci.boot import identity, stages
from tiny_ci.config.problems import ERROR
from tiny_ci.errors import ShuttingDown, describe
from tiny_ci.host import kernel
from tiny_ci.state import units
from tiny_ci.state.layout import DISABLING_FILE
from tiny_ci.state.report import timestamp


def run(boot: stages.Boot) -> None:
    """Run the first stage and, under systemd, each next one that need not wait for its unit."""
    boot.host.early = boot.by_unit and boot.first is units.LOCAL
    boot.report.start_log()
    try:
        _run_stages(boot)
        _run_last_actions(boot)
    except ShuttingDown:
        boot.report.log("the machine is shutting down; the rest runs on the next boot", "INFO")
        boot.take(stages.record_the_work)
    finally:
        boot.take(stages.end_unwanted_tools)
        boot.status.save()
        boot.report.close()


def _run_stages(boot: stages.Boot) -> None:
    masked, with_drop_in = units.customised(boot.host) if boot.by_unit else (set(), set())
    for stage in units.STAGES[units.STAGES.index(boot.first) :]:
        if stage not in masked:
            if stage is not boot.first and (stage in with_drop_in or _waits(boot, stage)):
                return
            _run_stage(boot, stage)
        if stage is not boot.first:
            boot.host.write_volatile(stage.marker, "")
        if stage is units.FINAL or boot.no_datasource:
            boot.status.save_result()
        if boot.no_datasource or not boot.by_unit:
            return


def _waits(boot: stages.Boot, stage: units.Stage) -> bool:
    """Asked just before the stage, since an earlier one may have written a script."""
    if boot.host.exists(DISABLING_FILE) or not boot.session.has_instance:
        return True
    if stage is units.NETWORK and not boot.taken_in:
        return True
    try:
        return bool(boot.plan(stage).first_to_wait())
    except Exception:
        return True  # the stage will meet the same trouble, and report it


def _run_stage(boot: stages.Boot, stage: units.Stage) -> None:
    report = boot.report
    boot.stage, report.scope = stage, stage.event
    boot.status.begin(stage.key)
    if stage is boot.first:  # those that run on are over in a moment, and each save costs a write
        boot.status.save()
    identity.resume(boot.session)
    boot.take(stages.redirect_output)
    up = f"at {timestamp()}. Up {kernel.uptime():.2f} seconds."
    report.announce(f"Cloud-init v. {__version__} running '{stage.banner}' {up}")
    report.event("start", "", f"running {stage.banner}")
    boot.take(*stages.STEPS[stage])
    report.event("finish", "", f"{'FAIL' if boot.status.current['errors'] else 'SUCCESS'}: done")
    boot.status.end()


def _run_last_actions(boot: stages.Boot) -> None:
    for action in boot.session.at_end:
        try:
            action()
        except Exception as error:
            boot.report.problem(ERROR, describe(error))
