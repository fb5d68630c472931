"""resizefs: grow the root filesystem, and those that growpart lists, to fill their devices."""

from __future__ import annotations

from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.host.storage import volumes
from tiny_ci.support.grow import size_check


def parse(config: Config, problems: Problems) -> tuple[list[str], bool] | None:
    given = config["resize_rootfs"]
    mode = given.as_flag
    background = mode is None and given.choice(("true", "false", "noblock")) == "noblock"
    if mode is False or not given.ok:
        return None
    growpart = Config(config["growpart"].value, Problems())  # its mistakes are growpart's to tell
    listed = [] if growpart["mode"].as_flag is False else size_check.targets(growpart)
    return list(dict.fromkeys(["/", *listed])), background


def run(settings: tuple[list[str], bool], context: Context) -> None:
    targets, background = settings
    size_check.each(targets, lambda target, _: _resize(target, background, context), context)


def _resize(target: str, background: bool, context: Context) -> None:
    name, note = size_check.due(target, _measure, context)
    if note:
        from tiny_ci.support.grow import resizers

        key = size_check.note_key(target, context)
        resizers.grow_filesystem(context, name, (*key, note), background)


def _measure(name: str, context: Context) -> str:
    return str(volumes.number(context.host, name, "size"))
