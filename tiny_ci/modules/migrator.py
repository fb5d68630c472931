"""migrator: give semaphores of old cloud-init releases today's names."""

from __future__ import annotations

from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context


def parse(config: Config, problems: Problems) -> bool | None:
    return config["migrate"].flag(True) or None


def run(_: bool, context: Context) -> None:
    host = context.host
    for folder in (f"{context.folder}/sem", f"{context.layout.state}/sem"):
        for old in [name for name in host.names(folder, "config") if "-" in name]:
            host.write(f"{folder}/{old.replace('-', '_')}", host.text(f"{folder}/{old}"))
            host.flush()
            host.remove(f"{folder}/{old}")
