"""write_files: write each file, once the account that it belongs to exists."""

from __future__ import annotations

import os
import time
from contextlib import ExitStack, suppress
from functools import partial
from typing import BinaryIO

from tiny_ci import limits, table
from tiny_ci.config.problems import Problems
from tiny_ci.config.text import encode
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.errors import Failure, MustWait, NoSuchAccount, Skip
from tiny_ci.host import placing
from tiny_ci.host.accounts import user_db
from tiny_ci.state.ledger import DONE, FAILED, RETRY, STARTED, digest
from tiny_ci.support import appending, file_entries, logins, secret_files, user_entries
from tiny_ci.support.file_entries import File, Piece, Source

NAME = "write_files"


def parse(config: Config, problems: Problems) -> list[File] | None:
    return file_entries.read(config, problems, deferred=False) or None


def waits(files: list[File], context: Context) -> bool:
    sources = (piece.source for file in files for piece in file.pieces if piece.source)
    fetches = any(not _kept_copy(source, context) for source in sources)
    return fetches or any(file.validate for file in files)


def run(files: list[File], context: Context) -> None:
    homes = _homes_to_come(context)
    finished = _finished_by_deferred(files, context) if not context.mode.repeats else set()
    for file in files:
        if file.path in finished:
            continue
        is_over = context.mode.resumes and context.state(file.path) in (DONE, FAILED)
        can_wait = context.mode.more_follow and not is_over and not _is_revoked(file, context)
        if not (can_wait and (file.path.startswith(homes) or _lacks_owner(file, context))):
            write(file, context)
        elif context.host.privileged:
            context.postpone(file.path, f"{file.path} waits for an account that was never made")
        else:
            context.host.skipped("file", file.path, user_db.NEEDS_ROOT)


def write_waiting(context: Context, last_chance: bool) -> None:
    """Write the files that waited for an account, which users_groups or a package has made."""
    context = context.on_behalf_of(NAME)
    # Once write_files is closed, nothing else would retry them.
    waiting = (STARTED, RETRY) if context.is_closed else (STARTED,)
    files = [f for f in parse(context.config, Problems()) or () if context.state(f.path) in waiting]
    homes = _homes_to_come(context) if files else ()
    for file in files:
        if last_chance or not (file.path.startswith(homes) or _lacks_owner(file, context)):
            write(file, context)


def write(file: File, context: Context) -> None:
    context.attempt(file.path, _write, file, witness=_state)


def _finished_by_deferred(files: list[File], context: Context) -> set[str]:
    """The paths that already hold what a deferred entry will leave there."""
    early, finished = {file.path: file for file in files}, set()
    config = context.config
    for late in file_entries.read(config, config.problems, deferred=True):
        if late.path in early:
            pieces = (early[late.path].pieces if late.append else ()) + late.pieces
            try:
                found = context.host.read(late.path)
            except OSError:
                continue  # writing it will meet the same trouble, and report it
            if found == b"".join(piece.content or b"" for piece in pieces):
                finished.add(late.path)
    return finished


def _homes_to_come(context: Context) -> tuple[str, ...]:
    users = user_entries.read(context.config).users
    return tuple(
        user.new.home.rstrip("/") + "/"
        for user in users
        if user.new.has_home and logins.is_unfinished(context, user.name)
    )


def _lacks_owner(file: File, context: Context) -> bool:
    try:
        user_db.owner(context.host, file.owner)
    except (NoSuchAccount, Skip):
        return True
    return False


def _state(file: File, context: Context) -> object:
    info = context.host.stat(file.path, follow=False)
    return info and (info.st_size, info.st_mtime_ns, info.st_mode, info.st_uid)


def _write(file: File, context: Context) -> None:
    host = context.host
    if context.has_survived(file.path) or _is_revoked(file, context):
        return
    mode, owner = file_entries.access(host, file.path, file.mode, file.owner)
    for piece in file.pieces:
        if piece.source and file.mode is None:
            mode &= ~_closed_at_source(piece.source.uri, file.path, context)
    is_private = not mode & 0o004
    with ExitStack() as downloads:
        parts = [_content(piece, file.path, context, downloads) for piece in file.pieces]
        content = parts[0]
        if file.append or len(parts) > 1:
            texts = [part if isinstance(part, bytes) else part.read() for part in parts]
            content = (
                appending.result(context, file.path, texts) if file.append else b"".join(texts)
            )
        if context.mode.new_root:
            edited = logins.edits(context).get(logins.FILE + file.path, "")
            content = encode(edited) or content
        check = partial(_validate, file, is_private, context) if file.validate else None
        with context.making(secret_files.SHARED if is_private else secret_files.OPEN, [file.path]):
            placing.place(host, file.path, content, mode, owner, backup=file.backup, check=check)
    has_logins = "authorized_keys" in file.path or "sudoers.d/" in file.path
    if has_logins and context.root_can_be_replaced:
        logins.note(context, logins.FILE + file.path, host.text(file.path))


def _is_revoked(file: File, context: Context) -> bool:
    """Whether the last root had lost this file of logins, or the account that it is for."""
    if not context.mode.new_root:
        return False
    users = user_entries.read(context.config).users
    names = [user.name for user in users if file.path.startswith(f"{user.new.home}/")]
    names += [file.owner.partition(":")[0]] if _lacks_owner(file, context) else []
    things = (logins.FILE + file.path, *(f"account {name}" for name in names))
    return any(logins.is_revoked(context, thing) for thing in things)


def _closed_at_source(uri: str, path: str, context: Context) -> int:
    """As for `copy`: those who cannot read a local source get no access."""
    from tiny_ci import fetch

    host = context.host
    real, info = host.find(fetch.local_path(uri)) if fetch.is_local(uri) else ("", None)
    if not info:
        return 0
    by_folders = 0 if host.exists(path) else placing.closed_by_folders(host.stat, real)
    return placing.closed_by_mode(info.st_mode) | by_folders


def _validate(file: File, is_private: bool, context: Context, draft: str) -> None:
    host = context.host
    if not host.running:
        host.skipped("command", f"validate {file.path}", "no command runs under --root")
    elif not context.mode.runs_commands:
        raise Skip("it must be validated, and commands are left out of this run")
    elif host.live:
        placing.validate(host, file.validate, draft, is_private)


def _copy_path(source: Source, context: Context) -> str:
    return f"{context.folder}/sources/{digest(source)}"


def _kept_copy(source: Source, context: Context) -> bool:
    return context.mode.new_root and context.host.exists(_copy_path(source, context))


def _keep_copy(source: Source, content: BinaryIO, context: Context) -> None:
    """Keep a download for a new root, since its source may be gone. A large one is not kept."""
    if content.seek(0, os.SEEK_END) <= limits.BYTES and not context.host.dry:
        with context.host.unreported(), suppress(OSError):
            context.host.write(_copy_path(source, context), content, 0o600)
    content.seek(0)


def _content(piece: Piece, path: str, context: Context, downloads: ExitStack) -> bytes | BinaryIO:
    if piece.source and _kept_copy(piece.source, context):
        return downloads.enter_context(context.host.open(_copy_path(piece.source, context)))
    if piece.source:
        try:
            uri, headers, checksum = piece.source
            content: BinaryIO = downloads.enter_context(_download(uri, headers, context))
        except Failure as error:
            if piece.content is None:
                raise
            context.warn(f"{error}; 'content' is written instead")
        else:
            if checksum:
                placing.verify(content, checksum)
            if context.root_can_be_replaced and not context.is_off_root(path):
                _keep_copy(piece.source, content, context)
            return content
    return piece.content or b""


def _download(uri: str, headers: dict[str, str], context: Context) -> BinaryIO:
    """At the deadline a download is left to the final stage, so that the owner can log in."""
    from tiny_ci import fetch

    if not fetch.is_local(uri):
        context.require(table.NETWORK)

    def watch(size: int) -> None:
        if 0 < context.mode.deadline < time.monotonic():
            context.say(f"{NAME}: {fetch.shown(uri)} is slow, and is left to the final stage")
            raise MustWait(table.FINAL)
        context.say(f"{NAME}: {size >> 10:,} KiB of {fetch.shown(uri)} so far")

    if 0 < context.mode.deadline < time.monotonic() and not fetch.is_local(uri):
        raise MustWait(table.FINAL)
    return fetch.Fetcher(context.host, tries=4, pause=3, watch=watch).download(uri, headers)
