"""The one model: devices by id, each with netplan's keys, checked and in one spelling.

Addresses and route targets always have a prefix, gateways are routes, and times are numbers.
"""

from __future__ import annotations

from collections.abc import Iterable
from ipaddress import ip_address, ip_interface
from typing import Any, NamedTuple

from tiny_ci.network.generated import HEADER

Device = dict[str, Any]  # netplan's keys, and `kind`: the section that it would be in
Section = tuple[str, dict[str, Any]]
ETHERNET, WIFI, BOND, BRIDGE, VLAN = "ethernets", "wifis", "bonds", "bridges", "vlans"
EVERYWHERE = {4: "0.0.0.0/0", 6: "::/0"}
FALLBACK_ID = "zz-fallback"  # last in any order, so that every other match comes first


class Network(NamedTuple):
    devices: dict[str, Device]
    extra: dict[str, Any]  # top-level keys that only netplan reads


class File(NamedTuple):
    text: str
    mode: int = 0o644


def fallback() -> Network:
    """DHCP on every wired device. It holds whatever udev calls them, and on other hardware."""
    device = {"kind": ETHERNET, "match": {"name": "e*"}, "dhcp4": True, "dhcp6": True}
    return Network({FALLBACK_ID: device}, {})


def family(address: str) -> int:
    return 6 if ":" in address else 4


def default_route(via: str) -> dict[str, Any]:
    return {"to": EVERYWHERE[family(via)], "via": via}


def fixed_name(id_: str, device: Device) -> str:
    """The device's name, if the config settles it."""
    name: str = device.get("set-name") or device.get("match", {"name": id_}).get("name", "")
    return "" if is_pattern(name) else name


def is_pattern(name: str) -> bool:
    return any(char in name for char in "*?[")


def master_of(network: Network, id_: str) -> tuple[str, Device]:
    masters = (pair for pair in network.devices.items() if id_ in pair[1].get("interfaces", ()))
    return next(masters, ("", {}))


def has_addressing(device: Device) -> bool:
    return any(device.get(key) for key in ("addresses", "dhcp4", "dhcp6", "accept-ra"))


def reaches(device: Device, gateway: str) -> bool:
    subnets = (ip_interface(address).network for address in device.get("addresses", ()))
    return any(ip_address(gateway) in subnet for subnet in subnets)


def mark_distant_gateways(device: Device) -> None:
    """The kernel refuses a gateway outside the device's subnets unless it is called on-link."""
    for route in device.get("routes", ()):
        via = route.get("via")
        if not via or device.get(f"dhcp{family(via)}") or via.startswith("fe80:"):
            continue
        if not reaches(device, via):
            route.setdefault("on-link", True)


def ini(sections: Iterable[Section]) -> str:
    """A list repeats its key. Keys without a value, and sections without keys, are left out."""
    blocks = []
    for title, settings in sections:
        lines = [
            f"{key}={str(item).lower() if isinstance(item, bool) else item}\n"
            for key, value in settings.items()
            for item in (value if isinstance(value, list) else [value])
            if item not in (None, "")
        ]
        if lines:
            blocks.append(f"\n[{title}]\n{''.join(lines)}")
    return HEADER + "".join(blocks)
