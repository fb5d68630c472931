"""OpenStack's network_data.json. The cloud writes it, so unused keys are not reported."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import partial

from tiny_ci.config.values import Config
from tiny_ci.network import fields, model, v1
from tiny_ci.network.fields import optional, whole
from tiny_ci.network.model import BOND, ETHERNET, VLAN, Device, Network

# Each type of network, and its name in version 1, which is a type here too.
TYPES = {
    **{name: name for name in v1.SUBNETS},
    "ipv4": "static",
    "ipv6": "static6",
    "ipv4_dhcp": "dhcp4",
    "ipv6_dhcp": "ipv6_dhcpv6-stateful",
}


def read(config: Config, names_by_mac: Mapping[str, str]) -> Network:
    links = [link for link in config["links"].items() if link["id"].required().line()]
    ids, network = _device_ids(links, names_by_mac), Network()
    for link in links:
        id_ = ids[link["id"].line()]
        if id_ in network.places:
            link.problems.error(link, "has the id or the name of another link")
            continue
        network.places[id_] = link
        name = optional(fields.name, link["name"])
        if device := whole(partial(_identity, ids, name), link):
            network.devices[id_] = device
            _add_settings(device, link, ids)
    for entry in config["networks"].items():
        if (id_ := _referred(entry["link"], ids)) in network.devices:
            _add_network(network.devices[id_], entry)
    for device in filter(model.has_addressing, network.devices.values()):
        model.add_dns(device, _name_servers(config), [])
    return network


def _device_ids(links: list[Config], names_by_mac: Mapping[str, str]) -> dict[str, str]:
    """A link's id is no device name, so each link gets one."""
    ids: dict[str, str] = {}
    bonds = 0
    for link in sorted(links, key=lambda link: link["type"].line() == "vlan"):
        own, type_ = link["id"].line(), link["type"].line()
        if type_ == "bond":
            usual, bonds = f"bond{bonds}", bonds + 1
        elif type_ == "vlan":
            tag = link["vlan_id"].line()
            usual = f"{ids.get(link['vlan_link'].line(), '')}.{tag}"
            usual = usual if len(usual) <= 15 else f"vlan{len(ids)}.{tag}"
        else:
            found = names_by_mac.get(fields.mac(link["ethernet_mac_address"]))
            usual = found or re.sub(r"[^A-Za-z0-9_.-]", "_", own)
        ids.setdefault(own, fields.name(link["name"]) or usual)
    return ids


def _referred(value: Config, ids: dict[str, str]) -> str:
    if value.line() not in ids:
        value.problems.error(value, "must be the id of a link")
    return ids.get(value.line(), "")


def _identity(ids: dict[str, str], name: str | None, link: Config) -> Device:
    """The fields without which there is no such device."""
    kind = {"bond": BOND, "vlan": VLAN}.get(link["type"].line(), ETHERNET)
    device: Device = {"kind": kind}
    mac = link["ethernet_mac_address"]
    if kind == VLAN:
        device["id"] = fields.vlan_id(link["vlan_id"].required())
        device["link"] = _referred(link["vlan_link"], ids)
    elif kind == ETHERNET and (fields.is_set(mac) or not name):
        device["match"] = {"macaddress": fields.mac(mac.required())}
        v1.put(device, "set-name", name)
    return device


def _add_settings(device: Device, link: Config, ids: dict[str, str]) -> None:
    kind = device["kind"]
    v1.put(device, "mtu", optional(fields.mtu, link["mtu"]))
    if kind == BOND:
        model.extend(device, "interfaces", (_referred(i, ids) for i in link["bond_links"].items()))
        v1.add_parameters(device, [p for p in link.pairs() if re.match("bond_(?!links$)", p[0])])
    if kind != ETHERNET:
        mac = link["vlan_mac_address" if kind == VLAN else "ethernet_mac_address"]
        v1.put(device, "macaddress", optional(fields.mac, mac))


def _add_network(device: Device, entry: Config) -> None:
    if not (type_ := entry["type"].required().choice(TYPES)):
        return
    if type_ == "ipv6":
        device.setdefault("accept-ra", False)
    device.update(v1.SUBNETS[TYPES[type_]])
    v1.put(device, "accept-ra", optional(fields.flag, entry["accept_ra"]))
    is_static = TYPES[type_].startswith("static")  # the others may name the address to be leased
    address = entry["ip_address" if "ip_address" in entry else "address"]
    v1.add_subnet(device, entry, TYPES[type_], address if is_static else fields.part("", address))
    for place in (*entry["routes"].items(), entry):
        model.add_dns(device, _name_servers(place), [])


def _name_servers(place: Config) -> list[str]:
    listed = filter(fields.is_set, place["services"].items())
    services = (item for item in listed if item["type"].line("dns") == "dns")
    own = fields.each(fields.ip)(place["dns_nameservers"])
    return [*(fields.ip(service["address"]) for service in services), *own]
