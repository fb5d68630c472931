"""Hiding the lines that hold a secret, in text that is shown or handed on."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from typing import Any

HIDDEN = "(hidden)"
NAMES = r"(?<!no)passw(?:or)?d|passphrase|secret|token|psk|(?:api|private|preshared|access)[_-]?key"
SECRET_KEY = re.compile(rf"{NAMES}|_private|validation_cert|authorization", re.IGNORECASE)
SECRET_LINE = re.compile(
    rf"(?:{NAMES})[\w-]{{0,40}}[\"']?\s{{0,40}}[:=]"  # a setting
    rf"|(?:--|\b_?)(?:password|token|auth-?key)\s+\S{{4}}\S*(?:\s+-|\s*$)"  # an option, or netrc
    r"|\|\s*(?:sudo\s+)?(?:ch)?passwd|authorization:"
    r"|://[^/\s:@]*:[^/\s]*@"  # a URL's password
    r"|\$(?:1|2[abxy]?|5|6|7|y|gy)\$[^\s$]+\$",  # a hash
    re.IGNORECASE,
)
SHORTEST = 4  # a shorter secret would match lines that have nothing to do with it


def secrets_of(value: Any, is_secret: bool = False) -> Iterator[str]:
    """The passwords and keys that a config holds, line by line."""
    if isinstance(value, dict):
        for key, item in value.items():
            is_setting = key in ("name", "type", "expire", "lock_passwd")
            named = is_secret or bool(SECRET_KEY.search(str(key)))
            yield from secrets_of(item, named and not is_setting)
    elif isinstance(value, list):
        for item in value:
            yield from secrets_of(item, is_secret)
    elif is_secret and isinstance(value, (str, int)):
        for line in map(str.strip, str(value).splitlines()):
            yield from (text for text in (line, line.partition(":")[2]) if len(text) >= SHORTEST)


def masked(lines: list[str], secrets: Collection[str] = ()) -> list[str]:
    """The same number of lines, with HIDDEN in place of each that holds a secret."""
    shown, in_key = [], False
    for line in lines:
        in_key = in_key or ("BEGIN" in line and "PRIVATE KEY" in line)
        hide = in_key or SECRET_LINE.search(line) or any(secret in line for secret in secrets)
        shown.append(HIDDEN if hide else line)
        in_key = in_key and "-----END" not in line
    return shown
