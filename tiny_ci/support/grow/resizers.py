"""Growing a partition or a filesystem, once its size is known to have changed."""

from __future__ import annotations

import os
import time

from tiny_ci.engine.context import Context
from tiny_ci.errors import Failure, Skip
from tiny_ci.host import Host, kernel, services
from tiny_ci.host.storage import volumes
from tiny_ci.state.layout import RUN

RESIZERS = {
    **dict.fromkeys(("ext2", "ext3", "ext4"), "resize2fs {node}"),
    "xfs": "xfs_growfs {point}",
    "btrfs": "btrfs filesystem resize max {point}",
}
SLACK = 4096  # sectors that alignment and GPT's second table may leave unused
PRIMARY = 4  # an MBR's partitions with higher numbers are logical
STUB = 8  # the kernel shows no more sectors than this of an extended partition
KEY_FILE = "/cc_growpart_keydata"
PENDING = "resizing-"
SECONDS_FOR_RESIZE = 120
RESIZE_THEN_NOTE = (
    'note=$1 ledger=$2; shift 2; umask 077; "$@" && sync && cat "$note" >> "$ledger"; code=$?; '
    'rm "$note"; exit $code'
)


def wait_for(target: str, host: Host) -> None:
    """Let a disk appear, and mount it if fstab is about to."""
    from tiny_ci.host.storage import blocks, fstab

    blocks.settle(host)
    for line in fstab.read(host):
        is_coming = line.is_block and not line.has("noauto") and not line.is_remote
        if is_coming and line.place == os.path.normpath(target) and blocks.find(host, line.device):
            blocks.bring_up(host, line, at_boot=True)


def grow_partition(host: Host, name: str) -> bool:
    """False if the image has no tool for it."""
    disk, number = volumes.disk_of(host, name), volumes.number(host, name, "partition")
    start, size = volumes.number(host, name, "start"), volumes.number(host, name, "size")
    starts = (volumes.number(host, n, "start") for n in volumes.partitions(host, disk).values())
    end = min((s for s in starts if s > start), default=volumes.number(host, disk, "size"))
    if end - start - size <= SLACK:
        return True
    where = [volumes.node(disk), str(number)]
    if host.has_tool("growpart"):
        # /tmp may be full: that is what this is to cure.
        _quietly(host, ["growpart", *where], ok=(0, 1), env={"TMPDIR": RUN})
    elif host.has_tool("sfdisk") and host.has_tool("partx"):
        sfdisk = ["sfdisk", "--no-reread", "--no-tell-kernel", "--wipe=never"]
        for each in (*_extended_around(host, disk, name), number):
            _quietly(host, [*sfdisk, "--wipe-partitions=never", "-N", str(each), where[0]], ",+\n")
        _quietly(host, ["partx", "--update", "--nr", where[1], where[0]])
    else:
        return False
    if host.dry or volumes.number(host, name, "size") != size:
        host.changed("partition", volumes.node(name), "grown")
    return True


def _extended_around(host: Host, disk: str, name: str) -> list[int]:
    """The number of the extended partition, if `name` is the last logical one in it."""
    parts, start = volumes.partitions(host, disk), volumes.number(host, name, "start")
    logical = [each for number, each in parts.items() if number > PRIMARY]
    if name not in logical or any(volumes.number(host, n, "start") > start for n in logical):
        return []
    sizes = {number: volumes.number(host, each, "size") for number, each in parts.items()}
    return [number for number, size in sizes.items() if number <= PRIMARY and size <= STUB]


def grow_encrypted(host: Host, name: str, partition: str) -> None:
    """Use up the one-time key that an image may bring. Without one, the next unlock grows it."""
    if not host.is_file(KEY_FILE):
        return
    import base64
    import json

    try:
        given = json.loads(host.text(KEY_FILE))
        key, slot = base64.b64decode(given["key"]), int(given["slot"])
    except (ValueError, KeyError, TypeError):
        raise Failure(f"{KEY_FILE} must be JSON with a base64 `key` and a `slot`") from None
    mapping = host.text(f"{volumes.BLOCK}/{name}/dm/name").strip()
    try:
        host.run(["cryptsetup", "--key-file", "-", "resize", mapping], key)
    finally:
        try:
            kill = ["cryptsetup", "luksKillSlot", "--batch-mode"]
            host.run([*kill, volumes.node(partition), str(slot)])
        finally:
            host.remove(KEY_FILE)


def grow_filesystem(
    context: Context, name: str, note: tuple[str, str, str], background: bool
) -> None:
    """`note` is remembered once the larger size is on disk."""
    host, node = context.host, volumes.node(name)
    mount = _writable_mount(host, name)
    argv = [word.format(node=node, point=mount.point) for word in RESIZERS[mount.type].split()]
    if not host.has_tool(argv[0]):
        context.notice(f"{mount.point} cannot be resized; add {argv[0]} to the image")
    elif background and host.live and services.is_booted(host):
        _in_background(context, name, argv, note)
    else:
        before = os.statvfs(mount.point).f_blocks
        _quietly(host, argv)
        if host.dry or os.statvfs(mount.point).f_blocks != before:
            host.changed("filesystem", mount.point, "grown")
            host.unflushed.add(mount.point)
        context.remember(*note)


def wait_for_background(host: Host) -> None:
    deadline = time.monotonic() + SECONDS_FOR_RESIZE
    while host.live and host.names(RUN, PENDING) and time.monotonic() < deadline:
        time.sleep(0.1)


def _writable_mount(host: Host, name: str) -> kernel.Mount:
    """A read-only btrfs root can still be grown through another of its subvolumes."""
    for mount in kernel.mounts(host):
        if mount.type in RESIZERS and mount.writable and volumes.name_under(host, mount) == name:
            return mount
    raise Skip(f"{volumes.node(name)} has no ext, xfs or btrfs filesystem mounted for writing")


def _in_background(
    context: Context, name: str, argv: list[str], note: tuple[str, str, str]
) -> None:
    host, pending = context.host, f"{RUN}/{PENDING}{name}"
    if host.exists(pending):
        return
    ledger, line = context.note_for_another_process(*note)
    host.write_volatile(pending, line)
    command = ["/bin/sh", "-c", RESIZE_THEN_NOTE, "sh", pending, ledger, *argv]
    start = ["systemd-run", "--no-block", "--collect", "--property=DefaultDependencies=no"]
    start += [f"--unit=tiny-ci-resize-{name}", f"--description=tiny-ci: resize {name}"]
    try:
        host.run(
            [*start, *(word.replace("$", "$$") for word in command)],
            change=("filesystem", volumes.node(name), "is being resized in the background"),
        )
    except Failure:
        host.discard(pending)
        raise


def _quietly(
    host: Host,
    argv: list[str],
    feed: str | None = None,
    ok: tuple[int, ...] = (0,),
    env: dict[str, str] | None = None,
) -> None:
    """Run a tool that may find nothing to do; the caller sees whether it did."""
    if host.live:
        host.tool(argv, feed, env).checked(argv[0], ok)
