"""The udev rule that tells us of network devices that are added."""

from __future__ import annotations

from tiny_ci.engine.context import Context
from tiny_ci.host import Host
from tiny_ci.state import network_state

RULE_FILE = "/etc/udev/rules.d/90-cloud-init-hook-hotplug.rules"
SWITCH = "hotplug.enabled"
RULE = """\
# Written by tiny-ci. The TEST leaves out the devices that the machine boots with.
ACTION=="add", SUBSYSTEM=="net", DEVPATH!="/devices/virtual/*", \\
  TEST=="/run/cloud-init/.instance-id", \\
  RUN+="/usr/bin/systemctl start --no-block tiny-ci-hotplug@$name.service"
"""


def is_enabled(context: Context) -> bool:
    switch = context.host.text(f"{context.layout.cloud}/{SWITCH}")
    return (
        "hotplug" in network_state.events(context.config, context.record) or '"network"' in switch
    )


def install(host: Host) -> None:
    if host.write(RULE_FILE, RULE, 0o644):
        _reload(host)


def uninstall(host: Host) -> bool:
    if is_removed := host.remove(RULE_FILE):
        _reload(host)
    return is_removed


def _reload(host: Host) -> None:
    if host.running and host.exists("/run/udev/control"):
        host.run(["udevadm", "control", "--reload"], timeout=10)
