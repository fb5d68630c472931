"""migrator: give semaphores of old cloud-init releases today's names."""

from __future__ import annotations

from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context


def parse(config: Config, problems: Problems) -> bool | None:
    return config["migrate"].flag(True) or None


def run(_: bool, context: Context) -> None:
    host = context.host
    for ledger in (context.session.ledger(), context.session.ledger(once=True)):
        for old in [name for name in ledger.semaphores if "-" in name and name[:6] == "config"]:
            new, folder = old.replace("-", "_"), ledger.sem_folder
            host.write(f"{folder}/{new}", host.text(f"{folder}/{old}"))
            host.flush()
            host.remove(f"{folder}/{old}")
            ledger.semaphores = ledger.semaphores - {old} | {new}
