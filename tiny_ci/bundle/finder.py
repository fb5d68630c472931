"""The start of a bundle: it imports our modules from one file of byte-code.

That is a third of the size of loose files, and spares each import its path search.
"""

from __future__ import annotations

import marshal
import os
import sys
import zlib

DICTIONARY_SIZE = 1 << 15  # zlib's, with which the file starts


class Finder:
    def __init__(self, path: str, index: dict[str, tuple[int, int, bool]]) -> None:
        """`index` has each module's size and offset in the file, and whether it is a package."""
        self.file, self.index = os.open(path, os.O_RDONLY), index  # it outlives an upgrade
        self.dictionary = os.pread(self.file, DICTIONARY_SIZE, 0)

    def find_spec(self, name: str, path: object, target: object = None) -> object:
        if name not in self.index:
            return None
        spec_class: type = type(sys.__spec__)  # importlib's ModuleSpec, without importing it
        return spec_class(name, self, is_package=self.index[name][2])

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: object) -> None:
        size, offset, _ = self.index[vars(module)["__name__"]]
        piece = os.pread(self.file, size, offset)
        code = marshal.loads(zlib.decompressobj(zdict=self.dictionary).decompress(piece))
        exec(code, vars(module))
