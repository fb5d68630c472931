"""What is remembered of the network config that was applied, and when it is due again."""

from __future__ import annotations

from typing import Any

from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.engine.session import Session
from tiny_ci.errors import describe
from tiny_ci.host import Host, links
from tiny_ci.state import codec, instances

# Where a config can come from; messages give it this name.
KERNEL, INITRAMFS, IMAGE, DATASOURCE = "kernel line", "initramfs", "image", "network-config"
EVENTS = ("boot-new-instance", "boot", "boot-legacy", "hotplug")
STATE = "network.json"


def read_events(config: Config) -> list[str] | None:
    """The events that `updates` lists, if it does."""
    when = config["updates"].only("network")["network"].only("when")["when"]
    return [item.choice(EVENTS) for item in when.items()] if when.given else None


def asked_events(session: Session) -> list[str] | None:
    return read_events(session.settings(Problems()))  # install_hotplug reports its mistakes


def events(session: Session) -> list[str]:
    asked = asked_events(session)
    return session.record.network_events if asked is None else asked


def stored(session: Session) -> dict[str, Any]:
    state = codec.loads(instances.text(session.host, f"{session.layout.data}/{STATE}") or "{}")
    return state if isinstance(state, dict) else {}


def store(context: Context, state: dict[str, Any]) -> None:
    context.keep_state(f"{context.layout.data}/{STATE}", codec.dumps(state) + "\n", 0o600)


def hold(context: Context, state: dict[str, Any]) -> None:
    """Do what no file does for us on each boot."""
    for name, match in state.get("renames", ()):
        try:
            links.give_name(context.host, name, match)
        except OSError as error:
            context.warn(f"cannot name a device {name}: {describe(error)}")
    if state.get("patience") and context.host.live:
        from tiny_ci.host import readiness

        readiness.be_patient(context.host, state["patience"])


def is_damaged(host: Host, state: dict[str, Any]) -> bool:
    """A power cut can empty a file. One that is gone was an administrator's to remove."""
    return any((info := host.stat(path)) and not info.st_size for path in state.get("files", ()))


def is_for_other_hardware(host: Host, state: dict[str, Any]) -> bool:
    macs = state.get("macs")
    return bool(macs and not any(link.mac in macs for link in links.every(host)))
