"""A host that leaves some paths as they are, for `clean --keep`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tiny_ci.host import Host


class Sparing(Host):
    def __init__(self, root: str, dry: bool, kept: Iterable[str]) -> None:
        super().__init__(root, dry)
        self.kept = {
            self.resolve(path, follow).rstrip("/") + "/"
            for path in kept
            for follow in (True, False)
        }

    def spares(self, path: str) -> bool:
        return bool(self.kept) and f"{self.resolve(path, False)}/".startswith(tuple(self.kept))

    def write(self, path: str, *arguments: Any, **options: Any) -> bool:
        return not self.spares(path) and super().write(path, *arguments, **options)

    def symlink(self, path: str, *arguments: Any, **options: Any) -> bool:
        return not self.spares(path) and super().symlink(path, *arguments, **options)

    def remove(self, path: str) -> bool:
        if self.spares(path):
            return False
        if any(each.startswith(f"{self.resolve(path, False)}/") for each in self.kept):
            removed = [self.remove(f"{path}/{name}") for name in self.names(path)]
            return any(removed)
        return super().remove(path)
