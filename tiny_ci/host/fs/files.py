"""Writing files. Each method changes only what differs, and returns whether it did."""

from __future__ import annotations

import errno
import io
import os
import stat
from collections.abc import Callable
from typing import BinaryIO

from tiny_ci.errors import WrongKindOfFile
from tiny_ci.host.fs.change import Change, Watch
from tiny_ci.host.fs.disk import CHUNK, KEEP, Disk, Owner
from tiny_ci.host.fs.tree import KERNEL_TREES, Tree

LARGEST_DIFF = 1 << 20
OWNER_NEEDS_ROOT = "changing an owner needs root"


class Files(Tree):
    def __init__(self, disk: Disk, dry: bool) -> None:
        super().__init__(disk)
        self.dry = dry
        self.privileged = dry or os.geteuid() == 0  # a dry run shows what root would do
        self.changes: list[Change] = []
        self.unflushed: set[str] = set()

    def changed(self, kind: str, subject: str, detail: str = "") -> Change:
        if kind not in ("file", "directory") or detail == "removed":
            self.plain_folders.clear()
        self.changes.append(Change(kind, subject, detail))
        return self.changes[-1]

    def skipped(self, kind: str, subject: str, reason: str) -> Change:
        self.changes.append(Change(kind, subject, reason, skipped=True))
        return self.changes[-1]

    def watching(self) -> Watch:
        return Watch(self.changes, hide=False)

    def unreported(self) -> Watch:
        """Leave a `with` block's changes out of the report."""
        return Watch(self.changes, hide=True)

    def write(
        self,
        path: str,
        content: str | bytes | BinaryIO,
        mode: int | None = None,
        owner: Owner = KEEP,
        *,
        new_mode: int = 0o644,
        check: Callable[[str], None] | None = None,
        follow: bool = True,
    ) -> bool:
        """Make `path` a file with this content. Missing folders are made, for `owner`.

        Without `mode`, a file keeps its mode and a new one gets `new_mode`; -1 in `owner` keeps
        that part. `check` gets the real path of the finished draft, and raises to refuse it.
        Without `follow`, a link at `path` is replaced.
        """
        source = _stream(content)
        real, old = self.find(path, follow)
        if old and stat.S_ISDIR(old.st_mode):
            raise WrongKindOfFile(f"{path} is a directory", "name a file")
        if old and not stat.S_ISLNK(old.st_mode) and _is_special(real, old):
            return self._write_special(real, source, old)
        old = old if old and stat.S_ISREG(old.st_mode) else None
        self.refuse_planted_hard_link(real, old)
        if mode is None:
            mode = stat.S_IMODE(old.st_mode) if old else new_mode
        if old and self._has_content(real, old, source):
            return self.set_access(real, mode, owner)
        owner = self._allowed_owner(path, owner)
        self._make_parents(real, owner)
        before = self._diff_content(real)
        owner = _full_owner(owner, old) if self.privileged else KEEP
        self._put(real, source, mode, owner, old, check)
        change = self._record("file", real, "updated" if old else "created")
        change.before, change.after = before, self._diff_content(real)
        return True

    def set_access(self, path: str, mode: int | None = None, owner: Owner = KEEP) -> bool:
        real, old = self.find(path)
        if old is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        self.refuse_planted_hard_link(real, old)
        old_mode, old_owner = stat.S_IMODE(old.st_mode), (old.st_uid, old.st_gid)
        mode = old_mode if mode is None else mode
        owner = _full_owner(self._allowed_owner(path, owner), old)
        differences = [f"mode {old_mode:04o} to {mode:04o}"] if mode != old_mode else []
        if owner != old_owner:
            differences.append("owner {}:{} to {}:{}".format(*old_owner, *owner))
        if differences:
            self.disk.set_access(real, mode, owner)
            kind = "directory" if stat.S_ISDIR(old.st_mode) else "file"
            self._record(kind, real, ", ".join(differences))
        return bool(differences)

    def mkdir(self, path: str, mode: int = 0o755, owner: Owner = KEEP) -> bool:
        """Make a folder if it is missing; one that is there keeps its mode and owner."""
        real, old = self.find(path)
        if old and stat.S_ISDIR(old.st_mode):
            return False
        self._make_parents(real, KEEP)
        self._make_folder(real, mode, self._allowed_owner(path, owner))
        return True

    def symlink(self, path: str, target: str, owner: Owner = KEEP) -> bool:
        if self.link(path) == target:
            return False
        real = self.resolve(path, follow=False)
        self._make_parents(real, KEEP)
        self.disk.make_link(real, target, self._allowed_owner(path, owner))
        self._record("link", real, f"to {target}")
        return True

    def remove(self, path: str) -> bool:
        """Remove a file, a link, or a folder with all that it holds."""
        real, old = self.find(path, follow=False)
        if old:
            self._remove_tree(real)
            self._record("directory" if stat.S_ISDIR(old.st_mode) else "file", real, "removed")
        return old is not None

    def move(self, path: str, target: str) -> bool:
        """Within one filesystem, and only if nothing is at `target`."""
        (real, info), (new, taken) = self.find(path, False), self.find(target, False)
        if not info or taken:
            return False
        self._make_parents(new, KEEP)
        self.disk.move(real, new)
        self.plain_folders.clear()
        self._record("directory" if stat.S_ISDIR(info.st_mode) else "file", new, f"was {real}")
        return True

    def restore(self, path: str, original: str) -> None:
        """Put a copy of the file or link `original` at `path`, which holds no link."""
        self._make_parents(path, KEEP)
        try:
            self.disk.clone(original, path)
        except OSError as error:
            info = self.disk.stat(original)
            if not info or error.errno not in (errno.EBUSY, errno.EROFS):  # as a bind mount gives
                raise
            with self.disk.open(original) as file, self.unreported():
                self.write(path, file, stat.S_IMODE(info.st_mode), (info.st_uid, info.st_gid))
        self._record("file", path, "restored")

    def write_volatile(
        self, path: str, content: str | bytes, mode: int = 0o644, owner: Owner = KEEP
    ) -> None:
        """Write a file that is safe to lose. The write is neither reported nor flushed."""
        real, owner = self.resolve(path), owner if self.privileged else KEEP
        self.disk.put(real, _stream(content), mode, owner, replacing=False)

    def discard(self, *paths: str) -> None:
        """Remove files without reporting it, and ignore errors."""
        for path in paths:
            try:
                real, info = self.find(path, follow=False)
                if info:
                    self.disk.remove(real)
            except OSError:
                continue

    def flush_names(self, folder: str) -> None:
        """Put on disk which files a folder holds."""
        self.disk.fsync(self.resolve(folder))

    def append(self, path: str, content: str, mode: int, durable: bool = False) -> None:
        """Add to a log or a ledger."""
        self.disk.append(self.resolve(path), content.encode(errors="replace"), mode, durable)

    def flush(self) -> None:
        """Put every change so far on disk, with one syncfs for each filesystem."""
        found = (self.find(folder) for folder in ([] if self.dry else sorted(self.unflushed)))
        for path in {info.st_dev: path for path, info in found if info}.values():
            self.disk.flush_filesystem(path)
        self.unflushed = set()

    def _put(
        self,
        path: str,
        source: BinaryIO,
        mode: int,
        owner: Owner,
        old: os.stat_result | None,
        check: Callable[[str], None] | None,
    ) -> None:
        try:
            self.disk.put(path, source, mode, owner, replacing=bool(old), check=check)
        except OSError as error:
            # A bind mount cannot be renamed over, and may lie in a read-only folder.
            is_mount = error.errno == errno.EBUSY or (error.errno == errno.EROFS and not check)
            if not (old and is_mount):
                raise
            self.disk.set_access(path, mode, owner)
            self.disk.overwrite(path, source)

    def _write_special(self, path: str, source: BinaryIO, old: os.stat_result) -> bool:
        if self.disk.prefix:
            self.skipped("setting", path, "an image tree has no devices or kernel")
            return False
        if not stat.S_ISREG(old.st_mode) and old.st_uid not in self.trusted:
            raise WrongKindOfFile(f"{path} is a device or pipe of user {old.st_uid}", "remove it")
        source.seek(0)
        is_readable = stat.S_ISREG(old.st_mode) and old.st_mode & 0o400
        if is_readable and (self.read(path) or b"").split() == source.read().split():
            return False
        self.disk.overwrite(path, source)
        self.changed("setting", path, "written")
        return True

    def _has_content(self, path: str, old: os.stat_result, source: BinaryIO) -> bool:
        if source.seek(0, os.SEEK_END) != old.st_size:
            return False
        source.seek(0)
        with self.disk.open(path) as file:
            while chunk := source.read(CHUNK):
                if file.read(CHUNK) != chunk:
                    return False
        return True

    def _diff_content(self, path: str) -> bytes | None:
        """The content for a dry run's diff, unless it is private or too large."""
        if not self.dry:
            return None
        info = self.disk.stat(path)
        if not (info and stat.S_ISREG(info.st_mode)):
            return b""
        return self.read(path) if info.st_mode & 0o004 and info.st_size <= LARGEST_DIFF else None

    def _allowed_owner(self, path: str, owner: Owner) -> Owner:
        if self.privileged:
            return owner
        if owner[0] not in (-1, 0, os.geteuid()) or owner[1] not in (-1, 0, os.getegid()):
            self.skipped("file", path, OWNER_NEEDS_ROOT)
        return KEEP

    def _make_parents(self, path: str, owner: Owner) -> None:
        parent = path.rpartition("/")[0] or "/"
        if not self.disk.stat(parent):
            self._make_parents(parent, owner)
            self._make_folder(parent, 0o755, owner)

    def _make_folder(self, path: str, mode: int, owner: Owner) -> None:
        self.disk.make_folder(path, mode, owner)
        self._record("directory", path, "created")

    def _remove_tree(self, path: str) -> None:
        info = self.disk.stat(path)
        for name in self.disk.names(path) if info and stat.S_ISDIR(info.st_mode) else ():
            self._remove_tree(f"{path}/{name}")
        self.disk.remove(path)

    def _record(self, kind: str, path: str, detail: str) -> Change:
        if not path.startswith("/run/"):
            self.unflushed.add(path.rpartition("/")[0] or "/")
        return self.changed(kind, path, detail)


def _stream(content: str | bytes | BinaryIO) -> BinaryIO:
    if isinstance(content, str):
        content = content.encode(errors="surrogateescape")
    return io.BytesIO(content) if isinstance(content, bytes) else content


def _is_special(path: str, info: os.stat_result) -> bool:
    return path.startswith(KERNEL_TREES) or not stat.S_ISREG(info.st_mode)


def _full_owner(owner: Owner, old: os.stat_result | None) -> Owner:
    if old is None:
        return owner
    return old.st_uid if owner[0] < 0 else owner[0], old.st_gid if owner[1] < 0 else owner[1]
