"""Copying a file or a folder of the running system to the host, path by path."""

from __future__ import annotations

import io
import os
import stat
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from tiny_ci.commands import modes
from tiny_ci.errors import Failure, describe
from tiny_ci.host import Host, placing
from tiny_ci.host.fs.change import Change
from tiny_ci.host.fs.disk import CHUNK
from tiny_ci.host.fs.tree import is_within

PRESERVE = "preserve"


class Options(NamedTuple):
    mode: str | None = None
    directory_mode: str | None = None
    owner: tuple[int, int] = (-1, -1)
    force: bool = True
    follow: bool = False
    backup: bool = False
    validate: tuple[str, ...] = ()
    checksum: str = ""


Step = tuple[str, str, Callable[[Host, str, str, Options], None]]  # from, to and how


class Copied(NamedTuple):
    path: str
    changes: list[Change]
    error: str = ""


def copy(host: Host, source: str, target: str, options: Options) -> Iterator[Copied]:
    """One result for each file and folder. One that fails does not stop the rest."""
    for old, new, make in _steps(host, source, target, options):
        error = ""
        try:
            make(host, old, new, options)
        except (OSError, Failure) as problem:
            error = describe(problem)
        changes, host.changes = host.changes, []
        yield Copied(new, changes, error)


def _steps(host: Host, source: str, target: str, options: Options) -> Iterator[Step]:
    name = os.path.basename(source)
    if not stat.S_ISDIR(os.stat(source).st_mode):
        is_folder = target.endswith("/") or host.is_dir(target)
        yield source, os.path.join(target, name) if is_folder else target, _file
        return
    if options.checksum:
        raise Failure(f"{source} is a directory", "--checksum is for one file")
    is_contents = name in ("", ".", "..")
    top = (target.rstrip("/") or "/") if is_contents else os.path.join(target, name)
    inside = os.path.realpath(source).rstrip("/") + "/"
    if (host.disk.prefix + host.resolve(top)).startswith(inside):
        raise Failure(f"{top} is inside {source}", "copy it somewhere else")
    steps = _walk(source, top, ())
    if is_contents and host.is_dir(top):  # only what it holds was asked for: its own mode stays
        steps = (step for step in steps if step != (source, top, _folder))
    yield from steps


def _walk(source: str, target: str, above: tuple[str, ...]) -> Iterator[Step]:
    """Links are followed; one that leads nowhere, or round in a circle, is copied as a link."""
    real = os.path.realpath(source)
    circles = any(is_within(folder, real) for folder in above)
    if os.path.islink(source) and (circles or not os.path.exists(source)):
        yield source, target, _link
    elif os.path.isdir(source):
        try:
            names = sorted(os.listdir(source))
        except OSError as error:
            yield source, target, partial(_fail, error)
            return
        yield source, target, _folder
        for name in names:
            yield from _walk(os.path.join(source, name), os.path.join(target, name), (*above, real))
    else:
        yield source, target, _file


def _fail(error: OSError, *_: object) -> None:
    raise error


def _make_parents(host: Host, target: str, options: Options) -> None:
    parent = os.path.dirname(target)
    if not host.exists(parent):
        _make_parents(host, parent, options)
        mode = modes.changed(0o755, options.directory_mode or "755", is_folder=True)
        host.mkdir(parent, mode, options.owner)


def _mode(path: str, old: os.stat_result | None, typed: str | None) -> int:
    """Unless a mode is given, a class that cannot read the source gets no access to the copy."""
    source = os.stat(path)
    is_folder = stat.S_ISDIR(source.st_mode)
    if typed == PRESERVE:
        return stat.S_IMODE(source.st_mode)
    if old and stat.S_IFMT(old.st_mode) == stat.S_IFMT(source.st_mode):
        mode = stat.S_IMODE(old.st_mode)
    elif is_folder:
        mode = source.st_mode & 0o055 | 0o700
    else:
        mode = source.st_mode & 0o644 & ~placing.closed_by_folders(os.stat, os.path.realpath(path))
    if not is_folder:
        mode &= ~placing.closed_by_mode(source.st_mode)
    return modes.changed(mode, typed, is_folder) if typed else mode


def _folder(host: Host, source: str, target: str, options: Options) -> None:
    typed = options.directory_mode or (PRESERVE if options.mode == PRESERVE else None)
    mode = _mode(source, host.stat(target), typed)
    if host.is_dir(target):
        if options.force:
            host.set_access(target, mode, options.owner)
    elif host.exists(target):
        raise Failure("a file is in the way of this directory", "remove it")
    else:
        _make_parents(host, target, options)
        host.mkdir(target, mode, options.owner)


def _link(host: Host, source: str, target: str, options: Options) -> None:
    if options.force or not host.stat(target, follow=False):
        host.symlink(target, os.readlink(source), options.owner)


def _file(host: Host, source: str, target: str, options: Options) -> None:
    info = os.stat(source)
    if not stat.S_ISREG(info.st_mode):
        raise Failure(f"{source} is not a regular file")
    mode = _mode(source, host.stat(target, options.follow), options.mode)

    def validate(draft: str) -> None:
        placing.validate(host, options.validate, draft, not os.stat(draft).st_mode & 0o004)

    with open(source, "rb") as file:
        # Files in /proc and /sys claim a size of 0 or of one page, whatever they hold.
        content = io.BytesIO(file.read()) if info.st_size <= CHUNK else file
        if options.checksum:
            placing.verify(content, options.checksum)
        if options.force or not host.stat(target, options.follow):
            _make_parents(host, target, options)
            check = validate if options.validate and not host.dry else None
            placing.place(
                host, target, content, mode, options.owner,
                backup=options.backup, check=check, follow=options.follow,
            )  # fmt: skip
