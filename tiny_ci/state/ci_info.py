"""The `ci-info:` tables that a boot prints to the console."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tiny_ci.host.links import Link

if TYPE_CHECKING:
    Entries = Sequence[tuple[int, str, int, str]]

DEVICES = ("Device", "Up", "Address", "Mask", "Scope", "Hw-Address")
ROUTES4 = ("Route", "Destination", "Gateway", "Genmask", "Interface", "Flags")
ROUTES6 = ("Route", "Destination", "Gateway", "Interface", "Flags")


def draw(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """The table's lines, each with its prefix, and no final line break."""
    widths = [max(map(len, column)) for column in zip(header, *rows)]
    rule = "+" + "+".join("-" * (width + 2) for width in widths) + "+"
    head, *body = (
        "| " + " | ".join(cell.center(width) for cell, width in zip(row, widths)) + " |"
        for row in (header, *rows)
    )
    lines = (title.center(len(rule), "+"), rule, head, rule, *body, rule)
    return "\n".join(f"ci-info: {line}" for line in lines)


def network(links: Sequence[Link], addresses: Entries, routes: Entries) -> str:
    names = {}
    devices: list[Sequence[str]] = []
    for link in links:
        index, mac = int(link.read("ifindex") or 0), link.read("address")
        names[index] = link.name
        own = [
            (f"{address}/{prefix}", ".", scope)
            if ":" in address
            else (address, _mask(prefix), scope)
            for owner, address, prefix, scope in addresses
            if owner == index
        ]
        up, shown = str(link.is_up), mac if mac.strip("0:") else "."
        devices += [(link.name, up, *cells, shown) for cells in own or [(".", ".", ".")]]
    four: list[Sequence[str]] = []
    six: list[Sequence[str]] = []
    for index, to, prefix, via in routes:
        name, flags = names.get(index, "."), "UG" if via.strip("0.:") else "U"
        if prefix == (128 if ":" in to else 32):
            flags += "H"
        if ":" in to:
            six.append((str(len(six)), f"{to}/{prefix}", via, name, flags))
        else:
            four.append((str(len(four)), to, via, _mask(prefix), name, flags))
    drawn = [draw("Net device info", DEVICES, devices)]
    if four:
        drawn.append(draw("Route IPv4 info", ROUTES4, four))
    return "\n".join([*drawn, draw("Route IPv6 info", ROUTES6, six)])


def _mask(prefix: int) -> str:
    return ".".join(map(str, (2**32 - 2 ** (32 - prefix)).to_bytes(4, "big")))
