"""What growpart and resizefs share: their targets, and the sizes that were last dealt with."""

from __future__ import annotations

from collections.abc import Callable

from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.errors import Skip
from tiny_ci.host import kernel
from tiny_ci.host.storage import volumes

TOPIC = "size"


def targets(growpart: Config) -> list[str]:
    if not growpart["devices"].given:
        return ["/"]
    paths = []
    for item in growpart["devices"].items():
        if item.line().startswith("/"):
            paths.append(item.line())
        elif item.ok:
            item.problems.error(item, "must be a mount point or a path in /dev")
    return paths


def each(paths: list[str], action: Callable[[str, Context], None], context: Context) -> None:
    context.host.require_running()
    if kernel.in_container(context.host):
        raise Skip("a container has no disks of its own")
    if paths == ["/"]:
        action("/", context)  # a root that cannot grow skips the module, without a word
    else:
        for path in paths:
            context.attempt(path, action, path)


def note_key(target: str, context: Context) -> tuple[str, str]:
    return TOPIC, context.name + target.replace("%", "%%").replace("/", "%")


def due(target: str, measure: Callable[[str, Context], str], context: Context) -> tuple[str, str]:
    """The target's device and the note to keep after the work; no note if there is no work."""
    host, noted = context.host, context.recall(*note_key(target, context))
    name = _device(target, context)
    if name is None:
        # Nothing waits for a `nofail` mount, so it may be yet to come.
        last = noted.partition(" ")[0]
        if last and noted == f"{last} {measure(last, context)}":
            return last, ""
        from tiny_ci.support.grow import resizers

        resizers.wait_for(target, host)
        name = _device(target, context)
    if not name:
        raise Skip(f"{target} is not there" if name is None else f"{target} is not on a disk")
    sizes = measure(name, context)
    # Disks can trade names between boots.
    return name, "" if noted.partition(" ")[2] == sizes else f"{name} {sizes}"


def _device(target: str, context: Context) -> str | None:
    if target.startswith("/dev/"):
        return volumes.name_of(context.host, target) or None
    mount = volumes.mounted_at(context.host, target)
    return volumes.name_under(context.host, mount) if mount else None
