"""Hetzner Cloud."""

from __future__ import annotations

import json

from tiny_ci.config.text import decode, encode
from tiny_ci.config.values import Config
from tiny_ci.errors import Failure
from tiny_ci.record import Record
from tiny_ci.sources import Lookup, metadata
from tiny_ci.sources.replies import identified
from tiny_ci.sources.service import LINK_LOCAL, Service, link_local6
from tiny_ci.state.ledger import digest

PATH = "/hetzner/v1/metadata"
PRIVATE = "private-networks"


def urls(lookup: Lookup) -> list[str]:
    return [base + PATH for base in (LINK_LOCAL, *link_local6(lookup))]


def read(lookup: Lookup) -> Record:
    service = Service(lookup, "Hetzner")
    tops = [url.removesuffix("/metadata") for url in service.urls(*urls(lookup))]
    raw = service.body(service.find(tops, "GET", "/metadata", needed=True), "/metadata")
    record = _described(lookup, raw)
    if lookup.dmi("sys_vendor") == "Hetzner" and lookup.dmi("product_serial") != record.instance_id:
        raise Failure("the metadata is for another server than DMI names")
    with service.downloading(record):
        path = service.settings["userdata_url"].line("/userdata")
        record.user_data = service.user_data(record, path)
    before = (lookup.stored(record) or record).proof
    mark, macs = before.get("private", ("", []))
    with service.part(record):
        private = service.optional(f"/metadata/{PRIVATE}")
        if private and digest(private) != mark:
            found = _yaml(lookup, private, PRIVATE).items()
            if not all(each.is_mapping for each in found):
                raise Failure(f"{PRIVATE} is not a list of networks")
            mark, macs = digest(private), [each["mac_address"].text().lower() for each in found]
    record.proof["private"] = [mark, macs]
    public = Config(record.metadata, lookup.problems)["network-config"]
    record.network_config = _network(lookup, public, macs) if public.given else ""
    lookup.vouch(record, "product_serial")
    return record


def _described(lookup: Lookup, raw: bytes) -> Record:
    """YAML is slow to load, so the text that gave the stored record is not parsed again."""
    known = lookup.known
    is_same = known and known.proof.get("metadata") == digest(raw)
    found = Config(known.metadata, lookup.problems) if known and is_same else None
    found = found or _yaml(lookup, raw, "metadata")
    record = identified(Record("Hetzner", found["instance-id"].line() if found.is_mapping else ""))
    record.proof["metadata"] = digest(raw)
    record.hostname = found["hostname"].word()
    metadata.fill(record, found)
    record.metadata["local-hostname"] = record.hostname
    record.vendor_data = list(filter(None, [encode(found["vendor_data"].text())]))
    record.network_events += ["boot", "hotplug"]
    return record


def _yaml(lookup: Lookup, raw: bytes, name: str) -> Config:
    from tiny_ci.config import document

    return Config(document.load(decode(raw), name), lookup.problems)


def _network(lookup: Lookup, public: Config, private: list[str]) -> str:
    """As JSON of what was typed, so that an unquoted MAC address stays one."""
    entries, present = [entry.value for entry in public["config"].items()], lookup.interfaces()
    listed = [entry["mac_address"].text().lower() for entry in public["config"].items()]
    for mac in private:
        if mac in present and mac not in listed:
            card = {"type": "physical", "name": present[mac], "mac_address": mac}
            entries.append({**card, "subnets": [{"type": "dhcp"}]})
    return json.dumps({"version": 1, "config": entries}, indent=1) if entries else ""
