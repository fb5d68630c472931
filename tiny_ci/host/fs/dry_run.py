"""The disk of a dry run: writes stay in memory, and later reads see them."""

from __future__ import annotations

import errno
import io
import os
import stat
from collections.abc import Callable
from typing import BinaryIO, NamedTuple, TypeVar

from tiny_ci.errors import Skip, WrongKindOfFile
from tiny_ci.host.fs.disk import Disk, Owner

LARGEST_KEPT = 16 << 20  # a larger file is remembered by its size alone
Result = TypeVar("Result")


class Planned(NamedTuple):
    mode: int
    owner: Owner
    size: int = 0
    content: bytes | None = None  # None: as on the real disk


class Unreadable(PermissionError, Skip):
    """A dry run without root skips the files that it cannot read."""

    def __str__(self) -> str:
        return f"this user cannot read {self.filename}"


def _read_or_skip(read: Callable[[str], Result], path: str) -> Result:
    try:
        return read(path)
    except PermissionError as error:
        raise Unreadable(error.errno, error.strerror, path) from None


class DryRunDisk(Disk):
    def __init__(self, root: str) -> None:
        super().__init__(root)
        self.planned: dict[str, Planned | None] = {}
        self.emptied: tuple[str, ...] = ()  # folders that were removed with all that they held
        self.largest_kept = LARGEST_KEPT
        self.stand_in_for_root: int | None = None  # this user's files count as root's

    def stat(self, path: str) -> os.stat_result | None:
        if path not in self.planned:
            info = None if path.startswith(self.emptied) else _read_or_skip(super().stat, path)
            if info and info.st_uid == self.stand_in_for_root:
                times = {"st_mtime_ns": info.st_mtime_ns, "st_ctime_ns": info.st_ctime_ns}
                return os.stat_result((*info[:4], 0, 0, *info[6:]), times)
            return info
        plan = self.planned[path]
        return plan and os.stat_result((plan.mode, 0, 0, 1, *plan.owner, plan.size, 0, 0, 0))

    def link(self, path: str) -> tuple[str, int]:
        plan = self.planned.get(path)
        return (os.fsdecode(plan.content or b""), plan.owner[0]) if plan else super().link(path)

    def open(self, path: str) -> BinaryIO:
        plan = self.planned.get(path)
        if plan and plan.content is not None:
            return io.BytesIO(plan.content)
        if self.stat(path) is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        if plan and not stat.S_ISREG(plan.mode):
            raise WrongKindOfFile(f"{path} is not a regular file")
        return _read_or_skip(super().open, path)

    def names(self, path: str) -> list[str]:
        names = set(_read_or_skip(super().names, path) if super().stat(path) else ())
        names.update(os.path.basename(p) for p in self.planned if os.path.dirname(p) == path)
        return [name for name in names if self.stat(os.path.join(path, name))]

    def put(
        self,
        path: str,
        content: BinaryIO,
        mode: int,
        owner: Owner,
        *,
        replacing: bool,
        check: Callable[[str], None] | None = None,
    ) -> None:
        size = content.seek(0, os.SEEK_END)
        content.seek(0)
        kept = content.read() if size <= self.largest_kept else b""
        if check:
            from tempfile import TemporaryFile

            with TemporaryFile(buffering=0) as draft:
                draft.write(kept)
                check(f"/proc/{os.getpid()}/fd/{draft.fileno()}")
        self._plan(path, stat.S_IFREG | mode, owner, size, kept)

    def overwrite(self, path: str, content: BinaryIO) -> None:
        """A device or a kernel setting does not read back what was written."""

    def append(self, path: str, content: bytes, mode: int, durable: bool) -> None:
        """Only logs and ledgers are appended to, and a dry run keeps neither."""

    def set_access(self, path: str, mode: int, owner: Owner) -> None:
        info, plan = self.stat(path), self.planned.get(path)
        if info:
            kind = stat.S_IFMT(info.st_mode)
            self._plan(path, kind | mode, owner, info.st_size, plan.content if plan else None)

    def make_folder(self, path: str, mode: int, owner: Owner) -> None:
        self._plan(path, stat.S_IFDIR | mode, owner, 0, None)

    def make_link(self, path: str, target: str, owner: Owner) -> None:
        self._plan(path, stat.S_IFLNK | 0o777, owner, 0, os.fsencode(target))

    def add_link(self, path: str, target: str) -> bool:
        if is_free := not self.stat(path):
            self.make_link(path, target, (0, 0))
        return is_free

    def clone(self, source: str, path: str) -> None:
        info = self.stat(source)
        if info and stat.S_ISLNK(info.st_mode):
            self.make_link(path, self.link(source)[0], (info.st_uid, info.st_gid))
        elif info:
            with self.open(source) as file:
                owner = info.st_uid, info.st_gid
                self.put(path, file, stat.S_IMODE(info.st_mode), owner, replacing=False)

    def move(self, path: str, target: str) -> None:
        """What a folder holds is not read back in its new place."""
        if info := self.stat(path):
            self._plan(target, info.st_mode, (info.st_uid, info.st_gid), 0, b"")
            self.planned[path] = None

    def remove(self, path: str) -> None:
        if (info := self.stat(path)) and stat.S_ISDIR(info.st_mode) and self.names(path):
            self.emptied += (f"{path}/",)
        self.planned[path] = None

    def fsync(self, path: str, flags: int = os.O_RDONLY) -> None:
        """Nothing was written."""

    def _plan(self, path: str, mode: int, owner: Owner, size: int, content: bytes | None) -> None:
        parent = self.stat(os.path.dirname(path))
        if parent and not stat.S_ISDIR(parent.st_mode):
            raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), path)
        self.planned[path] = Planned(mode, (max(owner[0], 0), max(owner[1], 0)), size, content)
