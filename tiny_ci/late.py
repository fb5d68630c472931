"""Putting off what libraries do at their import, and no boot needs."""

from __future__ import annotations

import sys
from typing import Any


class Module:
    """In a `with` block, importing `name` gives a stand-in, which loads it at its first use.

    Even `from NAME import function` loads nothing, for the `functions` that are named. Nor does
    the use of an attribute that is `known` beforehand.
    """

    def __init__(self, name: str, *functions: str, **known: object) -> None:
        self.name, self.stand_in = name, type(sys)(name)
        late = {function: self._function(function) for function in functions}
        vars(self.stand_in).update(late, **known, __path__=[], __getattr__=self._get)

    def __enter__(self) -> None:
        parent, _, child = self.name.rpartition(".")
        if sys.modules.setdefault(self.name, self.stand_in) is self.stand_in and parent:
            setattr(__import__(parent), child, self.stand_in)

    def __exit__(self, *_: object) -> None:
        if sys.modules.get(self.name) is self.stand_in:
            del sys.modules[self.name]

    def _get(self, attribute: str) -> Any:
        self.__exit__()
        __import__(self.name)
        return getattr(sys.modules[self.name], attribute)

    def _function(self, name: str) -> Any:
        return lambda *arguments, **options: self._get(name)(*arguments, **options)
