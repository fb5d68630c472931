"""The keys of tunnels, and their names in systemd-networkd's files and NetworkManager's."""

from __future__ import annotations

from typing import Any, NamedTuple

from tiny_ci.config.values import Config
from tiny_ci.network import fields
from tiny_ci.network.fields import byte, count, each, flag, ip, one_of
from tiny_ci.network.model import Device, family


class Key(NamedTuple):
    read: Any  # as in the tables of `v2`
    networkd: str = ""
    keyfile: str = ""


WIREGUARD, VXLAN = "wireguard", "vxlan"
# Each IP tunnel's family, its kind in networkd and its number in NetworkManager.
MODES = {
    "ipip": (4, "ipip", 1),
    "gre": (4, "gre", 2),
    "sit": (4, "sit", 3),
    "isatap": (4, "sit", 4),
    "vti": (4, "vti", 5),
    "ip6ip6": (6, "ip6tnl", 6),
    "ipip6": (6, "ip6tnl", 7),
    "ip6gre": (6, "ip6gre", 8),
    "vti6": (6, "vti6", 9),
    "gretap": (4, "gretap", 10),
    "ip6gretap": (6, "ip6gretap", 11),
}
# The items of VXLAN's lists, each of which is a switch in networkd.
SWITCHES = {
    "notifications": {"l2-miss": "L2MissNotification", "l3-miss": "L3MissNotification"},
    "checksums": {
        "udp": "UDPChecksum",
        "zero-udp6-tx": "UDP6ZeroChecksumTx",
        "zero-udp6-rx": "UDP6ZeroChecksumRx",
        "remote-tx": "RemoteChecksumTx",
        "remote-rx": "RemoteChecksumRx",
    },
    "extensions": {
        "group-policy": "GroupPolicyExtension",
        "generic-protocol": "GenericProtocolExtension",
    },
}
SECRET_FLAGS = {"agent-owned": 1, "not-saved": 2, "not-required": 4}
_BASE64 = "[A-Za-z0-9+/]{43}="
_public = fields.shaped(_BASE64, "a WireGuard key: 44 characters of base64")
_secret = fields.shaped(f"{_BASE64}|/.*[^\\\\]", "44 characters of base64, or a file's whole path")
_number = fields.shaped(r"\d{1,10}|\d{1,3}(\.\d{1,3}){3}", "a number, or four with dots between")
_endpoint = fields.shaped(r"([\w.-]+|\[[\w:.%-]+\]):\d{1,5}", "HOST:PORT or [IPV6]:PORT")
_secret_flags = each(one_of(" ".join(SECRET_FLAGS)))


def _port_range(value: Config) -> list[int]:
    ports = sorted(map(fields.port, value.items()))
    if len(ports) != 2:
        value.problems.error(value, "must be two ports, such as [4000, 4200]")
    return ports if value.ok else []


def _check_peer(at: Config, peer: dict[str, Any]) -> dict[str, Any]:
    at["keys"]["public"].required()
    return peer


ENDS = {
    "mode": Key(one_of(" ".join((*MODES, WIREGUARD, VXLAN)))),
    "local": Key(ip, "Local", "local"),
    "remote": Key(ip, "Remote", "remote"),
    "ttl": Key(byte, "TTL", "ttl"),
}
PEER = {
    "allowed-ips": each(lambda at: fields.address(at, "128" if ":" in at.text() else "32")),
    "endpoint": _endpoint,
    "keepalive": fields.port,
    "keys": {"public": _public, "shared": _secret},
}
IP_KEYS = {**ENDS, "keys": Key({"input": _number, "output": _number, "": ("input", "output")})}
KEYS = {
    WIREGUARD: {
        "mode": ENDS["mode"],
        "keys": Key({"private": _secret, "private-key-flags": _secret_flags, "": ("private",)}),
        "port": Key(
            lambda v: None if v.value == "auto" else fields.port(v), "ListenPort", "listen-port"
        ),
        "mark": Key(count, "FirewallMark", "fwmark"),
        "peers": Key([(PEER, _check_peer)]),
    },
    VXLAN: {
        **ENDS,
        **{key: Key(each(one_of(" ".join(names)))) for key, names in SWITCHES.items()},
        "id": Key(fields.number(1, 2**24 - 1), "VNI", "id"),
        "link": Key(fields.id_),
        "type-of-service": Key(byte, "TOS", "tos"),
        "mac-learning": Key(flag, "MacLearning", "learning"),
        "ageing": Key(count, "FDBAgeingSec", "ageing"),
        "limit": Key(count, "MaximumFDBEntries", "limit"),
        "arp-proxy": Key(flag, "ReduceARPProxy", "proxy"),
        "short-circuit": Key(flag, "RouteShortCircuit", "rsc"),
        "port": Key(fields.port, "DestinationPort", "destination-port"),
        "port-range": Key(_port_range),
        "flow-label": Key(fields.number(0, 2**20 - 1), "FlowLabel"),
        "do-not-fragment": Key(flag, "IPDoNotFragment"),
    },
}


def is_path(key: str) -> bool:
    """Base64 can start with a slash too."""
    return key.startswith("/") and not key.endswith("=")


def keys_of(mode: object) -> dict[str, Key]:
    return KEYS.get(str(mode).lower(), IP_KEYS)


def check(entry: Config, device: Device) -> None:
    mode = entry["mode"].required().ok and device["mode"]
    if mode == VXLAN:
        entry["id"].required()
    elif mode == WIREGUARD and not device.get("keys"):
        entry["key"].problems.error(entry["key"], "is required; add the private key")
    elif mode in MODES:
        entry["remote"].required()
        for end in ("local", "remote"):
            if end in device and family(device[end]) != MODES[mode][0]:
                entry.problems.error(entry[end], f"must be IPv{MODES[mode][0]} in mode {mode}")


def settings(device: Device, column: str) -> dict[str, Any]:
    """The keys that need only another name: the one in the column `networkd` or `keyfile`."""
    names = {key: getattr(row, column) for key, row in keys_of(device["mode"]).items()}
    return {names[key]: value for key, value in device.items() if names.get(key)}
