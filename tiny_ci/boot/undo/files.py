"""Giving back the image's files, without following a user's link or entering a data disk."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress

from tiny_ci.boot.undo.records import Saved
from tiny_ci.config.problems import ERROR
from tiny_ci.engine.machine import Machine
from tiny_ci.errors import Failure, Skip, describe
from tiny_ci.host import Host, kernel
from tiny_ci.host.fs.tree import is_within
from tiny_ci.host.packages import package_db
from tiny_ci.host.storage import blocks, fstab
from tiny_ci.state import instances, originals, roots

BARE_ROOT = "/run/tiny-ci-bare-root"  # not in /run/cloud-init, which `clean` empties
SET_ASIDE = (".dpkg-old", ".ucf-old", ".rpmsave", ".rpmorig", ".pacsave")
NOT_INSTALLED = (".dpkg-dist", ".ucf-dist", ".rpmnew", ".pacnew", "-opkg")
METADATA = ("st_mode", "st_uid", "st_gid", "st_size", "st_mtime_ns")


def shares(host: Host) -> set[str]:
    """Where other machines' files are mounted."""
    types = (*fstab.REMOTE_TYPES, "fuse.sshfs", "9p", "virtiofs")
    return {mount.point for mount in kernel.mounts(host) if mount.type in types} - {"/"}


class Undoing:
    """One reset's work on files. Each step fails alone, and what has to stay is named."""

    def __init__(self, machine: Machine, data_disks: list[str], root_only: bool) -> None:
        self.machine, self.host, self.root_only = machine, machine.host, root_only
        self.mounted = kernel.mount_points(self.host)
        self.data_disks = [point for point in data_disks if point in self.mounted]
        self.shares = shares(self.host)
        self.roots = originals.root_devices(self.host)
        self.kept: dict[str, str] = {}  # why each thing stays, by its path or name
        self.spared: dict[str, str] = {}  # files to leave alone, each with the reason
        self.has_failed = False

    def attempt(self, step: Callable[..., object], *arguments: object) -> None:
        try:
            step(*arguments)
        except (OSError, Failure, Skip) as error:
            self.has_failed = True
            if isinstance(error, OSError) and arguments and isinstance(arguments[0], str):
                error.filename = error.filename or arguments[0]
            self.machine.report.problem(ERROR, f"reset: {describe(error)}")

    def lines(self) -> list[str]:
        return [f"kept: {thing} ({why})" for thing, why in self.kept.items()]

    def may_touch(self, path: str, was_away: bool | None = None) -> bool:
        """`was_away` says whether it was off the root filesystem when it was recorded."""
        is_away = originals.device(self.host, path) not in self.roots
        if disk := next((point for point in self.data_disks if is_within(path, point)), ""):
            why = "it is a data disk" if path == disk else f"it is on the data disk at {disk}"
        elif path in self.spared:
            why = self.spared[path]
        elif was_away and not is_away:
            why = "it is on a disk that is not mounted"
        elif was_away is False and is_away:
            why = "a disk has been mounted over it"
        else:
            return not (self.root_only and (is_away or self._goes_with_state(path)))
        if not any(is_within(path, each) for each in self.kept.keys() - {*self.data_disks}):
            self.kept[path] = why
        return False

    def _goes_with_state(self, path: str) -> bool:
        state = self.host.resolve(self.machine.layout.state)
        return is_within(path, state) or roots.is_beside(state, path)

    def remove_if_allowed(self, path: str, was_away: bool | None = None) -> None:
        if self.may_touch(path, was_away):
            self.attempt(self.remove_tree, path)

    def remove_tree(self, top: str) -> None:
        """Remove a tree, except its mounts. A user's folders may be too deep for recursion."""
        host, disk = self.host, self.host.disk
        if not (self._is_reachable(top) and disk.stat(top)):
            return
        mounts = [point for point in sorted(self.mounted) if is_within(point, top)]
        self.kept.update(dict.fromkeys(mounts, "something is mounted there"))
        todo, folders = [top], list[str]()

        def visit(path: str) -> None:
            info = disk.stat(path)
            if info and stat.S_ISDIR(info.st_mode) and not host.dry:  # a plan needs no walk
                todo.extend(f"{path}/{name}" for name in disk.names(path))
                folders.append(path)
            elif info:
                disk.remove(path)

        while todo:
            if (path := todo.pop()) not in mounts:
                self.attempt(visit, path)
        for path in reversed(folders):
            if not disk.names(path):
                disk.remove(path)
        if mounts or disk.stat(top):
            self.kept.setdefault(top, "not all of it can be removed")
        host.unflushed.add(os.path.dirname(top))
        host.changed("directory", top, "removed")

    def give_back(self, paths: dict[str, Saved]) -> None:
        due = [path for path in sorted(paths) if self.may_touch(path, paths[path].was_away)]
        packages: set[str] = set()
        self.attempt(packages.update, self._from_packages({path: paths[path] for path in due}))
        for path in reversed(due):
            if not paths[path].mode and path not in packages:
                self.attempt(self._remove, path)
        for path in due:
            if paths[path].mode and path not in packages:
                self.attempt(self._restore, path, paths[path])
            self.attempt(self._settle_upgrade, path)

    def reach_under_mounts(self, paths: dict[str, Saved], homes: list[str]) -> None:
        """Undo what was written to the root before a disk was mounted over it."""
        host = self.host
        covered = {
            path: saved
            for path, saved in paths.items()
            if not saved.was_away and originals.device(host, path) not in self.roots
        }
        if not (covered and host.running):
            return
        host.changed("directory", "what was written under a mount point", "restored")
        if host.live:
            os.makedirs(BARE_ROOT, 0o700, exist_ok=True)
            host.query(["umount", BARE_ROOT])  # a reset that was killed leaves it
            with host.unreported():
                host.run(["mount", "--bind", "--make-private", "/", BARE_ROOT])
            try:
                bare = Undoing(self.machine._replace(host=Host(BARE_ROOT)), [], root_only=False)
                for home in covered.keys() & homes:
                    bare.remove_tree(home)
                bare.give_back({p: s for p, s in covered.items() if bare.host.disk.stat(p)})
                self.has_failed |= bare.has_failed
            finally:
                host.query(["umount", BARE_ROOT])

    def _from_packages(self, paths: dict[str, Saved]) -> Iterator[str]:
        """A package's newer program stays, and so does its config where the image had none."""
        due = {p for p, saved in paths.items() if not (saved.mode and is_within(p, "/etc"))}
        for path in package_db.as_shipped(self.host, due):
            was_file = stat.S_ISREG(paths[path].mode)
            if not was_file or self.host.read(path) != self.host.read(paths[path].original):
                yield path

    def _settle_upgrade(self, path: str) -> None:
        """A package manager that finds a changed config file puts one version beside the other."""
        host = self.host
        for copy in (path + end for end in (*SET_ASIDE, *NOT_INSTALLED)):
            if instances.is_marked(host, copy) and self._is_reachable(copy):
                if copy.endswith(SET_ASIDE):
                    host.remove(copy)
                else:
                    host.move(copy, path)  # only if the image had none

    def _remove(self, path: str) -> None:
        host = self.host
        if not (self._is_reachable(path) and (info := host.disk.stat(path))):
            return
        if path in self.mounted:
            self.kept.setdefault(path, "something is mounted there")
        elif stat.S_ISDIR(info.st_mode) and host.names(path):
            if not any(is_within(each, path) for each in self.kept):
                self.kept[path] = "it holds files that tiny-ci did not write"
        else:
            if host.running and path in blocks.active_swap(host):
                host.run(["swapoff", path])
            host.remove(path)

    def _restore(self, path: str, saved: Saved) -> None:
        host, (_, mode, *owner) = self.host, saved.value
        if not self._is_reachable(path):
            return
        info = host.disk.stat(path)
        if info and stat.S_ISDIR(info.st_mode) != stat.S_ISDIR(mode):
            self._remove(path)
            if host.disk.stat(path):
                return
        if stat.S_ISDIR(mode):
            host.mkdir(path, 0o700)
            host.set_access(path, stat.S_IMODE(mode), (owner[0], owner[1]))
        elif not self._is_as_saved(path, saved.original):
            host.restore(path, saved.original)

    def _is_as_saved(self, path: str, original: str) -> bool:
        now, then = map(self.host.disk.stat, (path, original))
        if not then:
            raise Failure(f"the image's version of {path} is lost")
        is_alike = now and all(getattr(now, name) == getattr(then, name) for name in METADATA)
        if is_alike and stat.S_ISREG(then.st_mode):
            with suppress(OSError):
                return self.host.read(path) == self.host.read(original)
        return False

    def _is_reachable(self, path: str) -> bool:
        """A recorded path held no link. A user's link in it is removed, since sshd follows it."""
        host, names = self.host, path.split("/")
        for step in ("/".join(names[:count]) for count in range(2, len(names))):
            info = host.disk.stat(step)
            if info and stat.S_ISLNK(info.st_mode):
                folder = host.disk.stat(os.path.dirname(step))
                if folder and {info.st_uid, folder.st_uid} <= host.trusted:
                    self.kept[path] = f"{step} has become a link"
                    return False
                host.remove(step)
        return True
