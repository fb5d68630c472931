"""The one model: devices by id, each with netplan's keys, checked and in one spelling.

Addresses and route targets always have a prefix, gateways are routes, and times are numbers.
Four keys are not netplan's: `kind` (the device's section), `infiniband`, `address-options` (each
address's label and lifetime) and `present-name` (of a device that has no permanent MAC address).
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from ipaddress import ip_address, ip_interface
from typing import Any, NamedTuple, Optional
from urllib.parse import quote

from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.network.generated import HEADER

Device = dict[str, Any]
Changed = dict[str, Optional[bytes]]  # each file that was written or removed, and what it held
Section = tuple[str, dict[str, Any]]
ETHERNET, WIFI, BOND, BRIDGE, VLAN = "ethernets", "wifis", "bonds", "bridges", "vlans"
TUNNEL, VRF, DUMMY, VETH = "tunnels", "vrfs", "dummy-devices", "virtual-ethernets"
EVERYWHERE = {4: "0.0.0.0/0", 6: "::/0"}
OFFLOADS = {  # and systemd's names for them
    "receive-checksum-offload": "ReceiveChecksumOffload",
    "transmit-checksum-offload": "TransmitChecksumOffload",
    "tcp-segmentation-offload": "TCPSegmentationOffload",
    "tcp6-segmentation-offload": "TCP6SegmentationOffload",
    "generic-segmentation-offload": "GenericSegmentationOffload",
    "generic-receive-offload": "GenericReceiveOffload",
    "large-receive-offload": "LargeReceiveOffload",
}
OWN_KEYS = ("kind", "infiniband", "address-options", "present-name")
FALLBACK_ID = "zz-fallback"  # last in any order, so that every other match comes first


class Network:
    def __init__(self, devices: dict[str, Device] | None = None) -> None:
        self.devices = devices or {}
        self.extra: dict[str, Any] = {}  # top-level keys that only netplan reads
        # Where each device was given, also one that is left out. "" is the whole config.
        self.places: dict[str, Config] = {}
        self.names_by_mac: Mapping[str, str] = {}  # of the machine's own devices
        self.distant: set[str] = set()  # static devices whose default route we made on-link
        self.typed = ""  # a version 2 document as it was typed, if netplan is to get that


class File(NamedTuple):
    text: str
    mode: int = 0o644
    group: str = "root"


def fallback() -> Network:
    """DHCP on every wired device. It holds whatever udev calls them, and on other hardware."""
    device = {"kind": ETHERNET, "match": {"name": "e*"}, "dhcp4": True, "dhcp6": True}
    overrides = {f"dhcp{family}-overrides": {"use-domains": True} for family in (4, 6)}
    network = Network({FALLBACK_ID: {**device, **overrides}})
    network.places = dict.fromkeys(("", FALLBACK_ID), Config({}, Problems()))
    return network


def is_fallback(network: Network) -> bool:
    return any(id_.startswith(FALLBACK_ID) for id_ in network.devices)


def family(address: str) -> int:
    return 6 if ":" in address else 4


def default_route(via: str) -> dict[str, Any]:
    return {"to": EVERYWHERE[family(via)], "via": via}


def fixed_name(id_: str, device: Device) -> str:
    """The device's name, if the config settles it."""
    name: str = device.get("set-name") or device.get("match", {"name": id_}).get("name", "")
    return "" if is_pattern(name) else name


def file_name(id_: str) -> str:
    return quote(id_, safe=":+@", errors="replace")


def is_pattern(name: str) -> bool:
    return any(char in name for char in "*?[! ")


def name_of(network: Network, id_: str) -> str:
    return fixed_name(id_, network.devices.get(id_, {})) or id_


def lower_devices(device: Device) -> list[str]:
    return [*device.get("interfaces", ()), *filter(None, [device.get("link")])]


def in_order(network: Network) -> list[str]:
    """Ids, each after those that it is built on. Devices that form a loop are missing."""
    done: dict[str, None] = {}
    while ready := [
        id_
        for id_, device in network.devices.items()
        if id_ not in done
        and all(lower in done or lower not in network.devices for lower in lower_devices(device))
    ]:
        done.update(dict.fromkeys(ready))
    return list(done)


def extend(mapping: dict[str, Any], key: str, items: Iterable[Any]) -> None:
    for item in filter(None, items):
        if item not in mapping.setdefault(key, []):
            mapping[key].append(item)


def add_dns(device: Device, servers: Iterable[str], search: Iterable[str]) -> None:
    dns = device.get("nameservers", {})
    extend(dns, "addresses", servers)
    extend(dns, "search", search)
    if dns:
        device["nameservers"] = dns


def master_of(network: Network, id_: str) -> tuple[str, Device]:
    masters = (pair for pair in network.devices.items() if id_ in pair[1].get("interfaces", ()))
    return next(masters, ("", {}))


def has_addressing(device: Device) -> bool:
    return any(device.get(key) for key in ("addresses", "dhcp4", "dhcp6", "accept-ra"))


def leads_out(network: Network) -> bool:
    """Whether any device that another machine can reach gets an address."""
    return any(
        has_addressing(device)
        or "access-points" in device
        or "ipv4" in device.get("link-local", ())
        for id_, device in network.devices.items()
        if device["kind"] not in (TUNNEL, DUMMY, VETH) and fixed_name(id_, device) != "lo"
        if "activation-mode" not in device
        if device["kind"] not in (BOND, BRIDGE) or device.get("interfaces")
    )


def lifelines(network: Network) -> list[str]:
    """A message for each address, gateway, member and Wi-Fi network that a login may need."""
    found = []
    for id_, device in network.devices.items():
        if id_.startswith(FALLBACK_ID) or "activation-mode" in device:
            continue
        leases = [n for n in (4, 6) if device.get(f"dhcp{n}")]
        defaults = [r for r in device.get("routes", ()) if r["to"] in EVERYWHERE.values()]
        parts = [
            *(f"an IPv{n} address" for n in (*map(family, device.get("addresses", ())), *leases)),
            *(f"its IPv{n} gateway" for n in {*(family(r["to"]) for r in defaults), *leases}),
            *("a member" for _ in device.get("interfaces", ())),
            *("a Wi-Fi network" for _ in device.get("access-points", ())),
        ]
        found += [f"{id_} would lose {part}" for part in parts]
    return found


def reaches(device: Device, gateway: str) -> bool:
    direct = (route["to"] for route in device.get("routes", ()) if route.get("scope") == "link")
    subnets = (ip_interface(one).network for one in (*device.get("addresses", ()), *direct))
    return any(ip_address(gateway) in subnet for subnet in subnets)


def mark_distant_gateways(network: Network, id_: str, device: Device) -> None:
    """The kernel refuses a gateway outside the device's subnets unless it is called on-link."""
    for route in device.get("routes", ()):
        via = route.get("via")
        if not via or device.get(f"dhcp{family(via)}") or via.startswith("fe80:"):
            continue
        if device["kind"] != VRF and "on-link" not in route and not reaches(device, via):
            route["on-link"] = True
            if "addresses" in device and route["to"] in EVERYWHERE.values():
                network.distant.add(id_)


def renamed(settings: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
    return {theirs: settings.get(ours) for ours, theirs in names.items()}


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
