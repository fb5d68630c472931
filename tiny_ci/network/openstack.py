"""OpenStack's network_data.json. Keys that are not used are the cloud's affair, and go untold."""

from __future__ import annotations

import re
from collections.abc import Mapping

from tiny_ci.config.values import Config
from tiny_ci.network import fields, model, v1
from tiny_ci.network.model import BOND, ETHERNET, VLAN, Device, Network

TYPES = {
    **{name: flags for name, flags in v1.SUBNETS.items() if name.startswith("ipv6")},
    "ipv4": {},
    "ipv6": {"accept-ra": False},
    "ipv4_dhcp": {"dhcp4": True},
    "ipv6_dhcp": {"dhcp6": True, "accept-ra": True},
}


def read(config: Config, names_by_mac: Mapping[str, str]) -> Network:
    links = config["links"].items()
    ids = _device_ids(links, names_by_mac)
    network = Network({ids[link["id"].line()]: _device(link, ids) for link in links}, {})
    for entry in config["networks"].items():
        if id_ := _referred(entry["link"], ids):
            _add_network(network.devices[id_], entry)
    for device in network.devices.values():
        model.mark_distant_gateways(device)
        if model.has_addressing(device):
            v1.add_dns(device, _name_servers(config), [])
    return network


def _device_ids(links: list[Config], names_by_mac: Mapping[str, str]) -> dict[str, str]:
    """A link's id is no device name, so each link gets one."""
    ids: dict[str, str] = {}
    bonds = 0
    for link in sorted(links, key=lambda link: link["type"].line() == "vlan"):
        own, type_ = link["id"].required().line(), link["type"].line()
        if type_ == "bond":
            usual, bonds = f"bond{bonds}", bonds + 1
        elif type_ == "vlan":
            tag = link["vlan_id"].line()
            usual = f"{ids.get(link['vlan_link'].line(), '')}.{tag}"
            usual = usual if len(usual) <= 15 else f"vlan{len(ids)}.{tag}"
        else:
            found = names_by_mac.get(fields.mac(link["ethernet_mac_address"]))
            usual = found or re.sub(r"[^A-Za-z0-9_.-]", "_", own)
        ids[own] = fields.name(link["name"]) or usual
    return ids


def _referred(value: Config, ids: dict[str, str]) -> str:
    if value.line() not in ids:
        value.problems.error(value, "must be the id of a link")
    return ids.get(value.line(), "")


def _device(link: Config, ids: dict[str, str]) -> Device:
    device: Device = {"mtu": fields.mtu(link["mtu"])} if link["mtu"].value else {}
    kind = {"bond": BOND, "vlan": VLAN}.get(link["type"].line(), ETHERNET)
    mac = link["vlan_mac_address" if kind == VLAN else "ethernet_mac_address"]
    if kind == BOND:
        device["interfaces"] = [_referred(item, ids) for item in link["bond_links"].items()]
        given = [pair for pair in link.pairs() if re.match("bond_(?!links$)", pair[0])]
        device["parameters"] = v1.read_parameters(BOND, given)
    elif kind == VLAN:
        device["id"] = fields.vlan_id(link["vlan_id"].required())
        device["link"] = _referred(link["vlan_link"], ids)
    if kind != ETHERNET and mac.given:
        device["macaddress"] = fields.mac(mac)
    elif kind == ETHERNET and (mac.given or not link["name"].given):
        device["match"] = {"macaddress": fields.mac(mac.required())}
        if link["name"].given:
            device["set-name"] = fields.name(link["name"])
    return {**device, "kind": kind}


def _add_network(device: Device, entry: Config) -> None:
    type_ = entry["type"].required().choice(TYPES)
    for key, flag in TYPES.get(type_, {}).items():
        device[key] = flag or device.get(key, False)
    if type_ in ("ipv4", "ipv6"):
        v1.extend(device, "addresses", [fields.address(entry["ip_address"], v1.mask(entry))])
    if via := fields.ip(entry["gateway"]):
        v1.extend(device, "routes", [model.default_route(via)])
    routes = entry["routes"].items()
    v1.extend(device, "routes", [v1.route(item) for item in routes])
    for place in (*routes, entry):
        v1.add_dns(device, _name_servers(place), fields.each(fields.domain)(place["dns_search"]))


def _name_servers(place: Config) -> list[str]:
    services = (item for item in place["services"].items() if item["type"].line("dns") == "dns")
    listed = fields.each(fields.ip)(place["dns_nameservers"])
    return [*(fields.ip(service["address"]) for service in services), *listed]
