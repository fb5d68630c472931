"""Putting on disk all that was written to some filesystems, while other work goes on."""

from __future__ import annotations

import os
from collections.abc import Callable
from threading import Thread

from tiny_ci.host.fs.tree import Tree


class Flush:
    """One syncfs for each filesystem that holds one of `folders`. It begins at once."""

    def __init__(self, tree: Tree, folders: set[str]) -> None:
        self.folders = folders
        self.failure: OSError | None = None
        opened: dict[int, tuple[str, int]] = {}
        for folder in sorted(folders):
            try:
                path, info = tree.find(folder)
                if info and info.st_dev not in opened:
                    opened[info.st_dev] = path, tree.disk.descriptor(path, os.O_RDONLY)
            except OSError as error:
                self.failure = error
        self.thread = Thread(target=self._sync, args=(_load_syncfs(), dict(opened.values())))
        try:
            self.thread.start()
        except RuntimeError:  # old container runtimes refuse threads
            self.thread.run()

    def wait(self) -> None:
        if self.thread.is_alive():
            self.thread.join()
        if self.failure:
            raise self.failure

    def _sync(self, syncfs: Callable[[int], int | None], descriptors: dict[str, int]) -> None:
        for path, descriptor in descriptors.items():
            if number := syncfs(descriptor):
                self.failure = OSError(number, os.strerror(number), path)
            os.close(descriptor)


def _load_syncfs() -> Callable[[int], int | None]:
    """A function that flushes a descriptor's filesystem, and gives an errno if that fails."""
    try:
        core = __import__("_ctypes")  # the rest of ctypes would take three times as long to load
        flags = {"_flags_": core.FUNCFLAG_CDECL | core.FUNCFLAG_USE_ERRNO}
        syncfs = type("Function", (core.CFuncPtr,), flags)(core.dlsym(core.dlopen(None), "syncfs"))
    except (ImportError, AttributeError, OSError):
        return lambda descriptor: os.sync()
    return lambda descriptor: core.get_errno() if syncfs(descriptor) else None
