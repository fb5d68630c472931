"""What `copy` and `write_files` share: a checksum, a validator and a backup round one write."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Sequence
from typing import BinaryIO

from tiny_ci.errors import ConfigError, Failure
from tiny_ci.host import Host
from tiny_ci.host.fs.disk import CHUNK

HEX_DIGITS = {"sha256": 64, "sha1": 40}
BACKUP = "backup"


def checksum_of(typed: str) -> str:
    """The checksum as `verify` takes it."""
    kind, _, digits = typed.strip().lower().partition(":")
    if len(digits) != HEX_DIGITS.get(kind) or digits.strip("0123456789abcdef"):
        raise ConfigError("must be sha256: and 64 hex digits, or sha1: and 40")
    return f"{kind}:{digits}"


def verify(content: BinaryIO, checksum: str) -> None:
    import hashlib

    kind = checksum.partition(":")[0]
    found = hashlib.new(kind, usedforsecurity=False)
    content.seek(0)
    while chunk := content.read(CHUNK):
        found.update(chunk)
    content.seek(0)
    if f"{kind}:{found.hexdigest()}" != checksum:
        raise Failure(
            f"the source's checksum is {kind}:{found.hexdigest()}, so nothing is written",
            "check the source and the checksum",
        )


def validator_of(typed: str | Sequence[str]) -> tuple[str, ...]:
    """The validator's arguments. No shell reads them, so no file name can add to them."""
    import shlex

    try:
        argv = tuple(shlex.split(typed) if isinstance(typed, str) else typed)
    except ValueError:
        raise ConfigError("has a quote that is never closed") from None
    if not any("%s" in word for word in argv):
        raise ConfigError("must hold %s, which stands for the file to check")
    return argv


def validate(host: Host, argv: Sequence[str], draft: str, is_private: bool) -> None:
    words = [word.replace("%s", draft) for word in argv]
    path = {"PATH": os.environ["PATH"]} if "PATH" in os.environ else None
    result = host.tool(words, env=path, cwd=os.getcwd())
    if result.code:
        # A validator quotes the line that it refuses.
        said = "" if is_private else (result.err.strip() or result.out.strip()).partition("\n")[0]
        how = ": ".join(filter(None, (f"exit {result.code}", said.replace(draft, "FILE")[:200])))
        raise Failure(f"{os.path.basename(argv[0])} refuses it ({how}), so nothing is written")


def closed_by_folders(stat: Callable[[str], os.stat_result | None], real: str) -> int:
    """The mode bits of group or others, if a folder above this resolved path keeps them out."""
    closed = 0
    while (real := os.path.dirname(real)).strip("/"):
        if (info := stat(real)) and not info.st_mode & 0o001:
            closed |= 0o007 if info.st_mode & 0o010 else 0o077
    return closed


def closed_by_mode(mode: int) -> int:
    """The mode bits of group or others, if they cannot read a file of this mode."""
    return sum(rights for rights in (0o070, 0o007) if not mode & rights & 0o044)


def place(
    host: Host,
    path: str,
    content: bytes | BinaryIO,
    mode: int | None,
    owner: tuple[int, int],
    *,
    backup: bool = False,
    check: Callable[[str], None] | None = None,
    follow: bool = True,
) -> bool:
    """`Host.write`, with a backup that is made only once the new content has been accepted."""

    def before_replacing(draft: str) -> None:
        if check:
            check(draft)
        if backup and host.is_file(path) and (follow or host.link(path) is None):
            _back_up(host, host.resolve(path))

    last_step = before_replacing if backup or check else None
    return host.write(path, content, mode, owner, check=last_step, follow=follow)


def backups(host: Host, path: str) -> list[str]:
    folder, name = os.path.split(host.resolve(path))
    pattern = rf"{re.escape(name)}\.\d{{8}}T\d{{6}}Z(\.\d+)?"
    return [os.path.join(folder, n) for n in host.names(folder, name) if re.fullmatch(pattern, n)]


def _back_up(host: Host, path: str) -> None:
    name = stem = f"{path}.{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime(host.source_date))}"
    number = 0
    while host.stat(name, follow=False):
        number += 1
        name = f"{stem}.{number}"
    old, suffix = host.stat(path), host.disk.draft_suffix
    if old is None:
        return
    host.disk.draft_suffix = f".old{suffix}"  # long names would otherwise share one draft
    try:
        with host.open(path) as content, host.unreported():
            host.write(name, content, old.st_mode & 0o777, (old.st_uid, old.st_gid))
    finally:
        host.disk.draft_suffix = suffix
    host.flush()
    host.changed("file", name, BACKUP)
