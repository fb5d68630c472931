"""Reading `disk_setup` and `fs_setup`."""

from __future__ import annotations

import re
import shlex
from typing import NamedTuple

from tiny_ci.config.values import Config

# sgdisk's short codes, which cloud-config uses for GPT.
GPT_TYPES = {
    "0700": "ebd0a0a2-b9e5-4433-87c0-68b6b72699c7",
    "8200": "0657fd6d-a4ab-43c4-84e5-0933c84b4f4f",
    "8300": "0fc63daf-8483-4772-8e79-3d69d8477de4",
    "8302": "933ac7e1-2eb4-4f13-b844-0e14e2aef915",
    "8e00": "e6d6d379-f507-44c2-a23c-238f2a3df928",
    "ef00": "c12a7328-f81f-11d2-ba4b-00a0c93ec93b",
    "ef02": "21686148-6449-6e6f-744e-656564454649",
    "fd00": "a19d880f-05fc-4d3b-a006-743f0f84911e",
}
FS_KEYS = "device filesystem label partition overwrite replace_fs extra_opts cmd"


class Table(NamedTuple):
    device: str
    kind: str
    parts: list[tuple[float, str]]  # percent, and the type if one is stated; none: remove it
    any_layout: bool
    overwrite: bool


class Filesystem(NamedTuple):
    device: str
    partition: str  # a number, auto, any or none
    type: str
    label: str
    overwrite: bool
    replaces: str
    options: list[str]
    command: str


def table(device: str, item: Config) -> Table | None:
    item.only("table_type", "layout", "overwrite")
    kind, layout = item["table_type"].choice(("mbr", "gpt"), "mbr"), item["layout"]
    overwrite = item["overwrite"].flag()
    if not layout.given or layout.as_flag is False or layout.value == []:
        return None
    parts = [(100.0, "")] if layout.as_flag else []
    if layout.is_list:
        parts = [_part(part, kind) for part in layout.items()]
    elif not layout.as_flag and layout.value != "remove":
        item.problems.error(layout, "must be true, false, remove or a list of percentages")
    if kind == "mbr" and len(parts) > 4:
        item.problems.error(layout, "has more than four partitions; use table_type: gpt")
    if sum(percent for percent, _ in parts[:-1]) >= 100:
        item.problems.error(layout, "leaves no room for the last partition; keep within 100")
    return Table(device, kind, parts, bool(layout.as_flag), overwrite) if item.ok else None


def filesystem(item: Config) -> Filesystem | None:
    item.only(*FS_KEYS.split())
    if not item.ok:
        return None
    command, options, partition = item["cmd"], item["extra_opts"], item["partition"]
    kind = item["filesystem"] if command.given else item["filesystem"].required()
    if not re.fullmatch(r"[\w.+-]*", kind.word()):
        item.problems.error(kind, "must be a filesystem's name, such as ext4")
    which = "none" if partition.as_flag is False else partition.word("any").lower()
    if not re.fullmatch(r"[0-9]+|auto|any|none", which):
        item.problems.error(partition, "must be a number, auto, any or none")
    entry = Filesystem(
        item["device"].required().word(),
        which,
        kind.word(),
        item["label"].line(),
        item["overwrite"].flag(),
        item["replace_fs"].word(),
        options.argv() if options.is_list else _split(options),
        shlex.join(command.argv()) if command.is_list else command.text(),
    )
    return entry if item.ok else None


def _split(options: Config) -> list[str]:
    try:
        return shlex.split(options.text())
    except ValueError:
        options.problems.error(options, "has a quote that is not closed; write it as a list")
        return []


def _part(item: Config, kind: str) -> tuple[float, str]:
    fields = item.items()
    percent = fields[0].line().removesuffix("%") if 0 < len(fields) < 3 else ""
    if not re.fullmatch(r"[0-9]+(\.[0-9]+)?", percent) or not 0 < float(percent) <= 100:
        item.problems.error(item, "must be a percentage, or [percentage, type]")
        return 0, ""
    has_type = len(fields) == 2 and fields[1].given
    return float(percent), _partition_type(fields[1], kind) if has_type else ""


def _partition_type(item: Config, kind: str) -> str:
    code = item.line().lower().removeprefix("0x")
    if kind == "mbr":
        if not re.fullmatch(r"[0-9a-f]{1,2}", code) or not code.strip("0"):
            item.problems.error(item, "must be an MBR type, such as 83 or 82")
        return code.lstrip("0")
    code = GPT_TYPES.get(code.zfill(2).ljust(4, "0"), code)
    if not re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", code):
        item.problems.error(item, f"must be a type's GUID, or one of {', '.join(GPT_TYPES)}")
    return code
