"""The steps that find this boot's instance and read its user-data."""

from __future__ import annotations

from collections.abc import Callable

from tiny_ci import limits
from tiny_ci.boot import identity, running
from tiny_ci.boot.steps import Boot, step
from tiny_ci.config.problems import ERROR
from tiny_ci.engine import runner
from tiny_ci.engine.context import Context
from tiny_ci.engine.machine import Instance
from tiny_ci.engine.run import Run
from tiny_ci.errors import MustWait, describe
from tiny_ci.record import UserData
from tiny_ci.state import instances, roots, units
from tiny_ci.state.layout import Layout
from tiny_ci.state.ledger import CONSUME


@step("read the stored instance")
def resume_instance(boot: Boot) -> Boot:
    """Take up the instance that an earlier process of this boot found."""
    return boot if boot.instance else _with_instance(boot, identity.confirmed(boot.machine))


@step("find the instance")
def find_instance(boot: Boot) -> Boot:
    if boot.instance or boot.no_datasource:
        return boot
    host = boot.machine.host
    try:
        instance = identity.identify(boot.machine, online=False, force=boot.force)
    except MustWait:
        if boot.stage is units.LOCAL:
            return boot
        is_brief = identity.can_do_without_network(boot.machine)
        running.wait_for_network(boot, to_fetch=True, is_brief=is_brief)
        instance = identity.identify(boot.machine, online=True, force=boot.force)
    if not instance:
        boot.machine.report.log("No instance datasource found.", "INFO")
        host.discard(units.ENABLED)
        host.write_volatile(units.NO_DATASOURCE, "")
        return boot._replace(no_datasource=True)
    if not boot.is_new_boot and boot.stage is units.LOCAL and is_new(boot, instance):
        boot.status.forget_later_stages()
    return _with_instance(boot, instance)


def is_new(boot: Boot, instance: Instance) -> bool:
    known = boot.machine.known
    return not known or known.record.instance_id != instance.record.instance_id


def _with_instance(boot: Boot, instance: Instance | None) -> Boot:
    if not instance:
        return boot
    machine, layout = boot.machine, boot.machine.layout
    boot.status.v1["datasource"] = instance.record.description
    if layout.state != layout.cloud and (fault := instances.fault_at(machine.host, layout.cloud)):
        machine.report.problem(ERROR, f"no state is kept, and no command runs: {fault}")
        # State that is out of reach may say that the commands have run.
        mode = boot.mode._replace(runs_commands=False)
        boot = boot._replace(machine=machine._replace(layout=Layout(layout.state)), mode=mode)
    return boot._replace(instance=instance)


@step("find the instance again")
def recover_instance(boot: Boot) -> Boot:
    """An earlier stage of this boot found the instance, but had nowhere to store it."""
    is_stored = boot.instance and boot.instance.user_data
    if is_stored or boot.has_read_user_data or not boot.machine.host.exists(identity.CONFIRMED):
        return boot
    return read_user_data(find_instance(boot))


@step("read the user-data")
def read_user_data(boot: Boot) -> Boot:
    """In the local stage, only if that needs no network and runs none of the user's code."""
    if boot.has_read_user_data or not (instance := boot.instance):
        return boot

    def wait(to_fetch: bool) -> None:
        if boot.stage is units.LOCAL:
            raise MustWait
        running.wait_for_network(boot, to_fetch)

    try:
        return _read_user_data(boot, instance, wait)._replace(has_read_user_data=True)
    except MustWait:
        return boot


def _read_user_data(boot: Boot, instance: Instance, wait: Callable[[bool], None]) -> Boot:
    record, stored, folder, ledger, _ = instance
    if not record.whole and not record.user_data:
        return boot
    if stored and stored.complete and ledger.is_closed(CONSUME):
        _run_hooks_again(boot.run, stored, wait)
        if roots.RENDERED_FOR in ledger.notes:
            from tiny_ci.boot import copied_disk

            machine, instance = copied_disk.follow(boot.run, stored, wait)
            return boot._replace(machine=machine, instance=instance)
        return boot
    from tiny_ci.boot.user_data import BootReader

    reader = BootReader(boot.run, wait)
    user_data = reader.read()
    if not user_data.complete:
        ledger.count_try(CONSUME)
        user_data = user_data._replace(complete=ledger.tries(CONSUME) >= limits.BOOTS_TO_TRY)
    try:
        instances.save_user_data(boot.machine.host, folder, user_data)
        if user_data.complete and not ledger.is_closed(CONSUME):
            ledger.close(CONSUME, runner.CHANGED)
    except OSError as error:  # it is used all the same
        boot.machine.report.problem(ERROR, f"cannot store the user-data: {describe(error)}")
    return boot._replace(machine=reader.machine, instance=instance._replace(user_data=user_data))


def _run_hooks_again(run: Run, stored: UserData, wait: Callable[[bool], None]) -> None:
    if (stored.boothooks or stored.handled) and run.machine.host.live:
        wait(False)
    for path in stored.boothooks:
        Context(run, "boothook").run_command(path.rpartition("/")[2], [path])
    for source in stored.handled:
        from tiny_ci.boot.user_data import BootReader

        BootReader(run, wait).replay_handlers(source)
