"""Oracle Cloud Infrastructure."""

from __future__ import annotations

import json
from typing import Any

from tiny_ci.config.values import Config
from tiny_ci.host.storage import iscsi
from tiny_ci.record import Record
from tiny_ci.sources import Lookup, metadata
from tiny_ci.sources.replies import from_base64, from_json, identified
from tiny_ci.sources.service import LINK_LOCAL, Service

URLS = (LINK_LOCAL, "http://[fd00:c1::a9fe:a9fe]")
TOP, MTU = "/opc/v2", 9000


def read(lookup: Lookup) -> Record:
    service = Service(lookup, "Oracle")
    service.headers = {"Authorization": "Bearer Oracle"}
    service.passing = (404,)  # Oracle asks clients to retry it
    tops = [url.removesuffix(TOP) + TOP for url in service.urls(*URLS)]
    raw = service.body(service.find(tops, "GET", "/instance/", needed=True), "/instance/")
    found = Config(from_json(raw, "the instance's metadata"), lookup.problems)
    record = identified(Record("Oracle", found["id"].line()))
    record.hostname, record.launch_index = found["hostname"].word(), 0
    record.region, record.zone = found["canonicalRegionName"].line(), found["ociAdName"].line()
    record.public_keys = metadata.public_keys(found["metadata"]["ssh_authorized_keys"])
    record.metadata.update({"local-hostname": record.hostname, "name": found["displayName"].text()})
    record.extra.update(found.value)
    record.private = ["metadata", "extendedMetadata"]  # whatever the owner has put there
    with service.downloading(record):
        record.user_data = from_base64(found["metadata"]["user_data"].text(), "user_data")
    if service.settings["apply_network_config"].flag(True) and not iscsi.holds_root(lookup.host):
        with service.part(record, "network_config"):
            cards = from_json(service.required("/vnics/"), "the list of VNICs", list)
            record.network_config = _network(lookup, Config(cards, lookup.problems).items())
        record.network_events.append("boot")
    return record


def _network(lookup: Lookup, cards: list[Config]) -> str:
    """Only the first card has DHCP. Alone it gets the fallback, which suits a clone too."""
    present, ethernets = lookup.interfaces(), {}
    for rank, card in enumerate(cards):
        mac = card["macAddr"].line().lower()
        # On bare metal a further VNIC is a VLAN of some port, which has another address.
        if mac not in present or (rank and card["nicIndex"].integer()):
            lookup.problems.notice("datasource Oracle", f"the VNIC {mac} is not set up")
            continue
        fours, sixes = card["privateIp"].lines(), card["ipv6Addresses"].lines()
        device: dict[str, Any] = {"match": {"macaddress": mac}, "mtu": MTU}
        if rank:
            device["addresses"] = [
                *_with_prefix(fours, card["subnetCidrBlock"], "32"),
                *_with_prefix(sixes, card["ipv6SubnetCidrBlock"], "128"),
            ]
        else:
            device.update(dhcp4=bool(fours), dhcp6=bool(sixes))
        ethernets[present[mac]] = device
    has_first = any("dhcp4" in device for device in ethernets.values())
    was_given = lookup.known and lookup.known.source == "Oracle" and lookup.known.network_config
    if not has_first or (len(ethernets) == 1 and not was_given):
        return ""
    return json.dumps({"version": 2, "ethernets": ethernets}, indent=1)


def _with_prefix(addresses: list[str], block: Config, usual: str) -> list[str]:
    return [f"{address}/{block.line().partition('/')[2] or usual}" for address in addresses]
