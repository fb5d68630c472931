"""mounts: fstab entries, the cloud's scratch disks, and a swap file."""

from __future__ import annotations

from tiny_ci.config.problems import Problems
from tiny_ci.config.stack import Layer, picked, stack
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.support import mount_entries
from tiny_ci.support.mount_entries import Settings


def parse(config: Config, problems: Problems) -> Settings:
    return mount_entries.read(config)


def merge(given: Layer, stored: Layer) -> Layer:
    hidden = {mount_entries.HIDDEN: stored.get("mounts")}
    return stack(given, hidden, picked(stored, "mount_default_fields"))


def waits(settings: Settings, context: Context) -> bool:
    """A local disk does not: `run` waits for udev itself, and an offline boot goes on."""
    return any(line.is_remote and not line.has("noauto") for line in settings.lines)


def run(settings: Settings, context: Context) -> None:
    known = {**context.record.devices, **settings.aliases}
    if settings.lines or settings.swap or "ephemeral0" in known or "swap" in known:
        from tiny_ci.support import mounting

        mounting.state(settings._replace(aliases=known), context)
