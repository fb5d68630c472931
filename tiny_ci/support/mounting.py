"""The work of `mounts`, which most first boots need not import."""

from __future__ import annotations

from functools import partial

from tiny_ci import table
from tiny_ci.engine.context import Context
from tiny_ci.errors import ConfigError, Failure, Skip, Transient
from tiny_ci.host import Host, kernel, services
from tiny_ci.host.storage import blocks, fstab, swap, volumes
from tiny_ci.host.storage.fstab import Line
from tiny_ci.support import mount_secrets
from tiny_ci.support.grow import resizers
from tiny_ci.support.mount_entries import Settings, Swap

IMPLICIT = (Line("ephemeral0", "/mnt", "", "", "", ""), Line("swap", "none", "swap", "sw"))
ALWAYS_THERE = ("tmpfs", "ramfs", "proc", "sysfs", "devpts", "hugetlbfs")
NO_HELPER = "mount lacks helper"


def state(settings: Settings, context: Context) -> None:
    host = context.host
    if settings.aliases or any(line.type not in ALWAYS_THERE for line in settings.lines):
        blocks.settle(host)
    before = fstab.read(host)
    others = [line for line in before if not line.has(fstab.TAG)]
    named, cancelled = _configured(settings, context)
    kept = [line for line in _lasting(before, settings, context) if line.device not in cancelled]
    lines = [line for line in named if _has_room(line, others, context)]
    unwanted = cancelled | {_device(each, settings, host) for each in settings.cancelled_before}
    lines += _implicit(settings, [*named, *others, *kept], unwanted, host)
    lines = [line for line in lines if _has_folder(line, context)]
    for line in lines:
        mount_secrets.write(context, line, settings.credentials)
    fstab.state(host, kept + lines)
    mount_secrets.remove_unused(context, before)
    earlier = {line.place: line for line in before if line.has(fstab.TAG)}
    for line in fstab.in_mount_order(lines):
        context.attempt(line.place, partial(_activate, earlier.get(line.place)), line)
    if settings.swap and context.attempt("swap", _swap_file, settings.swap):
        fstab.state(host, [*kept, *lines, _swap_line(settings.swap)])
    if host.live and services.is_booted(host) and fstab.read(host) != before:
        host.tool(["systemctl", "daemon-reload"])


def mount_waiting(context: Context) -> None:
    """Mount the network filesystems whose helper a package has just brought."""
    for line in fstab.read(context.host):
        has_waited = context.recall(NO_HELPER, line.place)
        can_mount = has_waited and context.host.has_tool(f"mount.{line.type}")
        if can_mount and context.attempt(line.place, partial(_activate, None), line):
            context.remember(NO_HELPER, line.place, None)


def _lasting(before: list[Line], settings: Settings, context: Context) -> list[Line]:
    """The lines that we wrote earlier and that stay."""
    ours = [line for line in before if line.has(fstab.TAG)]
    if not context.mode.prunes:
        return ours
    return [line for line in ours if settings.swap and line.place == settings.swap.path]


def _configured(settings: Settings, context: Context) -> tuple[list[Line], set[str]]:
    """A line for each place, and the devices that are not to be mounted."""
    host = context.host
    lines: dict[str, Line] = {}
    cancelled = set()
    for given in settings.lines:
        line = given._replace(device=_device(given.device, settings, host))
        if not line.point:
            cancelled.add(line.device)
            lines = {place: old for place, old in lines.items() if old.device != line.device}
        elif not line.device:
            context.notice(f"this machine has no {given.device}")
        else:
            if rival := lines.get(line.place):
                if _is_absent(line, host) and not _is_absent(rival, host):
                    line = rival
                context.notice(f"{line.place} is listed twice; {line.device} is used")
            lines[line.place] = _completed(line, settings.defaults)
    return list(lines.values()), cancelled


def _implicit(settings: Settings, lines: list[Line], cancelled: set[str], host: Host) -> list[Line]:
    """The cloud's scratch disks, if they are usable and nothing else speaks of them."""
    found = []
    for usual in IMPLICIT if host.running else ():
        device = _device(usual.device, settings, host)
        name = volumes.name_of(host, device)
        if not name or device in cancelled:
            continue
        line = _completed(usual._replace(device=device), settings.defaults)
        rivals = [each for each in lines if each != line.plus(fstab.TAG)]
        if line.place in {each.place for each in rivals}:
            continue
        if name in {blocks.find(host, each.device) for each in rivals if each.is_block}:
            continue
        if _is_formatted(line, host):
            found.append(line)
    return found


def _is_formatted(line: Line, host: Host) -> bool:
    try:
        held = blocks.probe(host, line.device)
    except (Failure, OSError):
        return False  # a disk that nobody asked for must not fail the user's own entries
    return held.type == "swap" if line.type == "swap" else held.usage == "filesystem"


def _device(given: str, settings: Settings, host: Host) -> str:
    path, number = blocks.locate(host, given, settings.aliases)
    name = volumes.name_of(host, path) if host.running else ""
    parts = volumes.partitions(host, name) if name else {}
    if number is None and 1 in parts:
        number = 1
    if not path or not number:
        return path
    spelled = blocks.partition_path(path, number)
    return volumes.node(parts[number]) if number in parts and not host.exists(spelled) else spelled


def _completed(line: Line, defaults: list[str]) -> Line:
    usual = [*defaults[:5], defaults[5] if line.is_block else "0"]  # fsck reads only devices
    line = Line(*(field or default for field, default in zip(line, usual)))
    is_required = "x-systemd.required-by=" in line.options
    if is_required and not line.follows_us:
        return line
    if line.type in ALWAYS_THERE and not line.follows_us:
        line = line.plus("x-systemd.before=local-fs.target")  # nofail would let services go first
    if line.type == "swap" and line.is_block and "device-timeout" not in line.options:
        line = line.plus("x-systemd.device-timeout=30s")  # a boot waits for swap despite nofail
    return line.plus("nofail")


def _has_room(line: Line, others: list[Line], context: Context) -> bool:
    other = next((each for each in others if each.place == line.place), None)
    if other:
        tell = context.notice if other.device == line.device else context.warn
        tell(
            f"{fstab.PATH} has its own line for {line.place}, which is kept; remove it to use ours"
        )
    return not other


def _has_folder(line: Line, context: Context) -> bool:
    host = context.host
    if line.type == "swap" or host.is_dir(line.point):
        return True
    try:
        if not host.exists(line.point):
            return host.mkdir(line.point)
        if not line.has("bind"):
            raise ConfigError("is not a directory", "choose another mount point")
    except Exception as error:
        context.fail(line.point, error)
        return False
    return True


def _is_absent(line: Line, host: Host) -> bool:
    return host.running and line.is_block and not blocks.find(host, line.device)


def _activate(earlier: Line | None, line: Line, context: Context) -> None:
    """`earlier` is the line that we had in fstab for the same place."""
    host = context.host
    if line.has("noauto"):
        return
    host.require_running()
    if blocks.is_up(host, line) and not (earlier and _takes_down(host, earlier, line)):
        return
    if line.is_remote:
        context.require(table.NETWORK)
    if _is_absent(line, host) and context.awaits_earlier_work:
        raise Transient(f"{line.device} is not there yet")
    if _is_absent(line, host) and host.live:
        context.notice(f"{line.device} is not attached; its line is in {fstab.PATH}")
    elif line.type in fstab.REMOTE_TYPES and not host.has_tool(f"mount.{line.type}"):
        context.notice(f"{line.point} is mounted once `packages` installs mount.{line.type}")
        context.remember(NO_HELPER, line.place, "waits")
    else:
        if line.type != "swap" and not host.exists(line.point):
            host.mkdir(line.point)  # the one made before lies under another new mount
        blocks.bring_up(host, line, context.mode.resumes and earlier == line.plus(fstab.TAG))


def _takes_down(host: Host, earlier: Line, line: Line) -> bool:
    """Have a mount follow its edited line. True if it is unmounted, to be mounted anew."""
    if line.type == "swap" or earlier[:4] == line.plus(fstab.TAG)[:4]:
        return False
    if line.is_block and earlier.is_block:
        stays = blocks.find(host, line.device) == blocks.find(host, earlier.device)
    else:  # what is in memory would be lost
        stays = line.type in ALWAYS_THERE and line.type == earlier.type
    argv, done = (["mount", "-o", "remount"], "remounted") if stays else (["umount"], "deactivated")
    try:
        host.run([*argv, "--", line.point], change=("mount", line.place, done))
    except Failure as error:
        raise Transient(f"it is mounted by its earlier line: {error}", "reboot") from None
    return not stays


def _swap_line(file: Swap) -> Line:
    return Line(file.path, "none", "swap", "sw,nofail")


def _swap_file(file: Swap, context: Context) -> None:
    host, line = context.host, _swap_line(file)
    host.require_running()
    if kernel.in_container(host):
        raise Skip("a container has no swap of its own")
    resizers.wait_for_background(host)  # the room for it may be yet to come
    swap.state(host, *file)
    if not blocks.is_up(host, line):
        blocks.bring_up(host, line, at_boot=False)
    elif file.size and (info := host.stat(file.path)) and info.st_size >> 20 != file.size >> 20:
        context.notice(f"{file.path} is in use, so it keeps its size; swapoff would free it")
