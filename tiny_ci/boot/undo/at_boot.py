"""A factory reset in the local stage, after which the same boot sets the machine up."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from tiny_ci.boot.steps import Boot
from tiny_ci.boot.undo import cleaning, resetting
from tiny_ci.config.problems import NOTICE, WARNING
from tiny_ci.engine.machine import cache_system_config, open_machine
from tiny_ci.host import kernel, services
from tiny_ci.state.resets import Resets
from tiny_ci.support import host_names


def finish(boot: Boot, progress: Resets) -> Boot:
    undo = partial(resetting.carry_out, boot.machine, progress)
    return _reset(boot, undo, "this device was returned to its image")


def catch_up_root(boot: Boot, progress: Resets) -> Boot:
    undo = partial(resetting.catch_up_root, boot.machine, progress)
    return _reset(boot, undo, "this root is from before a reset, and is now reset too")


def obey(boot: Boot, progress: Resets, request: str) -> Boot | None:
    """Reset, and store the request as spent. None if there is no seed, so the request waits."""
    machine = boot.machine
    after, _ = resetting.rehearse(machine, is_anonymous=True)
    if why := resetting.why_no_seed(after, machine.known and machine.known.record, online=False):
        machine.report.problem(WARNING, f"{request} waits for a seed to boot from: {why}")
        return None
    return finish(boot, progress._replace(is_anonymous=True))


def _reset(boot: Boot, undo: Callable[[], list[str]], heading: str) -> Boot:
    """Call `undo`, which returns a line for each thing that stays, and start the boot afresh."""
    try:
        lines = [heading, *undo()]
    finally:
        boot.machine.keep_originals()
    host, report = boot.machine.host, boot.machine.report
    if host.live and services.is_booted(host):
        kernel.set_host_name(host, host_names.stored_name(host) or "localhost")
        host.tool(["systemctl", "daemon-reload"])  # it has read the old units and fstab
        if host.is_dir(cleaning.JOURNAL):
            host.tool(["journalctl", "--flush"])
    report.start_log()
    report.redirect("", "")
    report.all((NOTICE, f"reset: {line}") for line in lines)
    machine = open_machine(host)._replace(report=report)
    cache_system_config(machine)
    return boot._replace(machine=machine, instance=None, no_datasource=False, recognised="")
