"""Version 1: a list of devices, name servers and routes."""

from __future__ import annotations

from typing import Any

from tiny_ci.config.values import Config
from tiny_ci.network import fields, model, parameters
from tiny_ci.network.model import BOND, BRIDGE, ETHERNET, VLAN, Device, Network

KINDS = {"physical": ETHERNET, "infiniband": ETHERNET, "bond": BOND, "bridge": BRIDGE, "vlan": VLAN}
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
ROUTE_KEYS = "type id destination network netmask prefix gateway metric"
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
IFUPDOWN_ONLY = ("maxwait", "waitport", "ports", "slaves", "master", "gcint", "hw", "use_carrier")


def read(config: Config) -> Network:
    config.only("version", "config")
    types = (*KINDS, "loopback", "nameserver", "route")
    entries = [(e["type"].required().choice(types), e) for e in config["config"].required().items()]
    network = Network({}, {})
    for type_, entry in entries:
        if type_ in KINDS:
            name = fields.name(entry["name"].required())
            if name in network.devices:
                entry.problems.error(entry["name"], "is the name of another device too")
            network.devices[name] = _device(KINDS[type_], name, entry)
    for type_, entry in entries:
        if type_ == "nameserver":
            _name_servers(network, entry.only("type", "id", "address", "search", "interface"))
        elif type_ == "route":
            _place_route(network, entry.only(*ROUTE_KEYS.split()))
    for device in list(network.devices.values()):
        model.mark_distant_gateways(device)
        for other in filter(None, (*device.get("interfaces", ()), device.get("link"))):
            network.devices.setdefault(other, {"kind": ETHERNET})
    return network


def _device(kind: str, name: str, entry: Config) -> Device:
    entry.only(*COMMON_KEYS.split(), *OWN_KEYS[kind].split())
    device: Device = {"kind": kind}
    if mac := fields.mac(entry["mac_address"]):
        matched = {"match": {"macaddress": mac}, "set-name": name}
        device.update(matched if kind == ETHERNET else {"macaddress": mac})
    if entry["mtu"].given:
        device["mtu"] = fields.mtu(entry["mtu"])
    for subnet in entry["subnets"].items():
        _add_subnet(device, subnet.only(*SUBNET_KEYS.split()))
    flags = {"accept_ra": "accept-ra", "keep_configuration": "critical", "wakeonlan": "wakeonlan"}
    device.update({ours: entry[key].flag() for key, ours in flags.items() if entry[key].given})
    if kind == VLAN:
        device["id"] = fields.vlan_id(entry["vlan_id"].required())
        device["link"] = fields.name(entry["vlan_link"].required())
    elif kind != ETHERNET:
        device["interfaces"] = fields.each(fields.name)(entry[f"{kind[:-1]}_interfaces"])
        device["parameters"] = read_parameters(kind, entry["params"].pairs())
    return device


def read_parameters(kind: str, given: list[tuple[str, Config]]) -> dict[str, Any]:
    rows = {row.version1: (key, row) for key, row in parameters.OF_KIND[kind].items()}
    found: dict[str, Any] = {"stp": False} if kind == BRIDGE else {}
    for spelled, value in given:
        short = spelled.replace("-", "_").removeprefix(f"{kind[:-1]}_")
        if short in IFUPDOWN_ONLY:
            value.problems.notice(value, "has no effect")
        elif short not in rows:
            value.problems.unknown_key(value, [f"{kind[:-1]}_{known}" for known in rows])
        elif value.given:
            key, row = rows[short]
            found[key] = row.read(value)
    return found


def _add_subnet(device: Device, subnet: Config) -> None:
    type_ = subnet["type"].required().choice(SUBNETS)
    device.update(SUBNETS.get(type_, {}))
    if subnet["control"].choice(("auto", "hotplug", "manual")) == "manual":
        device["activation-mode"] = "manual"
    metric = {"metric": fields.count(subnet["metric"])} if subnet["metric"].given else {}
    for protocol in ("dhcp4", "dhcp6"):
        if metric and protocol in SUBNETS.get(type_, {}):
            device[f"{protocol}-overrides"] = {"route-metric": metric["metric"]}
    if type_.startswith("static") or subnet["address"].given:
        extend(device, "addresses", [fields.address(subnet["address"], mask(subnet))])
    if via := fields.ip(subnet["gateway"]):
        extend(device, "routes", [{**model.default_route(via), **metric}])
    for item in subnet["routes"].items():
        extend(device, "routes", [{**metric, **route(item.only(*ROUTE_KEYS.split()))}])
    servers = fields.each(fields.ip)(subnet["dns_nameservers"])
    add_dns(device, servers, fields.each(fields.domain)(subnet["dns_search"]))


def mask(entry: Config) -> str:
    return entry["prefix"].line() or entry["netmask"].line()


def route(entry: Config) -> dict[str, Any]:
    via = fields.ip(entry["gateway"])
    to = fields.subnet(entry["network" if "network" in entry else "destination"], mask(entry), via)
    metric = {"metric": fields.count(entry["metric"])} if entry["metric"].given else {}
    return fields.route(entry, {"to": to, "via": via, **metric})


def extend(mapping: dict[str, Any], key: str, items: list[Any]) -> None:
    for item in filter(None, items):
        if item not in mapping.setdefault(key, []):
            mapping[key].append(item)


def add_dns(device: Device, servers: list[str], search: list[str]) -> None:
    if servers or search:
        extend(device.setdefault("nameservers", {}), "addresses", servers)
        extend(device["nameservers"], "search", search)


def _name_servers(network: Network, entry: Config) -> None:
    servers = fields.each(fields.ip)(entry["address"])
    search = fields.each(fields.domain)(entry["search"])
    only = entry["interface"].line()
    if only and only not in network.devices:
        entry.problems.error(entry["interface"], "names no device of this config")
    for name, device in network.devices.items():
        if name == only or (not only and model.has_addressing(device)):
            add_dns(device, servers, search)


def _place_route(network: Network, entry: Config) -> None:
    """A route belongs to the device that reaches its gateway, or else to the first in use."""
    found = route(entry)
    in_use = list(filter(model.has_addressing, network.devices.values()))
    near = [device for device in in_use if "via" in found and model.reaches(device, found["via"])]
    if in_use:
        extend((near or in_use)[0], "routes", [found])
    else:
        entry.problems.error(entry, "no device has a subnet for this route to use; add one")
