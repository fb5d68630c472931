"""JSON for the state files.

Importing `json` brings in `re` and `enum`, which would add a quarter to a quiet reboot. So its C
core is called directly. That core is private, so whatever it fails at goes to `json` itself.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


class _Decoding:
    """What the core reads from a `json.JSONDecoder`."""

    strict, object_pairs_hook, array_hook = True, None, None
    parse_int, parse_float, parse_constant = int, float, float

    def __init__(self, object_hook: Callable[[dict[str, Any]], Any] | None) -> None:
        self.object_hook = object_hook


def dumps(data: Any) -> str:
    try:
        core = __import__("_json")
        # No check for cycles, no indent, keys in their own order, none skipped, and NaN allowed.
        options = (None, ": ", ", ", False, False, True)
        return "".join(
            core.make_encoder(None, str, core.encode_basestring_ascii, *options)(data, 0)
        )
    except Exception:
        import json

        return json.dumps(data, default=str)


def loads(text: str, revive: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    """The data, or None if `text` is empty or damaged."""
    if not (text := text.strip()):
        return None
    try:
        data, end = __import__("_json").make_scanner(_Decoding(revive))(text, 0)
        return data if end == len(text) else None
    except Exception:
        import json

    try:
        return json.loads(text, object_hook=revive)
    except (ValueError, RecursionError):
        return None
