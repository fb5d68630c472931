"""Version 1: a list of devices, name servers and routes."""

from __future__ import annotations

from typing import Any

from tiny_ci.config.values import Config
from tiny_ci.network import fields, model, parameters
from tiny_ci.network.fields import optional, whole
from tiny_ci.network.model import BOND, BRIDGE, ETHERNET, VLAN, Device, Network, add_dns, extend

KINDS = {
    **dict.fromkeys(("physical", "infiniband", "loopback"), ETHERNET),
    "bond": BOND,
    "bridge": BRIDGE,
    "vlan": VLAN,
}
COMMON_KEYS = "type name id mtu subnets accept-ra accept_ra mac_address keep_configuration"
OWN_KEYS = {
    ETHERNET: "wakeonlan",
    BOND: "bond_interfaces params",
    BRIDGE: "bridge_interfaces params",
    VLAN: "vlan_link vlan_id",
}
SUBNET_KEYS = (
    "type control address netmask prefix network broadcast gateway metric dns_nameservers "
    "dns_search routes ipv4 ipv6"
)
ROUTE_KEYS = "type id destination network netmask prefix gateway metric mtu table"
SUBNETS: dict[str, dict[str, bool]] = {
    "dhcp": {"dhcp4": True},
    "dhcp4": {"dhcp4": True},
    "dhcp6": {"dhcp6": True},
    "static": {},
    "static6": {},
    "ipv6_slaac": {"accept-ra": True},
    "ipv6_dhcpv6-stateless": {"accept-ra": True},
    "ipv6_dhcpv6-stateful": {"dhcp6": True, "accept-ra": True},
    "manual": {},
    "loopback": {},
}
FLAGS = {"accept_ra": "accept-ra", "keep_configuration": "critical", "wakeonlan": "wakeonlan"}
# ifupdown's own, and those that the kernel only reports or sets for itself.
IDLE_PARAMETERS = (
    "maxwait waitport ports slaves master gcint hw use_carrier active_slave ad_actor_key "
    "ad_aggregator ad_num_ports ad_partner_key ad_partner_mac mii_status num_unsol_na queue_id "
    "peer_notif_delay"
)


def read(config: Config) -> Network:
    config.only("version", "config")
    types = fields.one_of(" ".join((*KINDS, "nameserver", "route")))
    listed = config["config"].required().items()
    entries = [(whole(lambda at: types(at["type"].required()), entry), entry) for entry in listed]
    network = Network()
    for type_, entry in entries:
        if entry.is_mapping and type_ not in ("nameserver", "route"):
            _add_device(network, type_, entry)
    for type_, entry in entries:
        if type_ == "nameserver":
            _name_servers(network, entry.only("type", "id", "address", "search", "interface"))
        elif type_ == "route":
            _place_route(network, entry)
    return network


def _add_device(network: Network, type_: str | None, entry: Config) -> None:
    name = entry["name"].line()
    if name in network.places:
        entry.problems.error(entry["name"], "is the name of another device too")
        return
    network.places[name] = entry
    if not type_ or not (device := whole(lambda at: _identity(KINDS[type_], at), entry)):
        return
    kind = device["kind"]
    entry.only(*COMMON_KEYS.split(), *OWN_KEYS[kind].split())
    put(device, "mtu", optional(fields.mtu, entry["mtu"]))
    _add_subnets(device, entry["subnets"])
    for theirs, ours in FLAGS.items():
        put(device, ours, optional(fields.flag, entry[theirs]))
    if kind in parameters.OF_KIND:
        members, is_good = fields.tried(fields.each(fields.card), entry[f"{type_}_interfaces"])
        if not members and not is_good:
            return
        device["interfaces"] = list(dict.fromkeys(members))
        if fields.is_set(entry["params"]):
            add_parameters(device, entry["params"].pairs())
    if kind != ETHERNET:
        put(device, "macaddress", optional(fields.mac, entry["mac_address"]))
    elif type_ == "infiniband":
        device["infiniband"] = True
    if type_ != "loopback" or "addresses" in device:
        network.devices[name] = device
    else:  # the system sets it up
        del network.places[name]


def _identity(kind: str, entry: Config) -> Device:
    """The fields without which there is no such device."""
    name = (fields.card if kind == ETHERNET else fields.name)(entry["name"].required())
    if kind == VLAN:
        link = fields.card(entry["vlan_link"].required())
        return {"kind": kind, "id": fields.vlan_id(entry["vlan_id"].required()), "link": link}
    if kind == ETHERNET and ":" not in name and (mac := fields.mac(entry["mac_address"])):
        return {"kind": kind, "match": {"macaddress": mac}, "set-name": fields.name(entry["name"])}
    return {"kind": kind}


def put(mapping: dict[str, Any], key: str, value: Any) -> None:
    if value is not None:
        mapping[key] = value


def add_parameters(device: Device, given: list[tuple[str, Config]]) -> None:
    kind = device["kind"]
    rows = {row.version1: (key, row) for key, row in parameters.OF_KIND[kind].items()}
    found: dict[str, Any] = {"stp": False} if kind == BRIDGE else {}
    for spelled, value in given:
        short = spelled.replace("-", "_").removeprefix(f"{kind[:-1]}_")
        if short in rows:
            put(found, rows[short][0], optional(rows[short][1].read, value))
        elif short == "hw" and str(value.value).count(":") == 5:
            put(device, "macaddress", optional(fields.mac, value))
        elif short in IDLE_PARAMETERS.split():
            value.problems.notice(value, "has no effect")
        else:
            value.problems.unknown_key(value, [f"{kind[:-1]}_{known}" for known in rows])
    if given:
        device["parameters"] = found


def _add_subnets(device: Device, given: Config) -> None:
    subnets = given.items() if fields.is_set(given) else []
    control = fields.one_of("auto hotplug manual")
    by_hand = [subnet for subnet in subnets if optional(control, subnet["control"]) == "manual"]
    if subnets and by_hand == subnets:
        device["activation-mode"] = "manual"
    for subnet in subnets:
        if subnet in by_hand and by_hand != subnets:
            subnet.problems.notice(subnet["control"], "is manual, so this subnet is left to you")
        elif type_ := whole(lambda at: at["type"].required().choice(SUBNETS), subnet):
            device.update(SUBNETS[type_])
            subnet.only(*SUBNET_KEYS.split())
            for item in subnet["routes"].items():
                item.only(*ROUTE_KEYS.split())
            add_subnet(device, subnet, type_, subnet["address"])


def add_subnet(device: Device, subnet: Config, type_: str, address: Config) -> None:
    """What a subnet of version 1 shares with a network of OpenStack's."""
    metric: dict[str, Any] = {}
    put(metric, "metric", optional(fields.count, subnet["metric"]))
    for key in SUBNETS[type_] if metric else ():
        family = 4 if key == "dhcp4" else 6
        device[f"dhcp{family}-overrides"] = {"route-metric": metric["metric"]}
    if type_.startswith("static") or fields.is_set(address):
        extend(device, "addresses", [whole(lambda at: fields.address(at, _mask(subnet)), address)])
    if (via := optional(fields.ip, subnet["gateway"])) and via not in ("0.0.0.0", "::"):
        extend(device, "routes", [{**model.default_route(via), **metric}])
    for item in subnet["routes"].items():
        found = _route(item) if fields.is_set(item) else None
        extend(device, "routes", [found and {**metric, **found}])
    add_dns(device, *_dns(subnet["dns_nameservers"], subnet["dns_search"]))


def _dns(servers: Config, search: Config) -> tuple[list[str], list[str]]:
    return fields.each(fields.ip)(servers), fields.each(fields.domain)(search)


def _mask(entry: Config) -> str:
    return entry["prefix"].line() or entry["netmask"].line()


def _route(entry: Config) -> dict[str, Any] | None:
    found: dict[str, Any] | None = whole(_path_of_route, entry)
    for key, read_it in (("metric", fields.count), ("mtu", fields.mtu)):
        put(found or {}, key, optional(read_it, entry[key]))
    return found


def _path_of_route(entry: Config) -> dict[str, Any]:
    via = fields.ip(entry["gateway"])
    target = entry["network" if fields.is_set(entry["network"]) else "destination"]
    found = {"to": fields.subnet(target, _mask(entry), via, alone_is_host=False), "via": via}
    put(found, "table", optional(fields.count, entry["table"]))
    return fields.route(entry, found, [*ROUTE_KEYS.split(), "services", "dns_nameservers"])


def _name_servers(network: Network, entry: Config) -> None:
    only = whole(Config.line, entry["interface"])
    if only and only not in network.places:
        entry.problems.error(entry["interface"], "names no device of this config")
    servers, search = _dns(entry["address"], entry["search"])
    for name, device in network.devices.items():
        if name == only or (only == "" and model.has_addressing(device)):
            add_dns(device, servers, search)


def _place_route(network: Network, entry: Config) -> None:
    """A route belongs to the device that reaches its gateway, or else to one whose lease may."""
    if not (found := _route(entry.only(*ROUTE_KEYS.split()))):
        return
    in_use = [d for name, d in network.devices.items() if name != "lo" and model.has_addressing(d)]
    via = found.get("via")
    near = [device for device in in_use if via and model.reaches(device, via)]
    leased = [device for device in in_use if via and device.get(f"dhcp{model.family(via)}")]
    # For a command of an `interfaces` file, the id is the name of its stanza.
    own = [d for name, d in network.devices.items() if name == entry["id"].value]
    if own and (own[0] in near or own[0] in leased or not near):
        extend(own[0], "routes", [found])
    elif near or (in_use and all(place.ok for place in network.places.values())):
        extend((near or leased or in_use)[0], "routes", [found])
    else:  # its own device may be one that has a mistake
        entry.problems.error(entry, "no device has a subnet for this route to use; add one")
