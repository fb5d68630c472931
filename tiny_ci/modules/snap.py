"""snap: add assertions and run snap commands."""

from __future__ import annotations

import shlex
from functools import partial
from typing import NamedTuple

from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.errors import Failure
from tiny_ci.state.layout import RUN
from tiny_ci.support import provision

SNAPS = "/var/lib/snapd/snaps"
SECONDS_TO_SEED = 600


class Settings(NamedTuple):
    assertions: list[str]
    commands: list[str]


def parse(config: Config, problems: Problems) -> Settings | None:
    snap = config["snap"].only("assertions", "commands")
    assertions = [text for item in _in_order(snap["assertions"]) if (text := item.text().strip())]
    commands = [text for item in _in_order(snap["commands"]) if (text := _command(item))]
    return Settings(assertions, commands) if assertions or commands else None


def _in_order(given: Config) -> list[Config]:
    if not given.is_mapping:
        return given.items()
    return sorted((item for _, item in given.pairs()), key=lambda item: _rank(str(item.key)))


def _rank(key: str) -> str:
    return key.zfill(20) if key.isdigit() else key


def _command(item: Config) -> str:
    if not item.is_list:
        return item.text()
    words = item.argv()
    if words and not item.items()[0].given:  # a leading null: it is no snap command
        words = words[1:]
    elif words and words[0] != "snap":
        words = ["snap", *words]
    return shlex.join(words) if item.ok else ""


def run(settings: Settings, context: Context) -> None:
    wait_until_seeded(context)
    if settings.assertions:
        text = "\n\n".join(settings.assertions) + "\n"
        provision.attempt(context, "assertions", partial(_acknowledge, text, context), text)
    for index, command in enumerate(settings.commands):
        context.run_script(f"snap-command-{index}", f"{command}\n")


def _acknowledge(text: str, context: Context) -> None:
    host, kept = context.host, f"{context.folder}/snapd.assertions"
    draft = f"{RUN}/snapd.assertions"
    if host.text(kept) != text:
        if host.live:
            host.write_volatile(draft, text, 0o600)
        if host.run(["snap", "ack", draft]):
            context.write_state(kept, text, 0o600)


def wait_until_seeded(context: Context) -> None:
    """Until then snapd refuses to install anything."""
    if context.host.live and context.host.which("snap"):
        context.host.query(["snap", "wait", "system", "seed.loaded"], SECONDS_TO_SEED)


def install(context: Context, name: str, flags: str = "") -> None:
    def installer() -> None:
        if not context.host.which("snap"):
            raise Failure("snap is not installed", "add snapd to the image or to packages")
        wait_until_seeded(context)
        provision.run_tool(context, ["snap", "install", name, *flags.split()])

    if name not in (file.rpartition("_")[0] for file in context.host.names(SNAPS)):
        provision.install_with(context, f"snap {name}", installer)


def refresh(context: Context) -> None:
    host = context.host
    before = host.names(SNAPS)
    if before and host.live and host.which("snap"):
        wait_until_seeded(context)
        if host.query(["snap", "get", "system", "refresh.hold"]).out.strip() != "forever":
            provision.run_tool(context, ["snap", "refresh"])
        for file in sorted({*host.names(SNAPS)} - {*before}):
            host.changed("package", f"snap {file.rpartition('_')[0]}", "refreshed")
