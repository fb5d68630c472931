"""PyYAML, imported without compiling its patterns. That saves a fifth of a first boot's work.

Each is compiled at its first use, and the slowest is for a reader that libyaml replaces.
"""

from __future__ import annotations

import re
from typing import Any

from tiny_ci import late

__all__ = ["yaml"]
_compile = re.compile


class _LatePattern:
    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._arguments, self._options = arguments, options

    def __getattr__(self, name: str) -> Any:
        found = vars(self)[name] = getattr(_compile(*self._arguments, **self._options), name)
        return found


vars(re)["compile"] = _LatePattern
try:
    with late.Module("base64"):  # only for !!binary
        import yaml
finally:
    vars(re)["compile"] = _compile
