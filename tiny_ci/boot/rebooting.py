"""The reboot that a module has asked for. It follows every unit of the boot that can finish.

While its unit is active `status` does not say `done`, so that no tool begins work that the reboot
would cut short.
"""

from __future__ import annotations

import time

from tiny_ci.boot import waiting
from tiny_ci.boot.steps import Boot
from tiny_ci.host import Host, jobs
from tiny_ci.state import units

SCHEDULED_SHUTDOWN = "/run/systemd/shutdown/scheduled"
SECONDS_FOR_UNITS, SECONDS_IDLE, SECONDS_TO_GO_DOWN = 600, 5, 120


def arrange(boot: Boot) -> None:
    host = boot.machine.host
    # A script may have run `clean`, to bake an image.
    is_due = host.exists(units.REBOOT) and boot.instance and host.is_dir(boot.instance.folder)
    if is_due and not host.exists(SCHEDULED_SHUTDOWN) and not jobs.is_stopping(host):
        boot.machine.report.say("Rebooting once the other units have started, for the new settings")
        unit = ["systemd-run", "--no-block", "--collect", f"--unit={units.REBOOT_UNIT}"]
        host.run([*unit, "/usr/bin/tiny-ci", "reboot", "--unit"])
    else:
        host.discard(units.REBOOT)


def reboot(host: Host) -> int:
    """The idle time also lets `status --wait` tell its caller."""
    start = last_busy = time.monotonic()
    while time.monotonic() < min(last_busy + SECONDS_IDLE, start + SECONDS_FOR_UNITS):
        time.sleep(1)
        if _is_busy(host):
            last_busy = time.monotonic()
    host.run(["systemctl", "reboot"])
    time.sleep(SECONDS_TO_GO_DOWN)  # an inhibitor may delay it
    return 1


def _is_busy(host: Host) -> bool:
    endless = (waiting.WIZARD, *waiting.NEED_A_NETWORK)
    return any(
        job.is_running and not waiting.waits_for_us(host, job, waiting.ASKS_FOR_STATUS)
        for unit, job in jobs.queue(host).items()
        if unit.endswith(".service") and not any(word in unit for word in endless)
    )
