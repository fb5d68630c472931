"""Reading ifupdown's `interfaces` file, by way of version 1."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config

STANZA = r"iface|auto|allow-[\w-]+|source(?:-dir\w*)?|mapping|rename|no-auto-down|no-scripts"
METHODS = {"inet6 dhcp": "dhcp6", "inet6 auto": "ipv6_slaac", "inet6 static": "static6"}
SUBNET_OPTIONS = "address netmask network broadcast gateway metric"
DNS_OPTIONS = {
    **dict.fromkeys(("dns_nameservers", "dns_nameserver"), "dns_nameservers"),
    **dict.fromkeys(("dns_search", "dns_domain"), "dns_search"),
}
MEMBERS = {"bond_slaves": "bond", "slaves": "bond", "bridge_ports": "bridge"}
ROUTE_WORDS = {"gw": "gateway", "via": "gateway", "netmask": "netmask"}
ROUTE_WORDS.update({word: word for word in ("metric", "mtu", "table")})
Entry = dict[str, Any]


class Word(str):
    """Text that knows its file, line and option."""

    place: str


def is_interfaces(text: str) -> bool:
    return bool(re.match(rf"(?:\s*#.*\n)*\s*(?:{STANZA})[ \t]+[^\s:]", text))


def place(at: Config) -> str:
    """Where a value of the config that `convert` made was typed."""
    for step in reversed(at.trail):
        for value in step.value.values() if step.is_mapping else [step.value]:
            if isinstance(value, Word):
                return value.place
    return ""


def convert(text: str, name: str, problems: Problems) -> dict[str, Any]:
    entries: dict[str, Entry] = {}
    started: set[str] = set()
    entry: Entry | None = None
    for key, value in _lines(text, name):
        if not re.fullmatch(STANZA, key):
            if entry is None or not _add_option(entry, key.replace("-", "_"), value):
                problems.warn(value.place, "is ignored: tiny-ci cannot carry it over")
            continue
        entry = None
        if key == "iface":
            entry = _add_stanza(entries, value, problems)
        elif key.startswith(("auto", "allow-")):
            started.update(value.split())
        else:
            problems.notice(value.place, "has no effect: only this file's own stanzas are read")
    _join(entries, started - {"lo"})
    lo = entries.get("lo", {}).get("subnets", ())  # by custom, its name servers are everyone's
    dns = [{"address": s.get("dns_nameservers"), "search": s.get("dns_search")} for s in lo]
    return {"config": [*entries.values(), *({"type": "nameserver", **one} for one in dns)]}


def _lines(text: str, name: str) -> Iterator[tuple[str, Word]]:
    held = ""
    for number, line in enumerate([*text.splitlines(), ""], 1):
        line = held + re.sub(r"(^|\s)#.*", "", line).strip()
        held = f"{line[:-1]} " if line.endswith("\\") else ""
        if line and not held:
            key, *rest = line.split()
            value = Word(" ".join(rest))
            value.place = f"{name}:{number}: {key[:40]}"
            yield key, value


def _word(text: str, source: Word) -> Word:
    word = Word(text)
    word.place = source.place
    return word


def _add_stanza(entries: dict[str, Entry], line: Word, problems: Problems) -> Entry:
    if not (found := re.fullmatch(r"(\S+) (inet6? (\S+))", line)):
        problems.error(line.place, "must be followed by a name, inet or inet6, and a method")
        return {"subnets": [{}]}
    kind = "loopback" if found[1] == "lo" else "physical"
    entry = entries.setdefault(found[1], {"name": _word(found[1], line), "type": kind})
    entry.setdefault("subnets", []).append({"type": _word(METHODS.get(found[2], found[3]), line)})
    return entry


def _add_option(entry: Entry, key: str, value: Word) -> bool:
    subnet = entry["subnets"][-1]
    if key in SUBNET_OPTIONS.split():
        subnet[key] = value
    elif key in DNS_OPTIONS:
        subnet.setdefault(DNS_OPTIONS[key], []).append(value)
    elif key in ("mtu", "vlan_id", "bond_master", "accept_ra", "vlan_raw_device"):
        is_on = key == "accept_ra" and value == "2"
        entry[key.replace("raw_device", "link")] = True if is_on else value
    elif key == "hwaddress":
        entry["mac_address"] = _word(value.removeprefix("ether "), value)
    elif key in MEMBERS:
        entry["type"] = MEMBERS[key]
        entry[f"{MEMBERS[key]}_interfaces"] = [] if value == "none" else [value]
    elif key in ("bridge_pathcost", "bridge_portprio"):
        entry.setdefault("params", {}).setdefault(key, []).append(value)
    elif key.startswith(("bond_", "bridge_")):
        entry.setdefault("params", {})[key] = value
    else:
        return _add_command(entry, key, value)
    return True


def _add_command(entry: Entry, key: str, command: Word) -> bool:
    """Commands are never run. Those that add a route or an address are understood."""
    found = re.fullmatch(
        r"(?:\S*/)?(?:ip (?:-[46] )?(ro?|route|a|addr|address)|route(?: -[46]| -A inet6?)?) "
        r"(add|replace|del|delete) (?:-A inet6? )?(-net |-host )?(\S+)([^|;&]*?)( ?\|\| ?true)?",
        command,
    )
    if not found or key not in ("up", "post_up", "down", "pre_down", "post_down"):
        return False
    if key.endswith("down") or found[2].startswith("del"):
        return key.endswith("down")  # a manager removes what it added
    words = [word for word in found[5].split() if word != "onlink"]
    options = dict(zip(words[::2], words[1::2]))
    target = _word(found[4], command)
    if len(words) % 2 or set(options) - {"dev", "label", *ROUTE_WORDS}:
        return False
    if (found[1] or "").startswith("a"):
        host = {"prefix": 128 if ":" in target else 32}
        entry["subnets"].insert(-1, {"address": target, "type": "static", **host})
        return True
    route = {ROUTE_WORDS[k]: _word(v, command) for k, v in options.items() if k in ROUTE_WORDS}
    if target != "default":
        route.setdefault("netmask", _word("128" if ":" in target else "32", command))
    entry["subnets"][-1].setdefault("routes", []).append({"network": target, **route})
    return True


def _join(entries: dict[str, Entry], started: set[str]) -> None:
    """Work out what takes more than one stanza to see."""
    for name, entry in entries.items():
        if master := entries.get(entry.pop("bond_master", None)):
            master["type"] = "bond"
            master.setdefault("bond_interfaces", []).append(name)
            master["params"] = {**entry.pop("params", {}), **master.get("params", {})}
        tagged = re.fullmatch(r"(?:(.+)\.|vlan)0*(\d+)", name)
        if entry["type"] == "physical" and ("vlan_link" in entry or (tagged and tagged[1])):
            entry["type"] = "vlan"
            entry.setdefault("vlan_link", tagged and tagged[1])
            entry.setdefault("vlan_id", tagged and tagged[2])
    used = " ".join(
        " ".join([*e.get("bond_interfaces", ()), *e.get("bridge_interfaces", ())])
        + f" {e.get('vlan_link')}"
        for e in entries.values()
    )
    for name in set(entries) - started - {"lo", *used.split()} if started else ():
        for subnet in entries[name]["subnets"]:  # a file with no `auto` at all means every device
            subnet["control"] = "manual"
