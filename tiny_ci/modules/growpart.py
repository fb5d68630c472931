"""growpart: grow partitions into the free space after them."""

from __future__ import annotations

from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.errors import Failure, Skip
from tiny_ci.host import Host
from tiny_ci.host.storage import volumes
from tiny_ci.support.grow import size_check

DISABLING_FILE = "/etc/growroot-disabled"


def parse(config: Config, problems: Problems) -> tuple[list[str], str, bool] | None:
    given = config["growpart"].only("mode", "devices", "ignore_growroot_disabled")
    if given["mode"].as_flag is False:
        return None
    mode = given["mode"].choice(("auto", "growpart", "off"), "auto")
    insists = given["ignore_growroot_disabled"].flag()
    return (size_check.targets(given), mode, insists) if given.ok else None


def run(settings: tuple[list[str], str, bool], context: Context) -> None:
    targets, mode, insists = settings
    if not insists and context.host.exists(DISABLING_FILE):
        raise Skip(f"{DISABLING_FILE} exists")
    size_check.each(targets, lambda target, _: _grow(target, mode, context), context)


def _grow(target: str, mode: str, context: Context) -> None:
    host = context.host
    name, note = size_check.due(target, _measure, context)
    if not note:
        return
    partition = _backing(host, name)
    if not volumes.number(host, partition, "partition"):
        raise Skip(f"{target} is not on a partition")
    from tiny_ci.support.grow import resizers

    if not resizers.grow_partition(host, partition):
        error = Skip if mode == "auto" else Failure
        raise error(f"{target} cannot grow; add growpart or sfdisk to the image")
    if partition != name:
        resizers.grow_encrypted(host, name, partition)
    context.remember(*size_check.note_key(target, context), f"{name} {_measure(name, context)}")


def _backing(host: Host, name: str) -> str:
    """The device under an encrypted volume, or else the device itself."""
    folder = f"{volumes.BLOCK}/{name}"
    is_encrypted = name.startswith("dm-") and host.text(f"{folder}/dm/uuid").startswith("CRYPT-")
    return host.names(f"{folder}/slaves")[0] if is_encrypted else name


def _measure(name: str, context: Context) -> str:
    host = context.host
    partition = _backing(host, name)
    return " ".join(str(volumes.number(host, partition, size)) for size in ("../size", "size"))
