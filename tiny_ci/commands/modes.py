"""Modes as chmod takes them: octal, or symbolic such as `u=rw,go-w`."""

from __future__ import annotations

import re

OCTAL = r"(0o?)?[0-7]{3,4}"
ACTION = r"([-+=])([ugo]|[rwxXst]*)"
CLAUSE = rf"[ugoa]*({ACTION})+"
CLASSES = {"u": 0o4700, "g": 0o2070, "o": 0o1007, "a": 0o7777}
RIGHTS = {"r": 0o444, "w": 0o222, "x": 0o111, "s": 0o6000, "t": 0o1000}
SHIFTS = {"u": 6, "g": 3, "o": 0}
UMASK = 0o022


def is_mode(text: str) -> bool:
    return bool(re.fullmatch(f"{OCTAL}|{CLAUSE}(,{CLAUSE})*", text))


def changed(mode: int, text: str, is_folder: bool) -> int:
    if re.fullmatch(OCTAL, text):
        return int(text, 8)
    for clause in text.split(","):
        who = sum({CLASSES[letter] for letter in re.split("[-+=]", clause)[0].replace("a", "ugo")})
        for sign, letters in re.findall(ACTION, clause):
            if letters in SHIFTS:
                bits = (mode >> SHIFTS[letters] & 7) * 0o111
            else:
                letters = letters.replace("X", "x" if is_folder or mode & 0o111 else "")
                bits = sum({RIGHTS[letter] for letter in letters})
            bits &= who or ~UMASK
            if sign == "=":
                mode &= ~(who or CLASSES["a"])
            mode = mode & ~bits if sign == "-" else mode | bits
    return mode
