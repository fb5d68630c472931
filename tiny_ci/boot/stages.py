"""The four stages, each a list of steps: see STEPS at the end."""

from __future__ import annotations

from collections.abc import Callable

from tiny_ci import __version__, table, upgrade
from tiny_ci.boot import (
    identity,
    instance_steps,
    networking,
    new_root,
    reapply,
    reset_requests,
    running,
)
from tiny_ci.boot.steps import Boot, record_work, step
from tiny_ci.config.problems import ERROR, NOTICE, WARNING, Problems
from tiny_ci.engine import leftovers, runner
from tiny_ci.engine.context import Context
from tiny_ci.engine.machine import cache_system_config
from tiny_ci.engine.run import read_files
from tiny_ci.host import kernel
from tiny_ci.state import instance_data, instances, output, units
from tiny_ci.state.ledger import CONSUME, FILE, FOLLOWED, NOTE, OUTCOME
from tiny_ci.state.report import timestamp
from tiny_ci.support.ssh import key_check, overrides

WITHDRAWN = ("earlier logins", "")  # a note in the ledger


def run_steps(boot: Boot) -> Boot:
    if boot.obstacle:
        boot.machine.report.problem(ERROR, boot.obstacle)
        return check_host_keys(boot)
    for each in STEPS[boot.stage]:
        boot = each(boot)
    return boot


@step("take over the stored state")
def take_over_state(boot: Boot) -> Boot:
    return boot._replace(machine=upgrade.catch_up(boot.machine))


@step("finish the reset")
def finish_reset(boot: Boot) -> Boot:
    return reset_requests.finish_earlier(boot)


@step("reset the device")
def reset_on_request(boot: Boot) -> Boot:
    """Once the seed is found, since the request may lie beside it."""
    after = reset_requests.obey(boot)
    return after if after.machine is boot.machine else instance_steps.find_instance(after)


@step("clear the last boot's marks")
def start_new_boot(boot: Boot) -> Boot:
    host, layout = boot.machine.host, boot.machine.layout
    host.discard(identity.CONFIRMED, units.NO_DATASOURCE)
    if boot.is_new_boot:
        boot.status.forget_result()
        host.discard(f"{layout.link}/boot-finished", leftovers.FILE)
    if boot.is_new_boot and boot.first is units.LOCAL:
        host.discard(*units.MARKERS)
    if host.early:
        host.discard(units.RELEASED)
    host.write_volatile(units.ENABLED, "")
    cache_system_config(boot.machine)
    return boot._replace(instance=None)


@step("do the local stage's work")
def make_up_for_local_stage(boot: Boot) -> Boot:
    """Amazon Linux replaces the local unit's command with a drop-in. Or it may have died."""
    if boot.status.has_ended(units.LOCAL.key) or boot.status.replaced["finished"]:
        return boot
    return run_steps(boot._replace(stage=units.LOCAL, is_new_boot=True))._replace(stage=boot.stage)


@step("run the modules that precede the network")
def run_early_modules(boot: Boot) -> None:
    """So that a new instance's first DHCP request carries its host name."""
    if boot.instance and (instance_steps.is_new(boot, boot.instance) or boot.is_on_new_root):
        run = boot.run
        for row, frequency in runner.listed(run.settings(), table.INIT):
            if table.EARLY in row.traits and runner.is_due(run, row, frequency):
                running.execute(boot, runner.prepare(run, row, table.ALWAYS))


@step("configure the network")
def configure_network(boot: Boot) -> None:
    if not boot.no_datasource:
        networking.configure(boot.run)


@step("send the host name to the DHCP server")
def send_host_name(boot: Boot) -> None:
    if networking.send_host_name(boot.run):
        running.wait_for_network(boot, to_fetch=False)


@step("show the network")
def show_network(boot: Boot) -> None:
    if not boot.no_datasource:
        networking.show(boot.machine)


@step("read the given files")
def read_given_files(boot: Boot) -> Boot:
    return boot if boot.given else boot._replace(given=read_files(boot.run, boot.paths))


@step("redirect the output")
def redirect_output(boot: Boot) -> None:
    run, problems = boot.run, Problems()
    boot.machine.report.redirect(
        *output.targets(run.settings(problems)["output"], boot.stage.group)
    )
    run.report(problems)


@step("publish the config")
def publish_config(boot: Boot) -> None:
    if boot.instance:
        run, (host, report, system, *_) = boot.run, boot.machine
        for source in (*boot.given, boot.instance.user_data, system):
            report.all(source.problems if source else ())
        layers = boot.instance.user_data.layers if boot.instance.user_data else ()
        if [] not in map(run.config.get, table.LIST_KEYS.values()):  # a stage is off on purpose
            runner.name_unlisted_keys(run, (k for each in layers for k in each if each[k]), NOTICE)
        instance_data.publish(host, boot.instance.record, system.config, run.config)
        if run.settings()["manual_cache_clean"].flag():
            host.write(f"{boot.instance.folder}/{instances.TRUST_MARKER}", "")


@step("check where the state is kept")
def warn_if_state_is_lost(boot: Boot) -> None:
    notes = boot.instance.ledger.notes if boot.instance else {}
    has_run_modules = any(topic == OUTCOME and name != CONSUME for topic, name in notes)
    if boot.instance and not has_run_modules and boot.machine.forgets:
        boot.machine.report.problem(
            WARNING,
            f"{boot.machine.layout.cloud} is read-only or in memory, so every boot is a first boot "
            "and replaces the host keys; set system_info.paths.cloud_dir to a persistent partition",
        )


@step("check the host keys")
def check_host_keys(boot: Boot) -> None:
    if boot.stage is units.NETWORK or boot.no_datasource or boot.obstacle:
        key_check.make_missing_keys(Context(boot.run, "ssh"), bool(boot.instance))


@step("withdraw the earlier seed's logins")
def withdraw_logins(boot: Boot) -> None:
    """As soon as this instance's own login is on disk."""
    if not boot.instance or WITHDRAWN in boot.instance.ledger.notes:
        return
    if instances.is_marked(boot.machine.host, f"{boot.machine.layout.memory}/{FILE}"):
        from tiny_ci.boot import clones

        run = boot.run
        run.commit()
        if clones.withdraw(run, Context(run, "clean"), boot.stage is units.FINAL):
            boot.instance.ledger.set(NOTE, WITHDRAWN, "done")


@step("store the device's id")
def store_device_id(boot: Boot) -> None:
    """Only root can read the serial number in DMI, so users get the id from the state."""
    host = boot.machine.host
    if boot.instance and boot.instance.ledger.closing and not kernel.in_container(host):
        from tiny_ci.state import device

        device.facts(host, boot.machine.layout.data, waits=False)


@step("follow the platform's keys")
def follow_platform_users(boot: Boot) -> None:
    if not (instance := boot.instance):
        return
    has_logins = any(topic == FOLLOWED for topic, _ in instance.once_ledger.notes)
    if has_logins or instance.record.user_keys is not None:
        from tiny_ci.boot import platform_users

        platform_users.follow(boot.run)


@step("check the logins")
def check_logins(boot: Boot) -> None:
    if not boot.instance:
        return
    run, ledger = boot.run, boot.instance.ledger
    overrides.name_lost_edits(Context(run, "ssh_pwauth"))
    for name in [name for topic, name in ledger.notes if topic == "shell"]:
        from tiny_ci.support import shells

        shells.settle(Context(run, "users_groups"), name, bool(ledger.unfinished()))


@step("close the boot")
def close_boot(boot: Boot) -> None:
    if boot.instance and boot.machine.host.is_dir(boot.instance.folder):
        boot.machine.report.all(runner.unfinished(boot.instance, boot.status.errors()))
        reapply.remember(boot.run)
        finished = f"{kernel.uptime():.2f} - {timestamp()} - v. {__version__}\n"
        boot.machine.host.write_volatile(f"{boot.instance.folder}/boot-finished", finished)


@step("report to the datasource")
def report_to_datasource(boot: Boot) -> None:
    """Before the user's scripts, which may take long, and again at the end if that failed."""
    if boot.instance:
        identity.announce(boot.run, boot.status.errors())


@step("erase the seed")
def erase_seed(boot: Boot) -> None:
    if boot.instance and not boot.status.errors():
        identity.erase_seed(boot.run)


@step("arrange the reboot")
def arrange_reboot(boot: Boot) -> Boot:
    """It follows the other last actions, since `power_state` may take its place."""
    if not (boot.by_unit and boot.machine.host.exists(units.REBOOT)):
        return boot
    from tiny_ci.boot import rebooting

    return boot._replace(at_end=[*boot.at_end, lambda: rebooting.arrange(boot)])


STEPS: dict[units.Stage, tuple[Callable[[Boot], Boot], ...]] = {
    units.LOCAL: (
        finish_reset,
        take_over_state,
        start_new_boot,
        new_root.recognise,
        instance_steps.find_instance,
        reset_on_request,
        new_root.recognise,
        instance_steps.read_user_data,
        run_early_modules,
        configure_network,
        check_host_keys,
        record_work,
    ),
    units.NETWORK: (
        make_up_for_local_stage,
        instance_steps.find_instance,
        new_root.recognise,
        configure_network,
        instance_steps.read_user_data,
        read_given_files,
        redirect_output,
        show_network,
        publish_config,
        warn_if_state_is_lost,
        new_root.announce,
        running.run_modules,
        follow_platform_users,
        running.warn_if_services_came_first,
        running.keep_earlier_problems,
        check_host_keys,
        withdraw_logins,
        new_root.withdraw_logins,
        new_root.prepare_next,
        record_work,
        send_host_name,
        report_to_datasource,
    ),
    units.CONFIG: (
        instance_steps.recover_instance,
        read_given_files,
        running.run_modules,
        running.keep_earlier_problems,
        withdraw_logins,
        new_root.prepare_next,
        record_work,
    ),
    units.INIT_MODULES: (
        instance_steps.recover_instance,
        read_given_files,
        running.run_modules,
        record_work,
    ),
    units.FINAL: (
        instance_steps.recover_instance,
        read_given_files,
        running.run_modules,
        running.keep_earlier_problems,
        check_logins,
        store_device_id,
        withdraw_logins,
        new_root.prepare_next,
        record_work,
        close_boot,
        report_to_datasource,
        erase_seed,
        arrange_reboot,
    ),
}
