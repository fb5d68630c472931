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
from tiny_ci.host import Host, placing
from tiny_ci.host.accounts import user_db
from tiny_ci.userdata.packing import gunzip

KEYS = "path content encoding owner permissions append defer source backup validate"
# With one of these mistyped, the file would be too open, undecoded, empty or overwritten.
VITAL_KEYS = ("permissions", "owner", "encoding", "content", "append", "source")
OTHER_WORDS = {
    "permissions": ("perm", "mode", "chmod", "filemode", "file_mode", "access"),
    "owner": ("own", "chown", "user", "group", "uid", "gid"),
    "encoding": ("enc", "decode", "compress", "base64", "b64"),
}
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
    mode: int | None = None
    owner: str = ""
    append: bool = False
    backup: bool = False
    validate: tuple[str, ...] = ()


def read_all(config: Config) -> list[File]:
    """The deferred files too, for a caller that reports no problems."""
    return [*read(config, Problems(), deferred=False), *read(config, Problems(), deferred=True)]


def read(config: Config, problems: Problems, deferred: bool) -> list[File]:
    """One File for each path, so that a second run finds the end result and changes nothing."""
    files: dict[str, File] = {}
    room, failed = limits.BYTES, set()
    for item in config["write_files"].items():
        is_deferred = item.is_mapping and item["defer"].as_flag is True
        file = _file(item, problems, room) if item.given and is_deferred == deferred else None
        if not file:
            continue
        if file.path in failed and file.append and file.mode is None:
            problems.error(item, "adds to a file whose earlier entry failed; correct that one")
        if item.ok:
            room = max(room - len(file.pieces[0].content or b""), 0)
            files[file.path] = _after(files[file.path], file) if file.path in files else file
        else:
            failed.add(file.path)
    return list(files.values())


def _after(earlier: File, file: File) -> File:
    """What two entries for one path leave."""
    file = file._replace(
        mode=earlier.mode if file.mode is None else file.mode, owner=file.owner or earlier.owner
    )
    if not file.append:
        return file
    return file._replace(
        pieces=earlier.pieces + file.pieces,
        append=earlier.append,
        backup=file.backup or earlier.backup,
        validate=file.validate or earlier.validate,
    )


def check_keys(item: Config, known: list[str]) -> None:
    """An unknown key is a warning, unless it looks like one that the entry cannot do without."""
    for key, value in item.pairs():
        if key in known:
            continue
        from difflib import get_close_matches

        typed = key.replace("=", ":").replace(" ", ":").partition(":")[0]
        word = typed.lower()
        meant = [name for name, words in OTHER_WORDS.items() if word.startswith(words)]
        meant += get_close_matches(word, VITAL_KEYS, n=1, cutoff=0.75)
        if meant and typed in known:
            item.problems.error(item, f"{typed!r} needs a colon and a blank, so nothing is written")
        elif meant and meant[0] in known:
            hint = f"so nothing is written; did you mean {meant[0]!r}?"
            item.problems.error(item, f"unknown key {typed[:40]!r}, {hint}")
        else:
            item.problems.unknown_key(value, known)


def access(host: Host, path: str, mode: int | None, owner: str) -> tuple[int, tuple[int, int]]:
    """The mode and owner to write with. What the entry does not give, an existing file keeps."""
    real, old = host.find(path)
    folder = host.stat(os.path.dirname(real)) if old and old.st_uid not in host.trusted else None
    if folder and folder.st_mode & 0o002:  # as in /tmp, where any user could have put it
        old = None
    if mode is None:
        mode = old.st_mode & 0o7777 if old else 0o644
    return mode, user_db.owner(host, owner or ("" if old else "root:root"))


def _file(item: Config, problems: Problems, room: int) -> File | None:
    check_keys(item, KEYS.split())
    if not item.is_mapping:
        return None
    item["defer"].flag()
    path = item["path"].required().line()
    file = File(
        "/" + os.path.normpath(path).lstrip("/") if ".." not in path else "/" + path.lstrip("/"),
        (Piece(_content(item, problems, room), _source(item["source"])),),
        mode(item["permissions"], problems),
        item["owner"].line(),
        item["append"].flag(),
        item["backup"].flag(),
        _validator(item["validate"]),
    )
    if path.startswith("~"):
        problems.error(item["path"], "'~' is not expanded; write the home's full path")
    elif path.endswith("/"):
        problems.error(item["path"], "names a folder; add the file's name")
    return file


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


def mode(value: Config, problems: Problems) -> int | None:
    """Text is octal. A bare number may be decimal too, as JSON's 420 for 0644 is."""
    digits = value.line().lower().removeprefix("0o")
    if not value.line():
        return None
    readings = {int(digits, 8)} if digits and not digits.strip("01234567") else set()
    if type(value.value) is int and value.value:
        readings = set(filter(_is_usual, {*readings, value.value}))
        if len(readings) != 1:
            hint = "write the octal mode in quotes, such as '0644'"
            problems.error(value, f"could be an octal or a decimal number; {hint}")
            return None
        octal = f"{min(readings):04o}"
        problems.notice(value, f"is taken as mode {octal}; write '{octal}' to be sure")
    if not readings or min(readings) > 0o7777:
        problems.error(value, "must be an octal mode, such as '0644'")
        return None
    return min(readings)


def _is_usual(mode: int) -> bool:
    """The owner reads. Each later class has no more than the one before, and all that to write."""
    owner, group, others = mode >> 6 & 7, mode >> 3 & 7, mode & 7
    narrows = all(
        after == before if after & 2 else not after & ~before
        for before, after in ((owner, group), (group, others))
    )
    return 0 < mode <= 0o7777 and owner >= 4 and narrows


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
        problems.error(item["encoding"], "is unknown; use b64, gzip or gz+b64")
        return None
    try:
        raw = _from_base64(raw) if "b64" in steps or raw.startswith(GZIP_IN_BASE64) else raw
        return gunzip(raw, room) if "gz" in steps else raw
    except OverflowError:
        over = f"takes the files over the limit of {limits.SIZE}"
        problems.error(value, f"{over}; fetch it with 'source'")
    except ValueError as error:
        problems.error(value, f"cannot be decoded as {encoding} ({error}); encode it again")
    return None


def _from_base64(raw: bytes) -> bytes:
    alphabet = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
    padded = b"".join(raw.split())
    digits = padded.rstrip(b"=")
    if digits.translate(None, alphabet):
        raise ValueError("it holds other characters, or goes on after its '='")
    decoded = binascii.a2b_base64(digits + b"==")
    if padded == digits and binascii.b2a_base64(decoded).rstrip(b"=\n") != digits:
        raise ValueError("it is cut short")
    return decoded
