"""Reading the entries of `write_files`."""

from __future__ import annotations

import binascii
import os
from typing import NamedTuple

from tiny_ci import limits
from tiny_ci.config.problems import Problems
from tiny_ci.config.text import encode
from tiny_ci.config.values import Config
from tiny_ci.errors import ConfigError
from tiny_ci.host import placing
from tiny_ci.userdata.packing import gunzip

KEYS = "path content encoding owner permissions append defer source backup validate"
STEPS = {"b64": "b64", "base64": "b64", "gz": "gz", "gzip": "gz"}
PLAIN = ("", "text/plain", "text", "plain", "utf-8", "utf8")
GZIP_IN_BASE64 = b"H4sI"


class Source(NamedTuple):
    uri: str
    headers: dict[str, str]
    checksum: str = ""


class Piece(NamedTuple):
    """With a source, `content` stands in if the download fails."""

    content: bytes | None
    source: Source | None = None


class File(NamedTuple):
    path: str
    pieces: tuple[Piece, ...]
    mode: int = 0o644
    owner: str = "root:root"
    append: bool = False
    backup: bool = False
    validate: tuple[str, ...] = ()


def read(config: Config, problems: Problems, deferred: bool) -> list[File]:
    """One File for each path, so that a second run finds the end result and changes nothing."""
    files: dict[str, File] = {}
    room = limits.BYTES
    for item in config["write_files"].items():
        is_deferred = item.is_mapping and item["defer"].as_flag is True
        file = _file(item, problems, room) if item.given and is_deferred == deferred else None
        if file:
            room = max(room - len(file.pieces[0].content or b""), 0)
            if file.append and (earlier := files.get(file.path)):
                file = file._replace(
                    pieces=earlier.pieces + file.pieces,
                    append=earlier.append,
                    backup=file.backup or earlier.backup,
                    validate=file.validate or earlier.validate,
                )
            files[file.path] = file
    return list(files.values())


def _file(item: Config, problems: Problems, room: int) -> File | None:
    if not item.only(*KEYS.split()).is_mapping:
        return None
    item["defer"].flag()
    path = item["path"].required().line()
    file = File(
        "/" + os.path.normpath(path).lstrip("/") if ".." not in path else "/" + path.lstrip("/"),
        (Piece(_content(item, problems, room), _source(item["source"])),),
        mode(item["permissions"], problems),
        item["owner"].line("root:root"),
        item["append"].flag(),
        item["backup"].flag(),
        _validator(item["validate"]),
    )
    if path.startswith("~"):
        problems.error(item["path"], "'~' is not expanded; write the home's full path")
    elif path.endswith("/"):
        problems.error(item["path"], "names a folder; add the file's name")
    return file if item.ok else None


def _source(source: Config) -> Source | None:
    if not source.given:
        return None
    if not source.is_mapping:
        return Source(source.line(), {})
    source.only("uri", "headers", "checksum")
    headers = {name: value.line() for name, value in source["headers"].pairs()}
    return Source(source["uri"].required().line(), headers, _checksum(source["checksum"]))


def _checksum(value: Config) -> str:
    try:
        return placing.checksum_of(value.line()) if value.given else ""
    except ConfigError as error:
        value.problems.error(value, str(error))
        return ""


def _validator(value: Config) -> tuple[str, ...]:
    try:
        typed = value.argv() if value.is_list else value.text()
        return placing.validator_of(typed) if value.given else ()
    except ConfigError as error:
        value.problems.error(value, str(error))
        return ()


def mode(value: Config, problems: Problems, default: int = 0o644) -> int:
    """Digits are octal, unless only their decimal reading is a sane mode, as JSON's 420 is."""
    typed = value.line().lower()
    if not typed:
        return default
    digits = typed.removeprefix("0o")
    octal = int(digits, 8) if digits and not digits.strip("01234567") else None
    is_decimal = (
        typed.isascii() and typed.isdigit() and not typed.startswith("0") and len(typed) < 5
    )
    chosen = octal
    if is_decimal and (octal is None or not _is_sane(octal)) and _is_sane(int(typed)):
        chosen = int(typed) if octal is None or int(typed) <= 0o777 else octal
    if chosen is None or chosen > 0o7777:
        problems.error(value, "must be an octal mode, such as '0644'")
        return default
    if is_decimal and (isinstance(value.value, int) or chosen != octal):
        problems.notice(value, f"is taken as mode {chosen:04o}; write '{chosen:04o}' to be sure")
    return chosen


def _is_sane(mode: int) -> bool:
    owner, group, others = mode >> 6 & 7, mode >> 3 & 7, mode & 7
    return not group & ~owner and not others & ~group


def _content(item: Config, problems: Problems, room: int) -> bytes | None:
    value, encoding = item["content"], item["encoding"].line().lower()
    if not value.given:
        return None
    if value.is_mapping or value.is_list:
        problems.error(value, "must be text; write 'content: |' and indent the lines below it")
        return None
    raw = value.value if isinstance(value.value, bytes) else encode(value.text())
    steps = {STEPS.get(step.strip()) for step in encoding.split("+")}
    if encoding in PLAIN:
        return raw
    if None in steps:
        problems.warn(
            item["encoding"], "is unknown, so nothing is decoded; use b64, gzip or gz+b64"
        )
        return raw
    if "b64" in steps and raw.rstrip().endswith(b"..."):
        problems.notice(value, "ends in '...', so it looks cut short; what is there is written")
        raw = raw.rstrip().rstrip(b".")
    try:
        raw = _from_base64(raw) if "b64" in steps or raw.startswith(GZIP_IN_BASE64) else raw
        return gunzip(raw, room) if "gz" in steps else raw
    except OverflowError:
        over = f"takes the files over the limit of {limits.BYTES >> 20} MiB"
        problems.error(value, f"{over}; fetch it with 'source'")
    except ValueError as error:
        problems.error(value, f"cannot be decoded as {encoding} ({error}); encode it again")
    return None


def _from_base64(raw: bytes) -> bytes:
    alphabet = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/= \t\r\n"
    if raw.translate(None, alphabet):
        raise ValueError("it holds other characters")
    return binascii.a2b_base64(raw + b"==")
