"""The start of a bundle: it imports our modules from one file of byte-code.

That is a third of the size of loose files, and spares each import its path search.
"""

from __future__ import annotations

import marshal
import os
import sys
import zlib

DICTIONARY_SIZE = 1 << 15  # zlib's, with which the file starts
RAW = -zlib.MAX_WBITS  # with a header, zlib would sum up the dictionary for each module


class Finder:
    def __init__(self, path: str, index: str) -> None:
        """`index` has a line for each module: its name, size and offset, and 1 for a package."""
        self.file, self.index = os.open(path, os.O_RDONLY), index  # it outlives an upgrade
        self.dictionary = os.pread(self.file, DICTIONARY_SIZE, 0)

    def find_spec(self, name: str, path: object, target: object = None) -> object:
        if (start := self.index.find(f"\n{name} ")) < 0:
            return None
        row = self.index[start:].split(maxsplit=4)
        spec_class: type = type(sys.__spec__)  # importlib's ModuleSpec, without importing it
        return spec_class(name, self, loader_state=row[1:3], is_package=row[3] == "1")

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: object) -> None:
        names = vars(module)
        piece = os.pread(self.file, *map(int, names["__spec__"].loader_state))
        exec(marshal.loads(zlib.decompressobj(RAW, self.dictionary).decompress(piece)), names)
