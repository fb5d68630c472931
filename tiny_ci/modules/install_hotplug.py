"""install_hotplug: have udev tell us of network devices that are added."""

from __future__ import annotations

from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.errors import Skip
from tiny_ci.state import network_state
from tiny_ci.support import hotplug


def parse(config: Config, problems: Problems) -> list[str]:
    return network_state.read_events(config) or []


def run(events: list[str], context: Context) -> None:
    if hotplug.is_enabled(context):
        hotplug.install(context.host)
    elif not hotplug.uninstall(context.host):
        raise Skip("hotplug is not enabled")
