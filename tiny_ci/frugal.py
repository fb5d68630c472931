"""Importing a library without the part of its start-up that a boot has no use for.

That part is only put off until its first use, so the library stays whole for a part handler.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any


class _Late:
    """Stands for `make(...)`, which is called only when one of its attributes is wanted."""

    __spec__ = None  # `import` looks at this

    def __init__(self, make: Callable[..., object], *arguments: object, **options: object) -> None:
        self._make: Callable[[], object] = lambda: make(*arguments, **options)

    def __getattr__(self, name: str) -> Any:
        found = vars(self)[name] = getattr(self._make(), name)
        return found


@contextmanager
def late_patterns() -> Iterator[None]:
    """In a `with` block, `re.compile` compiles nothing yet."""
    import re

    compile_now = re.compile
    vars(re)["compile"] = partial(_Late, compile_now)
    try:
        yield
    finally:
        vars(re)["compile"] = compile_now


@contextmanager
def late_module(name: str) -> Iterator[None]:
    """In a `with` block, `import name` loads nothing yet. The block must not use the module."""
    stand_in: Any = _Late(__import__, name)
    sys.modules.setdefault(name, stand_in)
    try:
        yield
    finally:
        if sys.modules[name] is stand_in:
            del sys.modules[name]
