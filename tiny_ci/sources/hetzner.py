"""Hetzner Cloud."""

from __future__ import annotations

import json

from tiny_ci.config import document
from tiny_ci.config.text import decode, encode
from tiny_ci.config.values import Config
from tiny_ci.errors import Failure
from tiny_ci.record import Record
from tiny_ci.sources import Lookup, metadata
from tiny_ci.sources.service import LINK_LOCAL, Service, identified

URL = f"{LINK_LOCAL}/hetzner/v1/metadata"
PRIVATE = "private-networks"


def read(lookup: Lookup) -> Record:
    service = Service(lookup, "Hetzner")
    top = service.urls(URL)[0].removesuffix("/metadata")
    found = _yaml(lookup, service.get(f"{top}/metadata"), "metadata")
    record = identified(Record("Hetzner", found["instance-id"].line() if found.is_mapping else ""))
    if lookup.dmi("sys_vendor") == "Hetzner" and lookup.dmi("product_serial") != record.instance_id:
        raise Failure("the metadata is for another server than DMI names")
    record.hostname = found["hostname"].word()
    metadata.fill(record, found)
    record.metadata["local-hostname"] = record.hostname
    record.vendor_data = list(filter(None, [encode(found["vendor_data"].text())]))
    private = lookup.optional(
        lambda: _yaml(lookup, service.optional(f"{top}/metadata/{PRIVATE}"), PRIVATE),
        Config(None, lookup.problems),
    )
    record.network_config = _network(lookup, found["network-config"], private)
    record.network_events += ["boot", "hotplug"]
    with service.downloading(record):
        record.user_data = service.optional(
            service.settings["userdata_url"].line(f"{top}/userdata")
        )
    record.subplatform = f"metadata ({service.shown(top)})"
    lookup.vouch(record, "product_serial")
    return record


def _yaml(lookup: Lookup, raw: bytes, name: str) -> Config:
    return Config(document.load(decode(raw), name), lookup.problems)


def _network(lookup: Lookup, public: Config, private: Config) -> str:
    """As JSON of what was typed, so that an unquoted MAC address stays one."""
    entries, present = [entry.value for entry in public["config"].items()], lookup.interfaces()
    listed = [entry["mac_address"].text().lower() for entry in public["config"].items()]
    for network in private.items():
        mac = network["mac_address"].text().lower()
        if mac in present and mac not in listed:
            card = {"type": "physical", "name": present[mac], "mac_address": mac}
            entries.append({**card, "subnets": [{"type": "dhcp"}]})
    return json.dumps({"version": 1, "config": entries}, indent=1) if entries else ""
