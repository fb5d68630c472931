"""install_hotplug: have udev tell us of network devices that are added."""

from __future__ import annotations

from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.engine.session import Session
from tiny_ci.errors import Skip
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


def parse(config: Config, problems: Problems) -> list[str]:
    return network_state.read_events(config) or []


def run(events: list[str], context: Context) -> None:
    if is_enabled(context.session):
        install(context.host)
    elif context.host.remove(RULE_FILE):
        _reload(context.host)
    else:
        raise Skip("hotplug is not enabled")


def is_enabled(session: Session) -> bool:
    switch = session.host.text(f"{session.layout.cloud}/{SWITCH}")
    return "hotplug" in network_state.events(session) or '"network"' in switch


def install(host: Host) -> None:
    if host.write(RULE_FILE, RULE, 0o644):
        _reload(host)


def _reload(host: Host) -> None:
    if host.running and host.exists("/run/udev/control"):
        host.run(["udevadm", "control", "--reload"], timeout=10)
