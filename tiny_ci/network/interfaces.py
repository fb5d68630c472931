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
            if entry is None or not _add_option(entries, entry, key.replace("-", "_"), value):
                problems.warn(value.place, "is ignored: tiny-ci cannot carry it over")
            continue
        entry = None
        if key == "iface":
            entry = _add_stanza(entries, value, problems)
        elif key.startswith(("auto", "allow-")):
            started.update(value.split())
            if re.search("[/=]", value):
                problems.error(value.place, "tiny-ci takes no pattern or mapping; name each device")
        else:
            problems.notice(value.place, "has no effect: only this file's own stanzas are read")
    for entry in list(entries.values()):
        for members in _members(entry):
            if {"all", "regex", "glob"} & set(members.split()):
                problems.error(members.place, "tiny-ci takes no `all` or pattern; name each member")
                entries.pop(entry["name"], None)
    used = _join(entries)
    # A file with no `auto` at all means every device.
    routes = _start(entries, set(entries) - started - used if started - {"lo"} else set())
    lo = entries.get("lo", {}).get("subnets", ())  # by custom, its name servers are everyone's
    dns = [{"address": s.get("dns_nameservers"), "search": s.get("dns_search")} for s in lo]
    servers = ({"type": "nameserver", **one} for one in dns)
    return {"config": [*entries.values(), *routes, *servers]}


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
    entry = _entry(entries, _word(found[1], line))
    entry["subnets"].append({"type": _word(METHODS.get(found[2], found[3]), line)})
    return entry


def _entry(entries: dict[str, Entry], name: Word) -> Entry:
    kind = "loopback" if name == "lo" else "physical"
    return entries.setdefault(name, {"name": name, "type": kind, "subnets": []})


def _members(entry: Entry) -> list[Word]:
    return [*entry.get("bond_interfaces", ()), *entry.get("bridge_interfaces", ())]


def _add_to_subnet(subnets: list[Entry], key: str, value: Word) -> bool:
    last = subnets[-1]
    if key == "address" and key in last:
        subnets.append({key: value, **{k: last[k] for k in ("type", "netmask") if k in last}})
    elif key == "netmask":  # it also serves the stanza's earlier addresses that have none
        for one in (one for one in subnets if one.get("type") is last.get("type")):
            one[key] = value if one is last else one.get(key, value)
    else:
        return bool(last.setdefault(key, value) == value)
    return True


def _add_option(entries: dict[str, Entry], entry: Entry, key: str, value: Word) -> bool:
    subnet = entry["subnets"][-1]
    if key in SUBNET_OPTIONS.split():
        return _add_to_subnet(entry["subnets"], key, value)
    if key in DNS_OPTIONS:
        subnet.setdefault(DNS_OPTIONS[key], []).append(value)
    elif key in ("mtu", "vlan_id", "bond_master", "accept_ra", "vlan_raw_device"):
        is_on = key == "accept_ra" and value == "2"
        entry[key.replace("raw_device", "link")] = True if is_on else value
    elif key == "hwaddress":
        entry["mac_address"] = _word(value.removeprefix("ether "), value)
    elif key in MEMBERS:
        entry["type"] = MEMBERS[key]
        entry.setdefault(f"{MEMBERS[key]}_interfaces", []).extend({value} - {"none"})
    elif key in ("bridge_pathcost", "bridge_portprio"):
        entry.setdefault("params", {}).setdefault(key, []).append(value)
    elif key.startswith(("bond_", "bridge_")):
        entry.setdefault("params", {})[key] = value
    else:
        return _add_command(entries, entry, key, value)
    return True


def _add_command(entries: dict[str, Entry], entry: Entry, key: str, command: Word) -> bool:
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
    owner, name = entry, options.get("dev", "$IFACE").strip("\"'")
    if name not in ("$IFACE", "${IFACE}"):
        owner = _entry(entries, _word(name, command))
    route = {ROUTE_WORDS[k]: _word(v, command) for k, v in options.items() if k in ROUTE_WORDS}
    host = _word("128" if ":" in target else "32", command)
    if target not in ("default", "0.0.0.0", "::") and "/" not in target and "netmask" not in route:
        if found[3] == "-net ":
            return False
        route["netmask"] = host
    added: Entry = {"type": "manual", "routes": [{"network": target, **route}]}
    if (found[1] or "").startswith("a"):
        added = {"address": target, "type": "static", "prefix": host}
    elif "dev" not in options:  # the kernel picks the device
        added = {"network": target, "type": "route", "id": entry.get("name"), **route}
    entry.setdefault("commands", []).append((owner, added))
    return True


def _join(entries: dict[str, Entry]) -> set[str]:
    """Work out what takes more than one stanza to see. Returns the devices that others need."""
    used, pending = {"lo"}, list(entries.values())
    for entry in pending:
        name = entry["name"]
        if master := entries.get(entry.pop("bond_master", None)):
            master["type"] = "bond"
            master.setdefault("bond_interfaces", []).append(name)
            master["params"] = {**entry.pop("params", {}), **master.get("params", {})}
            used.add(name)
        tagged = re.fullmatch(r"(?:(.+)\.|vlan)0*(\d+)", name)
        if entry["type"] == "physical" and ("vlan_link" in entry or (tagged and tagged[1])):
            entry["type"] = "vlan"
            entry.setdefault("vlan_link", tagged and tagged[1])
            entry.setdefault("vlan_id", tagged and tagged[2])
        for lower in f"{' '.join(_members(entry))} {entry.get('vlan_link') or ''}".split():
            used.add(lower)
            if lower not in entries and re.fullmatch(r".+\.\d+", lower):  # naming a VLAN makes it
                pending.append(_entry(entries, _word(lower, name)))
    return used


def _start(entries: dict[str, Entry], idle: set[str]) -> list[Entry]:
    """Carry out the commands, and leave the `idle` down. Returns the routes that name no device."""
    routes = []
    for name, entry in entries.items():
        for owner, added in entry.pop("commands", ()):
            if name in idle and owner is not entry:
                continue
            if added["type"] != "route":
                owner["subnets"].append(added)
            elif name not in idle:
                routes.append(added)
    for name in idle:
        for subnet in entries[name]["subnets"]:
            subnet["control"] = "manual"
    return routes
