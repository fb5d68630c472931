"""What a NamedTuple derives from in the installed byte-code.

The real one compiles a constructor for each class on every start. `untyping` does that once.
"""

from __future__ import annotations


def _field(index: int) -> property:
    return property(lambda self: self[index])


class Named(tuple[object, ...]):
    __slots__ = ()
    _fields: tuple[str, ...] = ()

    def __init_subclass__(cls) -> None:
        for index, name in enumerate(cls._fields):
            setattr(cls, name, _field(index))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in zip(self._fields, self))
        return f"{type(self).__name__}({fields})"

    def __getnewargs__(self) -> tuple[object, ...]:
        return tuple(self)

    def _asdict(self) -> dict[str, object]:
        return dict(zip(self._fields, self))

    def _replace(self, **changes: object) -> Named:
        return type(self)(**{**self._asdict(), **changes})
