"""Unquoted YAML scalars that remember how they were typed."""

from __future__ import annotations

from typing import Any


class Bare(str):
    """Text such as `off`, `010` or `2.50`, which would not survive YAML's reading of it."""

    meaning: bool | int | float | None

    def __new__(cls, typed: str, meaning: bool | int | float | None = None) -> Bare:
        bare = super().__new__(cls, typed)
        bare.meaning = meaning
        return bare


def as_typed(scalar: object) -> str:
    return str(scalar).lower() if isinstance(scalar, bool) else str(scalar)


def plain(value: Any) -> Any:
    """`value` as any other YAML reader would have it, for handing on to another program."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return value.meaning if isinstance(value, Bare) else value
