"""The reboot that a module has asked for. It follows every unit of the boot that can finish.

Its own unit is starting until the machine goes down, so neither `status` nor systemd says that the
boot is over, and no tool begins work that the reboot would cut short.
"""

from __future__ import annotations

import time

from tiny_ci.boot import waiting
from tiny_ci.boot.steps import Boot
from tiny_ci.host import Host, jobs, services
from tiny_ci.state import units

SCHEDULED_SHUTDOWN = "/run/systemd/shutdown/scheduled"
SECONDS_FOR_UNITS, SECONDS_TO_GO_DOWN, SECONDS_BETWEEN_LOOKS = 600, 120, 0.5


def arrange(boot: Boot) -> None:
    host = boot.machine.host
    # A script may have run `clean`, to bake an image.
    is_due = host.exists(units.REBOOT) and boot.instance and host.is_dir(boot.instance.folder)
    if is_due and not host.exists(SCHEDULED_SHUTDOWN) and not services.is_stopping(host):
        boot.machine.report.say("Rebooting once the other units have started, for the new settings")
        argv = ["systemd-run", "--no-block", "--collect", f"--unit={units.REBOOT_UNIT}"]
        host.run([*argv, "--service-type=oneshot", "/usr/bin/tiny-ci", "reboot", "--unit"])
    else:
        host.discard(units.REBOOT)


def reboot(host: Host) -> int:
    """It takes two idle looks, since one may fall between a job's end and the next one's start."""
    deadline, idle_looks = time.monotonic() + SECONDS_FOR_UNITS, 0
    while idle_looks < 2 and time.monotonic() < deadline:
        time.sleep(SECONDS_BETWEEN_LOOKS)
        idle_looks = 0 if _is_busy(host) else idle_looks + 1
    host.run(["systemctl", "reboot"])
    time.sleep(SECONDS_TO_GO_DOWN)
    return 1


def _is_busy(host: Host) -> bool:
    endless = (units.REBOOT_UNIT, waiting.WIZARD, *waiting.NEED_A_NETWORK)
    return any(
        job.is_running and not waiting.waits_for_us(host, job, waiting.ASKS_FOR_STATUS)
        for unit, job in jobs.queue(host).items()
        if unit.endswith(".service") and not any(word in unit for word in endless)
    )
