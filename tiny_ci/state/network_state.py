"""What is remembered of the network config that was applied, and when it is due again."""

from __future__ import annotations

from typing import Any

from tiny_ci.config.problems import WARNING
from tiny_ci.config.values import Config
from tiny_ci.errors import describe
from tiny_ci.host import Host, links
from tiny_ci.record import Record
from tiny_ci.state import codec, instances
from tiny_ci.state.layout import Layout
from tiny_ci.state.report import Report

# Where a config can come from; messages give it this name.
KERNEL, INITRAMFS, IMAGE, DATASOURCE = "kernel line", "initramfs", "image", "network-config"
EVENTS = ("boot-new-instance", "boot", "boot-legacy", "hotplug")
STATE = "network.json"
LOST = '{"done": false, "lost": true}'  # the state on a new root


def read_events(config: Config) -> list[str] | None:
    """The events that `updates` lists, if it does."""
    when = config["updates"].only("network")["network"].only("when")["when"]
    return [item.choice(EVENTS) for item in when.items()] if when.given else None


def events(config: Config, record: Record) -> list[str]:
    asked = read_events(config)
    return record.network_events if asked is None else asked


def stored(host: Host, layout: Layout) -> dict[str, Any]:
    state = codec.loads(instances.text(host, f"{layout.data}/{STATE}") or "{}")
    return state if isinstance(state, dict) else {}


def hold(host: Host, report: Report, state: dict[str, Any]) -> None:
    """Do what no file does for us on each boot."""
    for name, match in state.get("renames", ()):
        try:
            links.give_name(host, name, match)
        except OSError as error:
            report.problem(WARNING, f"network: cannot name a device {name}: {describe(error)}")
    if state.get("patience") and host.live:
        from tiny_ci.host import readiness

        readiness.be_patient(host, state["patience"])


def is_damaged(host: Host, state: dict[str, Any]) -> bool:
    """A power cut can empty a file. One that is gone was an administrator's to remove."""
    if state.get("lost") and not state.get("done") and "files" not in state:
        return True
    return any((info := host.stat(path)) and not info.st_size for path in state.get("files", ()))


def is_for_other_hardware(host: Host, state: dict[str, Any]) -> bool:
    macs = state.get("macs")
    if state.get("synthetic") and not macs:
        return not any(link.driver == links.SYNTHETIC for link in links.every(host))
    return bool(macs and not any(link.mac in macs for link in links.every(host)))


def of_initramfs(host: Host) -> str:
    """klibc's files, parted by NULs."""
    names = [name for name in host.names("/run", ("net-", "net6-")) if name.endswith(".conf")]
    return "\0".join(host.text(f"/run/{name}") for name in names)
