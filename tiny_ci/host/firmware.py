"""A Raspberry Pi's config.txt and cmdline.txt, read as its firmware reads them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from tiny_ci.errors import Failure
from tiny_ci.host import Host

# The boards that each model filter selects, by the type field of their revision code.
MODELS = {
    "pi0": (0x09, 0x0C, 0x12), "pi0w": (0x0C, 0x12), "pi02": (0x12,),
    "pi1": (0x00, 0x01, 0x02, 0x03, 0x06), "cm1": (0x06,), "pi2": (0x04,),
    "pi3": (0x08, 0x0A, 0x0D, 0x0E, 0x10), "pi3+": (0x0D, 0x0E, 0x10),
    "cm3": (0x0A, 0x10), "cm3+": (0x10,),
    "pi4": (0x11, 0x13, 0x14, 0x15), "pi400": (0x13,), "cm4": (0x14,), "cm4s": (0x15,),
    "pi5": (0x17, 0x18, 0x19, 0x1A), "pi500": (0x19,), "cm5": (0x18, 0x1A),
}  # fmt: skip
NEW_STYLE, BCM2712 = 1 << 23, 4  # in a revision code: a flag, and the processor of a Pi 5
SPELLINGS = {"device_tree_param": "dtparam", "device_tree_overlay": "dtoverlay", "i2c": "i2c_arm"}
ON = ("on", "true", "yes", "y", "1", "okay")
SERIAL_CONSOLE = r"console=(serial0|ttyAMA0|ttyS0)(,\S*)?(?!\S)"
BOM = "\ufeff"


class Line(NamedTuple):
    path: str
    number: int
    key: str  # a comment's starts with "#"
    value: str
    applies: bool | None  # to this board; None if its filter cannot be judged here
    is_filtered: bool


def folder(host: Host) -> str:
    """Where /boot/firmware exists, /boot/config.txt is only a note that says so."""
    return "/boot/firmware" if host.is_dir("/boot/firmware") else "/boot"


def config_file(host: Host) -> str:
    return f"{folder(host)}/config.txt"


def revision(host: Host) -> int:
    """The board's revision code; 0 if it has none, or one of the first boards' kind."""
    found = re.search(r"(?m)^Revision\s*:\s*([0-9a-f]+)$", host.text("/proc/cpuinfo"))
    code = int(found[1], 16) if found and not host.sees_builder else 0
    return code if code & NEW_STYLE else 0


def is_pi_5(host: Host) -> bool:
    return revision(host) >> 12 & 0xF == BCM2712


def set_parameter(host: Host, name: str, on: bool) -> bool:
    """A parameter of the base device tree that is off by default."""
    lines, found = _lines(host), []
    for line in lines:
        for item in line.value.split(",") if line.key == "dtparam" else ():
            key, equals, value = (part.strip() for part in item.partition("="))
            if SPELLINGS.get(key, key) == name:
                found.append((line, not equals or value.lower() in ON))
    if _possible(found, False) == {on}:
        return False
    hints = [x for x in lines if x.key == "#dtparam" and x.value in (f"{name}=on", f"{name}=off")]
    places = [line for line, _ in found] or hints
    return _put(host, f"dtparam={name}={'on' if on else 'off'}", places, lines)


def set_switch(host: Host, name: str, on: bool) -> bool:
    """A setting of 0 or 1, whose default depends on the board."""
    lines = _lines(host)
    found = [(line, line.value != "0") for line in lines if line.key == name]
    if _possible(found, None) == {on}:
        return False
    return _put(host, f"{name}={int(on)}", [line for line, _ in found], lines)


def has_overlay(host: Host, overlay: str) -> bool:
    return any(line.applies for line in _loading(_lines(host), overlay))


def _loading(lines: list[Line], overlay: str) -> list[Line]:
    """A line counts if it has the overlay's name and parameters, and perhaps more."""
    overlays, wanted = (line for line in lines if line.key == "dtoverlay"), {*overlay.split(",")}
    return [line for line in overlays if wanted <= {*re.split(r"\s*[,:]\s*", line.value)}]


def set_overlay(host: Host, overlay: str, on: bool) -> bool:
    lines = _lines(host)
    found = _loading(lines, overlay)
    if on and any(line.applies for line in found):
        return False
    if on:
        hints = [line for line in lines if (line.key, line.value) == ("#dtoverlay", overlay)]
        return _put(host, f"dtoverlay={overlay}", hints, lines)
    for line in found:
        _replace(host, line, f"#dtoverlay={line.value}")
    return bool(found)


def set_serial_console(host: Host, on: bool) -> bool:
    """The firmware reads only the first line. The last console gets init's output."""
    named = {line.key: line.value for line in _lines(host) if line.applies}
    path = f"{folder(host)}/{named.get('os_prefix', '')}{named.get('cmdline', 'cmdline.txt')}"
    text = _text(host, path)
    first, rest = re.split(r"(?=[\r\n]|\Z)", text.removeprefix(BOM), maxsplit=1)
    if not first.strip():
        raise Failure(f"{path} has no kernel command line", "put it on the file's first line")
    if on == bool(re.search(rf"(?<!\S){SERIAL_CONSOLE}", first)):
        return False
    without = re.sub(rf"(?<!\S){SERIAL_CONSOLE}[ \t]*", "", first).rstrip()
    return host.write(path, (f"console=serial0,115200 {first}" if on else without) + rest)


def end_unfiltered(host: Host) -> None:
    """Prepare config.txt for a program that appends to it without looking."""
    _append(host, [], _lines(host))


def _possible(found: list[tuple[Line, bool]], default: bool | None) -> set[bool | None]:
    values = {default}
    for line, value in found:
        values = {value} if line.applies else {*values, value}
    return values


def _put(host: Host, setting: str, places: list[Line], lines: list[Line]) -> bool:
    """Replace the last of `places` if it sets only this, for all boards. Else append a line."""
    if places and not places[-1].is_filtered and "," not in places[-1].value:
        _replace(host, places[-1], setting)
        return True
    # An overlay takes the parameters that follow it, until an empty one ends its scope.
    overlays = [line for line in lines if line.key == "dtoverlay"]
    in_scope = any(line.applies for line in overlays) and overlays[-1].value
    ending = ["dtoverlay="] if in_scope and setting.startswith("dtparam=") else []
    _append(host, [*ending, setting], lines)
    return True


def _replace(host: Host, line: Line, setting: str) -> None:
    rows = _text(host, line.path).split("\n")
    rows[line.number] = setting + ("\r" if rows[line.number].endswith("\r") else "")
    host.write(line.path, "\n".join(rows))


def _append(host: Host, settings: list[str], lines: list[Line]) -> None:
    text = _text(host, config_file(host))
    end = "\r\n" if "\r\n" in text else "\n"
    added = ["[all]", *settings] if lines[-1].is_filtered else settings
    start = f"{text}{end}" if text and not text.endswith("\n") else text
    host.write(config_file(host), start + "".join(setting + end for setting in added))


def _text(host: Host, path: str) -> str:
    text = host.text(path)
    if "\0" in text:
        raise Failure(f"{path} is not plain text, so the firmware cannot read it", "save as UTF-8")
    if re.search("\r[^\r\n]", text):
        raise Failure(f"{path} has a line that ends in CR alone", "save it with LF or CRLF")
    return text


def _lines(host: Host) -> list[Line]:
    """The lines that may apply, with those of included files. An empty one marks the end."""
    code, lines = revision(host), []
    filters: dict[str, bool | None] = {}  # by type: one of the same type replaces it
    for path, number, text in (*_rows(host, config_file(host), ()), ("", 0, "")):
        name = text[1:].partition("]")[0].strip().lower() if text.startswith("[") else ""
        if name == "all":
            filters = {}
        elif name in MODELS:
            filters["model"] = code >> 4 & 0xFF in MODELS[name] if code else None
        elif name:
            filters[name] = False if name == "none" else None
        elif False not in filters.values() or not path:
            key, _, value = (part.strip() for part in text.partition("="))
            key = re.sub(r"^#\s*", "#", key)
            applies = all(filters.values()) or None
            value = value.partition("#")[0].strip()
            lines.append(Line(path, number, SPELLINGS.get(key, key), value, applies, bool(filters)))
    return lines


def _rows(host: Host, path: str, within: tuple[str, ...]) -> Iterator[tuple[str, int, str]]:
    for number, row in enumerate(_text(host, path).removeprefix(BOM).split("\n")):
        include = re.match(r"\s*include\s+(\S+)", row)
        if include and path not in within:
            yield from _rows(host, f"{folder(host)}/{include[1]}", (*within, path))
        else:
            yield path, number, row.strip()
