"""File operations on the real disk, for paths that hold no link.

Every operation walks down from the root through descriptors and follows nothing, so a link that
is planted after a path was resolved makes it fail instead of leading somewhere else.
"""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable
from typing import BinaryIO

from tiny_ci.errors import WrongKindOfFile
from tiny_ci.host import libc
from tiny_ci.host.fs import attributes

Owner = tuple[int, int]

KEEP = (-1, -1)  # as an owner
CHUNK = 1 << 16
# A draft is the temporary file that is renamed into place. sudo, sshd, systemd and apt ignore it.
DRAFT_SUFFIX = ".tiny-ci~"
FOLDER_FLAGS = os.O_PATH | os.O_NOFOLLOW | os.O_DIRECTORY
NO_FOLLOW = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


class _Parent:
    """`with` gives a descriptor of the parent folder of `path`, and the file's name."""

    def __init__(self, root: str, path: str) -> None:
        self.root, self.path = root, path

    def __enter__(self) -> tuple[int, str]:
        *steps, name = self.path.split("/")[1:]
        self.folder = os.open(self.root, FOLDER_FLAGS)
        try:
            for step in steps:
                above, self.folder = self.folder, os.open(step, FOLDER_FLAGS, dir_fd=self.folder)
                os.close(above)
        except OSError as error:
            self.__exit__(None, error, None)
            raise
        return self.folder, name or "."

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        os.close(self.folder)
        if isinstance(error, OSError):
            error.filename, error.filename2 = self.path, None


class Recorder:
    """Hears of each change just before it is made. This one keeps nothing."""

    def keep(self, path: str, stays: bool = False) -> None:
        """`path` is about to be made, replaced or removed; or changed in place, if it `stays`."""

    def keep_accounts(self) -> None:
        """A tool is about to change the account files."""

    def note(self, topic: str, name: str, value: object = None) -> None:
        """A tool is about to make this user, group or home, or to change this service."""


class Disk:
    def __init__(self, root: str) -> None:
        self.root = root
        self.prefix = root.rstrip("/")
        self.draft_suffix = DRAFT_SUFFIX
        self.label: Callable[[str, int | str], None] = lambda path, draft: None  # see `Labels`
        self.recorder = Recorder()

    def stat(self, path: str) -> os.stat_result | None:
        try:
            return os.lstat(self.prefix + path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            error.filename = path
            raise

    def link(self, path: str) -> tuple[str, int]:
        """A link's target and its owner, read from one and the same link."""
        with _Parent(self.root, path) as (folder, name):
            link = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
            try:
                return os.readlink("", dir_fd=link), os.fstat(link).st_uid
            finally:
                os.close(link)

    def descriptor(self, path: str, flags: int, mode: int = 0o600) -> int:
        with _Parent(self.root, path) as (folder, name):
            return os.open(name, flags | NO_FOLLOW, mode, dir_fd=folder)

    def open(self, path: str) -> BinaryIO:
        descriptor = self.descriptor(path, os.O_RDONLY)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise WrongKindOfFile(f"{path} is not a regular file")
        return open(descriptor, "rb", buffering=0)

    def names(self, path: str) -> list[str]:
        descriptor = self.descriptor(path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            return os.listdir(descriptor)
        finally:
            os.close(descriptor)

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
        """Write a whole draft beside `path`, and rename it."""
        with _Parent(self.root, path) as (folder, name):
            draft = self._clear_draft(folder, name)
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            descriptor = os.open(draft, flags, 0o600, dir_fd=folder)
            try:
                _copy(descriptor, content)
                _set_owner(descriptor, owner)
                if replacing:
                    attributes.carry_over(self.prefix + path, descriptor, mode)
                else:
                    self.label(path, descriptor)
                _set_mode(descriptor, mode)
                if check:
                    check(f"{self.prefix}{os.path.dirname(path).rstrip('/')}/{draft}")
                if replacing:
                    os.fsync(descriptor)
                self.recorder.keep(path)
                os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
            except BaseException:
                self._clear_draft(folder, name)
                raise
            finally:
                os.close(descriptor)

    def overwrite(self, path: str, content: BinaryIO) -> None:
        """Write in place: for a bind mount, a device or a kernel setting."""
        descriptor = self.descriptor(path, os.O_WRONLY)
        try:
            os.set_blocking(descriptor, True)
            size = _copy(descriptor, content)
            info = os.fstat(descriptor)
            if stat.S_ISREG(info.st_mode) and info.st_blocks:
                os.ftruncate(descriptor, size)
                os.fsync(descriptor)
        finally:
            os.close(descriptor)

    def append(self, path: str, content: bytes, mode: int, durable: bool) -> None:
        descriptor = self.descriptor(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, mode)
        try:
            _write_all(descriptor, content)
            if durable:
                os.fsync(descriptor)
        finally:
            os.close(descriptor)

    def set_access(self, path: str, mode: int, owner: Owner) -> None:
        self.recorder.keep(path, stays=True)
        descriptor = self.descriptor(path, os.O_RDONLY)
        try:
            # Drop permissions first, so that neither the old nor the new owner gets too many.
            _set_mode(descriptor, mode & os.fstat(descriptor).st_mode & 0o777)
            _set_owner(descriptor, owner)
            _set_mode(descriptor, mode)
        finally:
            os.close(descriptor)

    def give(self, path: str, owner: Owner, info: os.stat_result) -> None:
        """Change the owner of any kind of file, which keeps its setuid and setgid bits."""
        with _Parent(self.root, path) as (folder, name):
            os.chown(name, *owner, dir_fd=folder, follow_symlinks=False)
        if stat.S_ISREG(info.st_mode) and info.st_mode & (stat.S_ISUID | stat.S_ISGID):
            self.set_access(path, stat.S_IMODE(info.st_mode), owner)

    def set_time(self, path: str, seconds: int) -> None:
        with _Parent(self.root, path) as (folder, name):
            os.utime(name, (seconds, seconds), dir_fd=folder, follow_symlinks=False)

    def make_folder(self, path: str, mode: int, owner: Owner) -> None:
        self.recorder.keep(path)
        with _Parent(self.root, path) as (folder, name):
            draft = self._clear_draft(folder, name)
            os.mkdir(draft, 0o700, dir_fd=folder)
            descriptor = os.open(draft, os.O_RDONLY | os.O_DIRECTORY | NO_FOLLOW, dir_fd=folder)
            try:
                _set_owner(descriptor, owner)
                _set_mode(descriptor, mode | os.fstat(descriptor).st_mode & stat.S_ISGID)
                self.label(path, descriptor)
            finally:
                os.close(descriptor)
            os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)

    def make_link(self, path: str, target: str, owner: Owner) -> None:
        with _Parent(self.root, path) as (folder, name):
            draft = self._clear_draft(folder, name)
            os.symlink(target, draft, dir_fd=folder)
            if owner != KEEP:
                os.chown(draft, *owner, dir_fd=folder, follow_symlinks=False)
            self.label(path, f"/proc/self/fd/{folder}/{draft}")
            self.recorder.keep(path)
            os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)

    def add_link(self, path: str, target: str) -> bool:
        """Make a link in a folder of our own, unless the name is taken."""
        try:
            os.symlink(target, self.prefix + path)
        except FileExistsError:
            return False
        return True

    def add_name(self, path: str, other: str) -> bool:
        """Give a file a second name in a folder of our own, if both are on one mount."""
        with _Parent(self.root, path) as (folder, name):
            try:
                os.link(name, self.prefix + other, src_dir_fd=folder, follow_symlinks=False)
            except OSError:
                return False
        return True

    def clone(self, source: str, path: str) -> None:
        """Copy a file or a link with its mode, owner, extended attributes and times."""
        info = os.lstat(self.prefix + source)
        owner = info.st_uid, info.st_gid
        if stat.S_ISLNK(info.st_mode):
            self.make_link(path, self.link(source)[0], owner)
            return

        with self.open(source) as file, _Parent(self.root, path) as (folder, name):
            draft = self._clear_draft(folder, name)
            descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
            try:
                _copy(descriptor, file)
                _set_owner(descriptor, owner)
                attributes.carry_over(self.prefix + source, descriptor, info.st_mode)
                _set_mode(descriptor, stat.S_IMODE(info.st_mode))
                os.utime(descriptor, ns=(info.st_atime_ns, info.st_mtime_ns))
                os.fsync(descriptor)
                os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
            finally:
                os.close(descriptor)
                self._clear_draft(folder, name)

    def move(self, path: str, target: str) -> None:
        self.recorder.keep(path, stays=True)
        self.recorder.keep(target)
        with _Parent(self.root, path) as (folder, name), _Parent(self.root, target) as (to, new):
            os.rename(name, new, src_dir_fd=folder, dst_dir_fd=to)

    def remove(self, path: str) -> None:
        """Remove a file, a link or an empty folder."""
        self.recorder.keep(path)
        with _Parent(self.root, path) as (folder, name):
            _remove(folder, name)

    def fsync(self, path: str, flags: int = os.O_RDONLY) -> None:
        descriptor = self.descriptor(path, flags)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

    def flush_filesystem(self, path: str) -> None:
        descriptor = self.descriptor(path, os.O_RDONLY)
        try:
            libc.call("syncfs", descriptor)
        except ImportError:  # a cut-down Python has no other way to call it
            os.sync()
        except OSError as error:
            error.filename = path
            raise
        finally:
            os.close(descriptor)

    def _clear_draft(self, folder: int, name: str) -> str:
        draft = f".{name[:50]}{self.draft_suffix}"
        try:
            _remove(folder, draft)
        except FileNotFoundError:
            pass
        return draft


def _remove(folder: int, name: str) -> None:
    try:
        os.unlink(name, dir_fd=folder)
    except IsADirectoryError:
        os.rmdir(name, dir_fd=folder)


def _copy(descriptor: int, content: BinaryIO) -> int:
    content.seek(0)
    while chunk := content.read(CHUNK):
        _write_all(descriptor, chunk)
    return content.tell()


def _write_all(descriptor: int, content: bytes) -> None:
    while content:
        content = content[os.write(descriptor, content) :]


def _set_owner(descriptor: int, owner: Owner) -> None:
    if owner != KEEP:
        info = os.fstat(descriptor)
        if owner[0] not in (-1, info.st_uid) or owner[1] not in (-1, info.st_gid):
            os.fchown(descriptor, *owner)


def _set_mode(descriptor: int, mode: int) -> None:
    try:
        os.fchmod(descriptor, mode)
    except OSError as error:
        # FAT has no modes, and refuses even root.
        if error.errno not in (errno.EPERM, errno.ENOTSUP) or os.geteuid() != 0:
            raise
