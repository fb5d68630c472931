"""disk_setup: partition disks and make filesystems, never over data without `overwrite`."""

from __future__ import annotations

import os
import re
import shlex
import uuid
from typing import NamedTuple

from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.errors import ConfigError, Transient
from tiny_ci.host import Host
from tiny_ci.host.storage import blocks, volumes
from tiny_ci.host.storage.blocks import Content
from tiny_ci.support import disk_entries, disk_guard, mount_entries
from tiny_ci.support.disk_entries import Filesystem, Table
from tiny_ci.support.disk_guard import DONE, STARTED

ID_OPTIONS = {
    **dict.fromkeys(("ext2", "ext3", "ext4", "btrfs", "swap"), "-U {}"),
    "xfs": "-m uuid={}",
    "vfat": "-I -i {:.8}",
}
BLKID_NAMES = {"fat": "vfat", "msdos": "vfat"}
# These hold a boot loader or other partitions, though blkid sees nothing in them.
NEVER_FREE = (
    *("5", "f", "85", "41", "da", disk_entries.GPT_TYPES["ef02"]),
    "9e1a2d38-c612-4316-aa26-8b49521e5a8b",  # PowerPC PReP boot
    "fe3a2a5d-4f32-41a7-b725-accc3285a309",  # ChromeOS kernel
    "e3c9e316-0b5c-4db8-817d-f92df00215ae",  # Microsoft reserved
    "6a945a3b-1dd2-11b2-99a6-080020736631",  # Solaris reserved, as on every disk of a ZFS pool
)


class Settings(NamedTuple):
    tables: list[Table]
    filesystems: list[Filesystem]
    aliases: dict[str, str]


def parse(config: Config, problems: Problems) -> Settings | None:
    given, aliases = config["disk_setup"].pairs(), mount_entries.aliases(config)
    tables = [table for name, item in given if (table := disk_entries.table(name, item))]
    # Else a mistake in a layout would get the bare disk formatted, and so never partitioned.
    broken = {_short_name(name, aliases) for name, item in given if not item.ok}
    entries = filter(None, map(disk_entries.filesystem, config["fs_setup"].items()))
    filesystems = [entry for entry in entries if _short_name(entry.device, aliases) not in broken]
    return Settings(tables, filesystems, aliases) if tables or filesystems else None


def _short_name(device: str, aliases: dict[str, str]) -> str:
    return aliases.get(device, device).removeprefix("/dev/")


def run(settings: Settings, context: Context) -> None:
    host = context.host
    host.require_running()
    blocks.settle(host)
    if context.state_is_lost_at_reboot:
        settings = _without_overwrite(settings, context)
    aliases = {**context.record.devices, **settings.aliases}
    failed = set()
    for table in settings.tables:
        path, _ = blocks.locate(host, table.device, aliases)
        if not path:
            context.notice(f"this machine has no {table.device}")
        elif not context.attempt(table.device, _partition, table._replace(device=path)):
            failed.add(host.resolve(path))
    for index, entry in enumerate(settings.filesystems):
        path, number = blocks.locate(host, entry.device, aliases)
        which = entry.partition if number is None else str(number)
        name = f"fs_setup[{index}]"
        if not path:
            context.notice(f"this machine has no {entry.device}")
        elif host.resolve(path) in failed:
            host.skipped("entry", name, f"{path} could not be partitioned")
        else:
            context.attempt(name, _format, entry._replace(device=path, partition=which))


def _without_overwrite(settings: Settings, context: Context) -> Settings:
    careful = settings._replace(
        tables=[table._replace(overwrite=False) for table in settings.tables],
        filesystems=[entry._replace(overwrite=False) for entry in settings.filesystems],
    )
    if careful != settings:
        context.notice("overwrite is ignored: with no lasting state, every boot would erase")
    return careful


def table_script(table: Table, sectors: int, table_id: str) -> str:
    """sfdisk's input. The last partition takes the rest."""
    label, prefix = ("gpt", "") if table.kind == "gpt" else ("dos", "0x")
    sizes = [f"{max(1, int(sectors * percent / 100) >> 11)}MiB" for percent, _ in table.parts[:-1]]
    rows = [f",{size},{kind or 'L'}\n" for size, (_, kind) in zip([*sizes, ""], table.parts)]
    return f"label: {label}\nlabel-id: {prefix}{table_id}\n{''.join(rows)}"


def mkfs_command(entry: Filesystem, path: str, new_id: str) -> list[str]:
    kind = BLKID_NAMES.get(entry.type, entry.type)
    has_own_id = any(re.match(r"-U|--uuid|.*uuid=", option) for option in entry.options)
    argv = ["mkswap" if kind == "swap" else f"mkfs.{kind}"]
    argv += [] if has_own_id else ID_OPTIONS.get(kind, "").format(new_id).split()
    argv += [{"vfat": "-n", "f2fs": "-l"}.get(kind, "-L"), entry.label] if entry.label else []
    return [*argv, *entry.options, path]


def _partition(table: Table, context: Context) -> None:
    host, name = context.host, _require(context.host, table.device)
    if volumes.number(host, name, "partition"):
        raise ConfigError(f"{table.device} is a partition", "name its disk")
    own, *parts = disk_guard.contents_of(host, name).values()
    is_half_made = disk_guard.progress(context, own) == STARTED
    if not is_half_made and _has_layout(table, own, parts):
        return
    is_ours = any(disk_guard.progress(context, each) == DONE for each in (own, *parts))
    if not table.parts and is_ours:
        return  # it was cleared, and fs_setup has used it since
    if not disk_guard.clear(context, name, table.overwrite, "sfdisk" if table.parts else "wipefs"):
        return
    if table.parts:
        new_id = str(uuid.uuid4())[: 36 if table.kind == "gpt" else 8]
        disk_guard.note(context, new_id, STARTED)
        # A disk that has only lost its table may still have filesystems where the new parts lie.
        inside = "always" if table.overwrite and context.mode.erases else "never"
        path = volumes.node(name)
        host.run(
            ["sfdisk", "--lock", f"--wipe-partitions={inside}", path],
            table_script(table, volumes.number(host, name, "size"), new_id),
            change=("disk", path, "partitioned"),
        )
        disk_guard.note(context, new_id, DONE)
    blocks.settle(host)


def _has_layout(table: Table, own: Content, parts: list[Content]) -> bool:
    if table.any_layout:
        return bool(parts)
    if not table.parts:
        return not parts and not own.found
    pairs = zip(table.parts, parts)
    same_types = all(kind in ("", part.partition_type) for (_, kind), part in pairs)
    return len(parts) == len(table.parts) and same_types


def _format(entry: Filesystem, context: Context) -> None:
    host = context.host
    name = _target(entry, context)
    if not name:
        return
    path = volumes.node(name)
    held = blocks.probe(host, path)
    progress = disk_guard.progress(context, held)
    if progress != STARTED and _is_type(entry, held):
        same_label = entry.label in ("", held.label)
        if not entry.overwrite and not same_label:
            context.notice(f"{path} keeps its data, and its label {held.label!r}")
        if progress == DONE or not entry.overwrite:
            return
    new_id = str(uuid.uuid4())
    argv = mkfs_command(entry, path, new_id)
    if entry.command and not context.mode.runs_commands:
        host.skipped("command", f"cmd for {path}", "commands are left out of this run")
    elif disk_guard.clear(context, name, entry.overwrite, "sh" if entry.command else argv[0]):
        disk_guard.note(context, new_id, STARTED)
        if entry.command:
            _run_command(entry, path, context)
        else:
            host.run(argv, change=("disk", path, f"formatted as {entry.type}"))
        if host.live:
            with open(path, "rb") as device:
                os.fsync(device.fileno())
            disk_guard.note(context, new_id, DONE)
            chosen_id = blocks.probe(host, path).id  # mkfs may choose its own
            disk_guard.note(context, chosen_id or new_id, DONE)
            blocks.settle(host)


def _run_command(entry: Filesystem, path: str, context: Context) -> None:
    values = {"device": path, "label": entry.label, "filesystem": entry.type}
    script = re.sub(
        r"""(["']?)%\((device|label|filesystem)\)s\1|%%""",
        lambda found: shlex.quote(values[found[2]]) if found[2] else "%",
        entry.command,
    )
    context.run_script(f"cmd-{os.path.basename(path)}", script)


def _target(entry: Filesystem, context: Context) -> str:
    """The device to format; empty if there is none, or no need."""
    host, name = context.host, _require(context.host, entry.device)
    if entry.partition == "none" or not entry.partition.strip("0"):
        return name
    if not entry.partition.isdigit():
        return _choose(entry, name, context)
    number = int(entry.partition)
    if volumes.number(host, name, "partition") == number:
        return name
    if partition := volumes.partitions(host, name).get(number):
        return partition
    if not host.dry:
        raise ConfigError(f"{entry.device} has no partition {number}", "add it to disk_setup")
    host.changed("disk", blocks.partition_path(entry.device, number), f"formatted as {entry.type}")
    return ""


def _choose(entry: Filesystem, disk: str, context: Context) -> str:
    contents = disk_guard.contents_of(context.host, disk)
    if len(contents) > 1:
        del contents[disk]
    for name, held in contents.items():
        progress = disk_guard.progress(context, held)
        if progress == STARTED and held.type:
            return name
        any_label = entry.partition == "any" and progress != DONE  # else another entry made it
        if _is_type(entry, held) and (any_label or entry.label in ("", held.label)):
            return ""
    for name, held in contents.items():
        is_free = not held.found and held.partition_type not in NEVER_FREE
        if is_free or (entry.replaces and held.type == entry.replaces):
            return name
    context.warn(
        f"{entry.device} has no free partition for {entry.type or 'cmd'}, and is left as it is; "
        "to erase one, give `partition` a number or `none`, and set overwrite: true"
    )
    return ""


def _is_type(entry: Filesystem, held: Content) -> bool:
    return bool(held.type) and BLKID_NAMES.get(entry.type, entry.type) in ("", held.type)


def _require(host: Host, path: str) -> str:
    if name := blocks.find(host, path):
        return name
    raise Transient(f"there is no block device {path}", "attach it, or correct the name")
