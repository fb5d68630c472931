"""Version 2, which is netplan's format."""

from __future__ import annotations

import re
from typing import Any

from tiny_ci.config.problems import ERROR
from tiny_ci.config.values import Config
from tiny_ci.network import fields, mistakes, model, parameters, tunnels, wifi
from tiny_ci.network.fields import count, each, flag, ip, one_of
from tiny_ci.network.mistakes import Path
from tiny_ci.network.model import BRIDGE, ETHERNET, TUNNEL, VETH, VLAN, VRF, WIFI, Device, Network

# How each key is read: by a function; by the table of a mapping, perhaps paired with a function
# that checks the whole; or by a list that holds either, for a list of mappings. In a table, "*"
# stands for any key, and "" names the keys that a lone value fills.
Table = dict[str, Any]
SPELLINGS = {
    "aging": "ageing",
    "aging-time": "ageing-time",
    "all-members-active": "all-slaves-active",
    "gratuitious-arp": "gratuitous-arp",
    "key": "keys",
    "packets-per-member": "packets-per-slave",
}
# Elsewhere an empty value is as good as none. Here that would match more, or protect less.
NEVER_EMPTY = re.compile(r".*\.(match(\..*)?|auth|key-management|shared|\*\.password)")
MAC_POLICIES = ("permanent", "random", "stable", "stable-ssid", "preserve")
_country = fields.shaped("[A-Za-z]{2}|00", "a country's two letters, such as GB")


def as_typed(value: Config) -> Any:
    """For a value that only netplan reads, to which every scalar is text."""
    if value.is_mapping:
        return {key: as_typed(item) for key, item in value.pairs()}
    if value.is_list:
        return [as_typed(item) for item in value.items()]
    return value.value if isinstance(value.value, int) else f"{value.text()}"


def _secret(value: Config) -> str:
    value.line()  # refuses a line break; the blanks round a password are part of it
    return value.text()


def _drivers(value: Config) -> str | list[str]:
    found: list[str] = each(fields.pattern)(value)
    return found[0] if len(found) == 1 else found


def _use_domains(value: Config) -> bool | str:
    return "route" if value.value == "route" else flag(value)


def _addresses(value: Config) -> list[tuple[str, dict[str, Any]]]:
    found: list[tuple[str, dict[str, Any]]] = []
    for item in value.items():
        if not item.is_mapping:
            found += [(address, {}) for address in each(fields.address)(item)]
            continue
        for text, options in item.pairs():
            if address := fields.whole(fields.address, fields.part(text, options)):
                found.append((address, _mapping(options, ADDRESS, (), False) or {}))
    return found


def _check_route(at: Config, route: dict[str, Any]) -> dict[str, Any]:
    to = fields.subnet(at["to"], via=route.get("via") or route.get("from", ""))
    return fields.route(at, {**route, "to": to}, ROUTE)


def _check_rule(at: Config, rule: dict[str, Any]) -> dict[str, Any]:
    families = {model.family(rule[end]) for end in ("from", "to") if end in rule}
    if len(families) != 1:
        at.problems.error(at, "needs `from` or `to`, or both in one IP version")
    return rule


ADDRESS = {"label": fields.label, "lifetime": one_of("forever 0")}
OVERRIDES = {
    **dict.fromkeys(("use-dns", "use-ntp", "use-mtu", "use-routes", "use-hostname"), flag),
    "send-hostname": flag,
    "hostname": fields.domain,
    "route-metric": count,
    "use-domains": _use_domains,
}
ROUTE = {
    "to": Config.line,
    **dict.fromkeys(("via", "from"), ip),
    "on-link": flag,
    **dict.fromkeys(("metric", "table", "congestion-window"), count),
    **dict.fromkeys(("advertised-receive-window", "advertised-mss"), count),
    "mtu": fields.mtu,
    "scope": one_of("global link host"),
    "type": one_of(
        "unicast anycast blackhole broadcast local multicast nat prohibit throw unreachable "
        "xresolve"
    ),
}
RULE = {
    **dict.fromkeys(("from", "to"), fields.subnet),
    **dict.fromkeys(("table", "priority", "mark"), count),
    "type-of-service": fields.byte,
}
AUTH = {
    "key-management": one_of(" ".join(filter(None, wifi.SCHEMES))),
    "method": one_of("tls peap ttls leap pwd"),
    **dict.fromkeys(("password", "client-key-password"), _secret),
    **dict.fromkeys(("identity", "anonymous-identity", "phase2-auth"), Config.line),
    **dict.fromkeys(("ca-certificate", "client-certificate", "client-key"), Config.line),
}
MANAGER = {
    **dict.fromkeys(("name", "uuid", "stable-id", "device"), Config.line),
    "passthrough": {"*": Config.line},
}
ACCESS_POINT = {
    "password": _secret,
    "auth": AUTH,
    "hidden": flag,
    "bssid": fields.mac,
    "mode": one_of("infrastructure ap adhoc"),
    "band": one_of("2.4GHz 5GHz"),
    "channel": count,
    "networkmanager": MANAGER,
}
RENDERER = one_of("networkd NetworkManager sriov")
COMMON = {
    **dict.fromkeys(("dhcp4", "dhcp6", "accept-ra", "optional", "critical"), flag),
    **dict.fromkeys(("ignore-carrier", "ipv6-privacy"), flag),
    **dict.fromkeys(("neigh-suppress", "hairpin", "port-mac-learning"), flag),
    **dict.fromkeys(("dhcp4-overrides", "dhcp6-overrides"), OVERRIDES),
    **dict.fromkeys(("gateway4", "gateway6", "ipv6-address-token"), ip),
    **dict.fromkeys(("mtu", "ipv6-mtu"), fields.mtu),
    "renderer": RENDERER,
    "dhcp-identifier": one_of("mac duid"),
    "activation-mode": one_of("manual off"),
    "link-local": each(one_of("ipv4 ipv6")),
    "optional-addresses": each(one_of("ipv4-ll ipv6-ra dhcp4 dhcp6 static")),
    "ipv6-address-generation": one_of("eui64 stable-privacy"),
    "ra-overrides": {"use-dns": flag, "use-domains": _use_domains, "table": count},
    "addresses": _addresses,
    "macaddress": lambda value: value.value if value.value in MAC_POLICIES else fields.mac(value),
    "nameservers": {"addresses": each(ip), "search": each(fields.domain)},
    "routes": [(ROUTE, _check_route)],
    "routing-policy": [(RULE, _check_rule)],
    "networkmanager": MANAGER,
    "openvswitch": as_typed,
}
PHYSICAL = {
    **COMMON,
    **dict.fromkeys(("wakeonlan", "emit-lldp", *model.OFFLOADS), flag),
    "match": {"macaddress": fields.mac, "name": fields.pattern, "driver": _drivers},
    "set-name": fields.name,
    "auth": AUTH,
}
SR_IOV = ("virtual-function-count", "embedded-switch-mode", "delay-virtual-functions-rebind")
MEMBERS = {**COMMON, "interfaces": Config.lines}
KINDS: dict[str, Table] = {
    ETHERNET: {
        **PHYSICAL,
        **dict.fromkeys(SR_IOV, as_typed),
        "link": fields.id_,
        "infiniband-mode": one_of("datagram connected"),
    },
    WIFI: {
        **PHYSICAL,
        "access-points": {"*": (ACCESS_POINT, wifi.check_access_point)},
        "regulatory-domain": lambda value: _country(value).upper(),
        "wakeonwlan": each(one_of(" ".join(wifi.WAKE_ON))),
    },
    **{
        kind: {**MEMBERS, "parameters": {key: row.read for key, row in table.items()}}
        for kind, table in parameters.OF_KIND.items()
    },
    VLAN: {**COMMON, "id": fields.vlan_id, "link": fields.id_},
    VRF: {**MEMBERS, "table": fields.number(1)},
    VETH: {**COMMON, "peer": fields.name},
    TUNNEL: COMMON,  # and the keys of its mode
    model.DUMMY: COMMON,
    # Only netplan sets these up, so their own keys are not looked into.
    "modems": {**PHYSICAL, "*": as_typed},
    "nm-devices": {**COMMON, "*": as_typed},
}
REQUIRED = {VLAN: ("id", "link"), VRF: ("table",), VETH: ("peer",), WIFI: ("access-points",)}


def read(config: Config, for_netplan: bool) -> Network:
    """Keys that we do not know are kept `for_netplan`, and are otherwise warned of."""
    known = {"renderer": RENDERER, "openvswitch": as_typed}
    known.update(dict.fromkeys(("version", *KINDS), lambda value: None))
    network = Network()
    network.extra = _mapping(config, known, (), for_netplan) or {}
    for kind in KINDS:
        section = config[kind].pairs() if fields.is_set(config[kind]) else []
        renderer = section and fields.optional(RENDERER, config[kind]["renderer"])
        for id_, entry in section:
            if id_ in network.places:
                config.problems.error(entry, "is the id of another device too; rename one")
            elif id_ != "renderer":
                network.places[id_] = entry
                if device := _device(kind, id_, entry, for_netplan):
                    network.devices[id_] = {"renderer": renderer, **device} if renderer else device
    for id_ in wifi.devices(network):
        _refuse_open_by_mistake(network, id_, config)
    return network


def _refuse_open_by_mistake(network: Network, id_: str, config: Config) -> None:
    """A network's password may be in a key that is misspelt, or indented too little."""
    radio = network.places[id_]
    points = radio["access-points"]
    if (
        set(radio.value) - set(KINDS[WIFI])
        or any(fields.is_set(point) and not point.is_mapping for _, point in points.pairs())
        or any(key in at for key in ("password", "auth") for at in (points, config[WIFI], config))
    ):
        for ssid, point in list(network.devices[id_]["access-points"].items()):
            if "auth" not in point and "password" not in point:
                stray = "a stray key may hold its password; correct or indent that key"
                config.problems.error(points, f"a network would be open, but {stray}")
                mistakes.remove(network, id_, (WIFI, "access-points", ssid))


def _read(value: Config, how: Any, path: Path, keep: bool) -> Any:
    """None if nothing of the value can be used."""
    if isinstance(how, list):
        items = [_read(item, how[0], (*path, 0), keep) for item in value.items()]
        return [item for item in items if item is not None]
    if isinstance(how, tuple):
        found = _mapping(value, how[0], path, keep)
        return None if found is None else fields.whole(lambda at: how[1](at, found), value)
    if isinstance(how, dict):
        return _mapping(value, how, path, keep)
    found, is_good = fields.tried(how, value)
    has_good_items = found and isinstance(found, (list, dict)) and not mistakes.is_vital(path)
    return found if is_good or has_good_items else None


def _mapping(config: Config, table: Table, path: Path, keep: bool) -> dict[str, Any] | None:
    if not fields.is_set(config):
        return {}
    if "" in table and not config.is_mapping:
        lone = fields.whole(table[table[""][0]], config)
        return lone and dict.fromkeys(table[""], lone)
    found, is_safe, follows_password = {}, config.is_mapping, False
    for spelled, value in config.pairs():
        key = SPELLINGS[spelled] if SPELLINGS.get(spelled) in table else spelled
        here, how = (*path, key), (key and table.get(key)) or table.get("*", keep and as_typed)
        is_unsafe = mistakes.is_vital(here) and "*" not in table
        if follows_password and key not in table and (is_unsafe or not value.given):
            rule = "has an unknown key after a password; if a comma cut that, put it in quotes"
            config.problems.found.append((ERROR, value, rule, False))  # without the key's name
            config.mark_failed()
        elif not how:
            config.problems.unknown_key(value, table)
            if mistakes.is_vital(here):
                config.problems.error(config, "has a key that is unsafe to ignore; correct it")
        elif NEVER_EMPTY.fullmatch(mistakes.shape(here)) and _is_empty(value):
            config.problems.error(value, "is empty; give it a value, or remove the key")
        elif not fields.is_set(value) and key in table:
            continue
        elif (result := _read(value, how, here, keep)) is not None:
            found[key] = result
        is_safe = is_safe and (key in found or not mistakes.is_vital(here))
        follows_password = follows_password or key.endswith("password")
    return found if is_safe else None


def _is_empty(value: Config) -> bool:
    return all(not item.given or not str(item.value).strip(", ") for item in value.items())


def _device(kind: str, id_: str, entry: Config, keep: bool) -> Device | None:
    table, given = KINDS[kind], entry.value if entry.is_mapping else {}
    if kind == TUNNEL:
        table = {**table, **{k: row.read for k, row in tunnels.keys_of(given.get("mode")).items()}}
    elif kind == model.BOND and re.search("balance-(tcp|slb)", str(given.get("parameters"))):
        table = {**table, "parameters": as_typed}  # a mode of Open vSwitch
    device = _mapping(entry, table, (kind,), keep)
    if device is None:
        return None
    if table.get("parameters") is as_typed:
        device.setdefault("openvswitch", {})
    device["kind"] = kind
    return device if fields.whole(lambda at: _check(id_, at, device), entry) else None


def _check(id_: str, entry: Config, device: Device) -> bool:
    """Note what makes the whole device unusable, and bring the rest into the model's form."""
    kind, name = device["kind"], Config(id_, entry.problems, entry.parent, id_)
    if "match" in device or "*" in KINDS[kind]:
        fields.id_(name.required())
    else:
        (fields.card if "match" in KINDS[kind] else fields.name)(name.required())
    for key in REQUIRED.get(kind, ()):
        entry[key].required()
    if "set-name" in device:
        device.setdefault("match", {"name": id_})
    if kind == TUNNEL:
        tunnels.check(entry, device)
    elif kind == BRIDGE and "parameters" in device:
        device["parameters"].setdefault("stp", True)  # as netplan has it
    _add_addressing(device)
    return wifi.check_device(entry, device)


def _add_addressing(device: Device) -> None:
    pairs = device.pop("addresses", ())
    model.extend(device, "addresses", (address for address, _ in pairs))
    if options := {address: own for address, own in pairs if own}:
        device["address-options"] = options
    gateways = [device.pop(key) for key in ("gateway4", "gateway6") if key in device]
    model.extend(device, "routes", map(model.default_route, gateways))
    if device["kind"] == VRF:
        for item in (*device.get("routes", ()), *device.get("routing-policy", ())):
            item.setdefault("table", device.get("table"))
