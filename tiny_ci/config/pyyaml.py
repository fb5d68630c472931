"""PyYAML, imported in half the time.

Its import compiles a dozen patterns. A boot needs few of them, and never the slowest, which is for
the reader that libyaml stands in for. So each is compiled only when it is first used.
"""

from __future__ import annotations

import re
from typing import Any

__all__ = ["yaml"]

_compile = re.compile


class _LatePattern:
    def __init__(self, pattern: str, flags: int = 0) -> None:
        self._source = pattern, flags

    def __getattr__(self, name: str) -> Any:
        found = vars(self)[name] = getattr(_compile(*self._source), name)
        return found


try:
    vars(re)["compile"] = _LatePattern
    import yaml
finally:
    vars(re)["compile"] = _compile
