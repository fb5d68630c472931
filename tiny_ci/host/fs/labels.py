"""SELinux labels for new files. A draft would keep its folder's label through the rename."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable

from tiny_ci.errors import Failure
from tiny_ci.host import env_file
from tiny_ci.host.fs.disk import Disk
from tiny_ci.host.fs.tree import Tree

ATTRIBUTE = "security.selinux"
RELABEL = "/.autorelabel"
# Our state files inherit the right label, so a quiet boot never loads the policy.
INHERITING = ("/run/cloud-init/", "/var/lib/cloud/")
SELABEL_CTX_FILE, SELABEL_OPT_PATH = 0, 3


class Labels:
    def __init__(self, disk: Disk) -> None:
        self.disk = disk
        self._contexts: str | None = None
        self._look_up: Callable[[str, int], bytes | None] | None = None

    def give(self, path: str, draft: int | str) -> None:
        """Label the draft of `path`: a descriptor, or the real path of a link."""
        if path.startswith(INHERITING) or not self.contexts():
            return
        try:
            self._look_up = self._look_up or _policy(self.disk.prefix + self.contexts())
            follow = isinstance(draft, int)
            kind = stat.S_IFMT(os.stat(draft, follow_symlinks=follow).st_mode)
            if label := self._look_up(path, kind):
                os.setxattr(draft, ATTRIBUTE, label + b"\0", follow_symlinks=follow)
        except (ImportError, OSError) as error:
            if self.disk.prefix or getattr(error, "errno", 0) != errno.ENOTSUP:  # FAT has none
                self.arrange_relabel()

    def arrange_relabel(self) -> None:
        """Have the next boot label everything."""
        if self.contexts():
            os.close(self.disk.descriptor(RELABEL, os.O_WRONLY | os.O_CREAT, 0o644))

    def contexts(self) -> str:
        """The path of the policy's file_contexts; empty if SELinux is off."""
        if self._contexts is None:
            self._contexts = _contexts(Tree(self.disk))
        return self._contexts


def _contexts(tree: Tree) -> str:
    config = env_file.parse(tree.text("/etc/selinux/config"))
    if tree.disk.prefix:
        is_on = config.get("SELINUX", "").lower() in ("enforcing", "permissive")
    else:
        is_on = tree.exists("/sys/fs/selinux/enforce")
    policy = config.get("SELINUXTYPE", "targeted")
    return tree.resolve(f"/etc/selinux/{policy}/contexts/files/file_contexts") if is_on else ""


def _policy(contexts: str) -> Callable[[str, int], bytes | None]:
    try:
        import ctypes
    except ImportError:
        return lambda path, kind: _ask_matchpathcon(contexts, path)

    class Option(ctypes.Structure):
        _fields_ = (("type", ctypes.c_int), ("value", ctypes.c_char_p))

    library = ctypes.CDLL("libselinux.so.1")
    library.selabel_open.restype = ctypes.c_void_p
    option = Option(SELABEL_OPT_PATH, os.fsencode(contexts))
    handle = ctypes.c_void_p(library.selabel_open(SELABEL_CTX_FILE, ctypes.byref(option), 1))
    if not handle:
        raise OSError(errno.EINVAL, "libselinux cannot read it", contexts)

    def look_up(path: str, kind: int) -> bytes | None:
        found = ctypes.c_char_p()
        library.selabel_lookup_raw(handle, ctypes.byref(found), os.fsencode(path), kind)
        label = found.value
        library.freecon(found)
        return label

    return look_up


def _ask_matchpathcon(contexts: str, path: str) -> bytes | None:
    from tiny_ci.host import programs

    try:
        result = programs.execute(["matchpathcon", "-n", "-f", contexts, path])
    except Failure:
        raise OSError(errno.ENOENT, "matchpathcon is not installed") from None
    if result.code:
        raise OSError(errno.EINVAL, "matchpathcon cannot read it", contexts)
    return result.raw.strip() if b":" in result.raw else None
