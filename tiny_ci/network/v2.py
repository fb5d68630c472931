"""Version 2, which is netplan's format."""

from __future__ import annotations

import re
from typing import Any

from tiny_ci.config.values import Config
from tiny_ci.network import fields, model, parameters
from tiny_ci.network.fields import Reader, count, each, ip, one_of
from tiny_ci.network.model import BOND, BRIDGE, ETHERNET, VLAN, WIFI, Device, Network

# A key's reader, the table of a mapping, or a list that holds the table of its items.
Table = dict[str, Any]
flag: Reader = Config.flag
_country = fields.shaped("[A-Za-z]{2}|00", "a country's two letters, such as GB")


def _secret(value: Config) -> str:
    value.line()  # refuses a line break; the blanks round a password are part of it
    return value.text()


def _drivers(value: Config) -> str | list[str]:
    found = each(fields.pattern)(value)
    return found if value.is_list else "".join(found[:1])


def _addresses(value: Config) -> list[str]:
    found = []
    for item in value.items():
        if item.is_mapping:
            item.problems.warn(item, "an address's label and lifetime are ignored")
        texts = item.value if item.is_mapping else item.text().replace(",", " ").split()
        found += [fields.address(Config(t, item.problems, item.parent, item.key)) for t in texts]
    return list(filter(None, found))


OVERRIDES = {
    **dict.fromkeys(("use-dns", "use-ntp", "use-mtu", "use-routes", "use-hostname"), flag),
    "send-hostname": flag,
    "hostname": fields.domain,
    "route-metric": count,
    "use-domains": lambda value: "route" if value.value == "route" else value.flag(),
}
ROUTE = {
    "to": Config.line,
    "via": ip,
    "from": ip,
    "on-link": flag,
    **dict.fromkeys(("metric", "table", "mtu"), count),
    "scope": one_of("global link host"),
    "type": one_of("unicast blackhole unreachable prohibit throw local"),
}
RULE = {
    **dict.fromkeys(("from", "to"), fields.subnet),
    **dict.fromkeys(("table", "priority", "mark", "type-of-service"), count),
}
AUTH = {
    "key-management": one_of("none psk psk-sha256 sae eap eap-sha256"),
    "method": one_of("tls peap ttls leap pwd"),
    **dict.fromkeys(("password", "client-key-password"), _secret),
    **dict.fromkeys(("identity", "anonymous-identity", "phase2-auth"), Config.line),
    **dict.fromkeys(("ca-certificate", "client-certificate", "client-key"), Config.line),
}
ACCESS_POINT = {
    "password": _secret,
    "auth": AUTH,
    "hidden": flag,
    "bssid": fields.mac,
    "mode": one_of("infrastructure ap adhoc"),
    "band": one_of("2.4GHz 5GHz"),
    "channel": count,
}
RENDERER = one_of("networkd NetworkManager")
COMMON = {
    **dict.fromkeys(("dhcp4", "dhcp6", "accept-ra", "optional", "critical"), flag),
    **dict.fromkeys(("ignore-carrier", "ipv6-privacy"), flag),
    **dict.fromkeys(("dhcp4-overrides", "dhcp6-overrides"), OVERRIDES),
    **dict.fromkeys(("gateway4", "gateway6"), ip),
    "renderer": RENDERER,
    "dhcp-identifier": one_of("mac duid"),
    "activation-mode": one_of("manual off"),
    "link-local": each(one_of("ipv4 ipv6")),
    "addresses": _addresses,
    "macaddress": fields.mac,
    "mtu": fields.mtu,
    "nameservers": {"addresses": each(ip), "search": each(fields.domain)},
    "routes": [ROUTE],
    "routing-policy": [RULE],
}
PHYSICAL = {
    **COMMON,
    "match": {"macaddress": fields.mac, "name": fields.pattern, "driver": _drivers},
    "set-name": fields.name,
    "wakeonlan": flag,
}
KINDS: dict[str, Table] = {
    ETHERNET: PHYSICAL,
    WIFI: {
        **PHYSICAL,
        "access-points": Config.plain,  # read again, by `_access_points`
        "regulatory-domain": lambda value: _country(value).upper(),
    },
    **{
        kind: {
            **COMMON,
            "interfaces": Config.words,
            "parameters": {key: row.read for key, row in table.items()},
        }
        for kind, table in parameters.OF_KIND.items()
    },
    VLAN: {**COMMON, "id": fields.vlan_id, "link": Config.word},
}
REFERENCES = {BOND: "interfaces", BRIDGE: "interfaces", VLAN: "link"}  # keys that name devices
_id = fields.shaped(r"\w[\w.:-]{0,99}", "named with letters, digits, '.', '-' or '_'")


def read(config: Config, for_netplan: bool) -> Network:
    """Keys that only netplan knows are kept `for_netplan`, and are otherwise warned of."""
    known = {"version": Config.integer, "renderer": RENDERER, **dict.fromkeys(KINDS, Config.plain)}
    top = _mapping(config, known, for_netplan)
    network = Network({}, {key: value for key, value in top.items() if key not in KINDS})
    places = {}
    for kind in KINDS:
        for id_, entry in config[kind].pairs():
            if id_ == "renderer":
                continue
            if id_ in places:
                config.problems.error(entry, "is the id of another device too; rename one")
            places[id_], network.devices[id_] = entry, _device(kind, id_, entry, for_netplan)
            if "renderer" in config[kind]:
                network.devices[id_].setdefault("renderer", RENDERER(config[kind]["renderer"]))
    for entry in () if for_netplan else places.values():  # netplan has other files to look in
        _check_references(entry, network)
    return network


def _mapping(config: Config, table: Table, keep: bool) -> dict[str, Any]:
    found = {}
    for key, value in config.pairs():
        how = table.get(key)
        if how is None and not keep:
            config.problems.unknown_key(value, table)
        elif how is None:
            found[key] = value.plain()
        elif not value.given:
            continue
        elif isinstance(how, list):
            found[key] = [_mapping(item, how[0], keep) for item in value.items()]
        else:
            found[key] = _mapping(value, how, keep) if isinstance(how, dict) else how(value)
    return found


def _device(kind: str, id_: str, entry: Config, keep: bool) -> Device:
    device = {**_mapping(entry, KINDS[kind], keep), "kind": kind}
    (_id if "match" in device else fields.name)(Config(id_, entry.problems, entry.parent, id_))
    if "set-name" in device and "match" not in device:
        device["match"] = {"name": id_}
    if routes := _routes(entry, device):
        device["routes"] = routes
    model.mark_distant_gateways(device)
    for item, rule in zip(entry["routing-policy"].items(), device.get("routing-policy", ())):
        if "from" not in rule and "to" not in rule:
            item.problems.error(item, "needs `from` or `to`; add one")
    if kind == VLAN:
        entry["id"].required()
        entry["link"].required()
    elif kind == BRIDGE and "parameters" in device:
        device["parameters"].setdefault("stp", True)  # as netplan has it
    elif kind == WIFI:
        device["access-points"] = _access_points(entry["access-points"], keep)
    return device


def _routes(entry: Config, device: Device) -> list[dict[str, Any]]:
    routes = []
    for item, route in zip(entry["routes"].items(), device.get("routes", ())):
        to = fields.subnet(item["to"], via=route.get("via", ""))
        routes.append(fields.route(item, {**route, "to": to}))
    for key in ("gateway4", "gateway6"):
        if via := device.pop(key, ""):
            routes.append(model.default_route(via))
    return routes


def _access_points(config: Config, keep: bool) -> dict[str, Any]:
    if not config.pairs():
        config.problems.error(config, "is required; name a Wi-Fi network under it")
    points = {}
    for ssid, entry in config.pairs():
        points[ssid] = point = _mapping(entry, ACCESS_POINT, keep)
        if not 0 < len(ssid.encode()) <= 32:
            config.problems.error(entry, "a Wi-Fi network's name has 1 to 32 bytes")
        auth = point.pop("auth", {})
        at = entry["auth"]["password"] if "password" in auth else entry["password"]
        if password := point.pop("password", ""):
            auth.setdefault("password", password)
        usual = "eap" if "method" in auth else "psk" if auth.get("password") else "none"
        scheme = auth.setdefault("key-management", usual)
        if scheme.startswith("psk") and not _is_passphrase(auth.get("password", "")):
            config.problems.error(at, "must have 8 to 63 characters, or 64 hex digits")
        elif scheme == "sae":
            at.required()
        if scheme != "none":
            point["auth"] = auth
    return points


def _is_passphrase(text: str) -> bool:
    is_raw_key = bool(re.fullmatch("[0-9a-fA-F]{64}", text))
    return is_raw_key or 8 <= len(text.encode(errors="replace")) <= 63


def _check_references(entry: Config, network: Network) -> None:
    device = network.devices[str(entry.key)]
    if not (key := REFERENCES.get(device["kind"])):
        return
    for other in entry[key].words():
        if other not in network.devices or other == entry.key:
            entry.problems.error(entry[key], f"{other!r} is not defined; add it to ethernets")
