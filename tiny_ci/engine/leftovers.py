"""The modules that this boot has left open, so that what depends on them keeps its turn."""

from __future__ import annotations

from typing import NamedTuple

from tiny_ci.host import Host
from tiny_ci.state import codec
from tiny_ci.state.layout import RUN

FILE = f"{RUN}/open-modules.json"


class Leftover(NamedTuple):
    until: str  # what it goes on with later in this boot; empty if it waits for the next boot
    missing: list[str]  # the paths, accounts and packages that it has yet to make


def read(host: Host) -> dict[str, Leftover]:
    return {name: Leftover(*each) for name, each in (codec.loads(host.text(FILE)) or {}).items()}


def record(host: Host, module: str, leftover: Leftover | None) -> None:
    found = {name: list(each) for name, each in read(host).items()}
    if found.pop(module, None) or leftover:
        found.update({module: list(leftover)} if leftover else {})
        host.write_volatile(FILE, codec.dumps(found), 0o600)


def postponed(host: Host) -> dict[str, str]:
    return {name: each.until for name, each in read(host).items() if each.until}
