"""Reading `mounts`, `swap` and `device_aliases`."""

from __future__ import annotations

from typing import NamedTuple

from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.errors import ConfigError
from tiny_ci.host.kernel import unescape
from tiny_ci.host.storage.fstab import Line
from tiny_ci.support import mount_secrets

DEFAULT_FIELDS = ("", "", "auto", "defaults,nofail", "0", "2")
HIDDEN = "\0stored mounts"  # no key that a user types starts with a NUL
UNITS = {"": 0, "K": 10, "M": 20, "G": 30, "T": 40}


class Swap(NamedTuple):
    path: str
    size: int | None  # None: auto
    most: int


class Settings(NamedTuple):
    lines: list[Line]  # one without a mount point cancels those before it for its device
    defaults: list[str]
    swap: Swap | None
    aliases: dict[str, str]
    cancelled_before: list[str]  # devices that the stored `mounts` cancels, under `apply FILE`
    credentials: dict[str, str]  # the text of each private file that the lines name


def read(config: Config) -> Settings:
    given = config["mount_default_fields"]
    credentials: dict[str, str] = {}
    typed = _fields(given, credentials) if given.given else []
    defaults = [field or usual for field, usual in zip(typed + [""] * 6, DEFAULT_FIELDS)]
    lines = [_line(item, credentials) for item in config["mounts"].items()]
    hidden = (_line(item, {}) for item in Config(config[HIDDEN].value, Problems()).items())
    cancelled = [line.device for line in hidden if line and not line.point]
    swap = _swap(config["swap"])
    usable = list(filter(None, lines))
    return Settings(usable, defaults, swap, aliases(config), cancelled, credentials)


def aliases(config: Config) -> dict[str, str]:
    return {name: path for name, item in config["device_aliases"].pairs() if (path := item.word())}


def _fields(item: Config, credentials: dict[str, str]) -> list[str]:
    """Six fields, empty where none is given. A password among them goes to `credentials`."""
    if not item.is_list or not 0 < len(item.value) <= 6:
        item.problems.error(item, "must be a list such as [/dev/vdb, /data, ext4, defaults, 0, 2]")
        return []
    fields = [field.line() for field in item.items()]
    fields += [""] * (6 - len(fields))
    if not all(field.isascii() and field.isdigit() for field in fields[4:] if field):
        hint = "put options that have commas in quotes"
        item.problems.error(item, f"the fifth and sixth fields must be numbers; {hint}")
    try:
        fields[3], files = mount_secrets.split(*fields[:4])
        credentials.update(files)
    except ConfigError as error:
        item.problems.error(item, str(error))
    fields[3] = ",".join(filter(None, (option.strip() for option in fields[3].split(","))))
    return list(map(unescape, fields)) if item.ok else []  # people copy them from an fstab


def _line(item: Config, credentials: dict[str, str]) -> Line | None:
    if not (fields := _fields(item, credentials)):
        return None
    line = Line(*fields)
    if not line.device or line.device.startswith("-"):
        item.problems.error(item, "must start with a device")
    elif line.type == "swap" or (line.point in ("none", "swap") and line.type in ("", "auto")):
        return Line(line.device, line.point and "none", "swap", line.options or "sw")
    elif line.point and not line.point.startswith("/"):
        item.problems.error(item, "the mount point must start with /")
    return line if item.ok else None


def _swap(given: Config) -> Swap | None:
    given.only("filename", "size", "maxsize")
    path = given["filename"].line("/swap.img")
    if not path.startswith("/") or path.endswith("/"):
        given.problems.error(given["filename"], "must be a file's full path, such as /swap.img")
    size = None if given["size"].line().lower() == "auto" else _bytes(given["size"])
    most = _bytes(given["maxsize"])
    return Swap(path, size, most) if given.ok and size != 0 else None


def _bytes(item: Config) -> int:
    text = item.line("0").upper().removesuffix("B").removesuffix("I")
    unit = text[-1:] if text[-1:] in UNITS else ""
    try:
        size = int(float(text.removesuffix(unit)) * (1 << UNITS[unit]))
    except (ValueError, OverflowError):
        size = -1
    if size and size < 1 << 20:
        item.problems.error(item, "must be a size of at least 1M, such as 512M or 2G")
    return size
