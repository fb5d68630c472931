"""Reading the machine's files. No path leads out of the root, or through an untrusted link."""

from __future__ import annotations

import errno
import io
import os
import stat
from typing import TYPE_CHECKING, BinaryIO

from tiny_ci.errors import Failure, WrongKindOfFile

if TYPE_CHECKING:
    from tiny_ci.host.fs.disk import Disk

PROGRAM_FOLDERS = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")
KERNEL_TREES = ("/proc/", "/sys/")
MAX_LINKS = 40


def is_within(path: str, folder: str) -> bool:
    """Only the names are compared. A folder is within itself."""
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


class PlantedLink(WrongKindOfFile):
    """A link that an unprivileged user could have pointed anywhere."""


class Tree:
    def __init__(self, disk: Disk) -> None:
        self.disk = disk
        self.trusted = {0, os.geteuid(), os.stat(disk.root).st_uid}
        # A cache of folders whose paths hold no link. Disk follows no link, so a stale entry can
        # fail an operation but not redirect it.
        self.plain_folders: set[str] = set()

    def resolve(self, path: str, follow: bool = True) -> str:
        """`path` with no link in it; without `follow`, its last name may be one."""
        if "\0" in path:
            raise Failure("a path holds a NUL character", "remove it")
        folder, _, last = path.rpartition("/")
        is_plain = folder in self.plain_folders and last not in ("", ".", "..")
        if is_plain and not (follow and self._is_link(path)):  # as most are
            return path
        done, links = "", 0
        todo = path.strip("/").split("/")[::-1]
        while todo:
            name = todo.pop()
            step = f"{done}/{name}"
            if name in ("", ".", ".."):
                done = done.rpartition("/")[0] if name == ".." else done
            elif (todo or follow) and self._is_link(step):
                if (links := links + 1) > MAX_LINKS:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
                target = self._trusted_target(step)
                done = "" if target.startswith("/") else done
                todo += reversed(target.split("/"))
            else:
                done = step
        return done or "/"

    def find(self, path: str, follow: bool = True) -> tuple[str, os.stat_result | None]:
        """The resolved path, and what is there."""
        real = self.resolve(path, follow=False)
        info = self.disk.stat(real)
        if follow and info and stat.S_ISLNK(info.st_mode):
            real = self.resolve(path)
            info = self.disk.stat(real)
        return real, info

    def stat(self, path: str, follow: bool = True) -> os.stat_result | None:
        return self.find(path, follow)[1]

    def exists(self, path: str) -> bool:
        return self.stat(path) is not None

    def is_file(self, path: str) -> bool:
        info = self.stat(path)
        return info is not None and stat.S_ISREG(info.st_mode)

    def is_dir(self, path: str) -> bool:
        info = self.stat(path)
        return info is not None and stat.S_ISDIR(info.st_mode)

    def link(self, path: str) -> str | None:
        """The target of the link at `path`, or None if it is no link."""
        path, info = self.find(path, follow=False)
        return self.disk.link(path)[0] if info and stat.S_ISLNK(info.st_mode) else None

    def names(self, folder: str, starting: str | tuple[str, ...] = "") -> list[str]:
        """A folder's entries, sorted; empty if the folder is missing."""
        try:
            names = self.disk.names(self.resolve(folder))
            return sorted(name for name in names if name.startswith(starting))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def open(self, path: str) -> BinaryIO:
        """Buffered, since a raw `read(size)` may stop short, as it does in /sys."""
        return io.BufferedReader(self._open_raw(path))  # type: ignore[type-var]

    def _open_raw(self, path: str) -> BinaryIO:
        path, info = self.find(path)
        if info is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        self.refuse_planted_hard_link(path, info)
        return self.disk.open(path)

    def read(self, path: str) -> bytes | None:
        try:
            with self._open_raw(path) as file:
                return file.read()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def text(self, path: str) -> str:
        """A file's text, empty if it is missing. Writing it back gives the same bytes."""
        return (self.read(path) or b"").decode(errors="surrogateescape")

    def which(self, program: str) -> str | None:
        """Where the image has `program`."""
        for path in [program] if "/" in program else [f"{f}/{program}" for f in PROGRAM_FOLDERS]:
            info = self.stat(path)
            if info and stat.S_ISREG(info.st_mode) and info.st_mode & 0o111:
                return path
        return None

    def refuse_planted_hard_link(self, path: str, info: os.stat_result | None) -> None:
        if info and info.st_nlink > 1 and stat.S_ISREG(info.st_mode):
            folder = self.disk.stat(os.path.dirname(path))
            is_open = folder and (folder.st_uid not in self.trusted or folder.st_mode & 0o022)
            if folder and is_open and (info.st_uid != folder.st_uid or folder.st_mode & 0o002):
                raise PlantedLink(f"{path} is a hard link that a user could have made", "remove it")

    def _is_link(self, path: str) -> bool:
        info = None if path in self.plain_folders else self.disk.stat(path)
        if info and stat.S_ISDIR(info.st_mode):
            self.plain_folders.add(path)
        return info is not None and stat.S_ISLNK(info.st_mode)

    def _trusted_target(self, link: str) -> str:
        target, owner = self.disk.link(link)
        if owner not in self.trusted and not link.startswith(KERNEL_TREES):
            hint = "remove it, or give it to root with chown -h"
            raise PlantedLink(
                f"{link} is a link that user {owner} made, so it is not followed", hint
            )
        return target
