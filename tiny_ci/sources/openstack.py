"""OpenStack: its metadata service, and the tree of files that a config drive has too."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial

from tiny_ci.config.text import decode, encode
from tiny_ci.config.values import Config
from tiny_ci.errors import Failure
from tiny_ci.record import Record
from tiny_ci.sources import Lookup, metadata
from tiny_ci.sources.replies import from_base64, from_json, identified, part
from tiny_ci.sources.service import LINK_LOCAL, Service, link_local6

TOP = "/openstack"
VERSIONS = (
    "2018-08-27", "2017-02-22", "2016-10-06", "2016-06-30", "2015-10-15", "2013-10-17",
    "2013-04-04", "2012-08-10",
)  # fmt: skip
Read = Callable[[str], bytes]  # a file of the tree, empty if it is missing
Part = Callable[..., AbstractContextManager[None]]  # takes a record and its fields


def read(lookup: Lookup) -> Record | None:
    service = Service(lookup, "OpenStack")
    service.passing = (404,)  # Neutron's answer until it knows which instance asks
    listing = service.find(service.urls(LINK_LOCAL, *link_local6(lookup)), "GET", TOP, needed=True)
    version = newest(service.body(listing, TOP).decode(errors="replace").split())
    record = _describe(lookup, "OpenStack", service.required(f"{TOP}/{version}/meta_data.json"))
    if metadata.is_disabled(Config(record.metadata, lookup.problems)["meta"]["dsmode"]):
        return None
    service.passing = ()
    with service.downloading(record):
        record.user_data = _user_data(service, record, f"{TOP}/{version}/user_data")

    def file(name: str) -> bytes:
        return service.optional(f"{TOP}/{version}/{name}", needed=True)

    _add_network(lookup, record, file, service.part)
    _add_vendor_data(record, file, service.part)
    with service.part(record, "devices"):
        record.devices = {**record.devices, **_devices(service)}
    metadata.find_devices(record, lookup.host)
    return record


def _user_data(service: Service, record: Record, path: str) -> bytes:
    found, stored = service.user_data(record, path), service.lookup.stored(record)
    if found or not (stored and stored.user_data):
        return found
    service.required(TOP)  # the 404 may have been Neutron's
    return service.user_data(record, path)


def _devices(service: Service) -> dict[str, str]:
    folder = "/latest/meta-data/block-device-mapping/"
    absent = range(400, 500)  # an operator may switch the EC2 tree off
    aliases = service.optional(folder, absent).decode(errors="replace").split()
    wanted = (alias for alias in aliases if alias.startswith(("ephemeral", "swap")))
    return {alias: service.text(folder + alias) for alias in wanted}


def newest(offered: list[str]) -> str:
    return next((version for version in VERSIONS if version in offered), "latest")


def describe(lookup: Lookup, source: str, file: Read) -> Record:
    record = _describe(lookup, source, file("meta_data.json"))
    _add_network(lookup, record, file, partial(part, lookup))
    return record


def _describe(lookup: Lookup, source: str, raw: bytes) -> Record:
    if not raw:
        raise Failure("meta_data.json is missing or empty")
    found = Config(from_json(raw, "meta_data.json"), lookup.problems)
    record = identified(Record(source, found["uuid"].line()))
    record.platform, record.hostname = "openstack", found["hostname"].word()
    metadata.fill(record, found)
    record.metadata["local-hostname"] = record.hostname
    if seed := found["random_seed"].text():
        # Nova makes another for each request, which is no reason to store the record again.
        before = (lookup.stored(record) or Record(source, "")).metadata.get("random_seed")
        record.metadata["random_seed"] = before or lookup.optional(
            lambda: from_base64(seed, "random_seed"), b""
        )
    lookup.vouch(record, "product_uuid")
    return record


def _add_network(lookup: Lookup, record: Record, file: Read, optional: Part) -> None:
    if lookup.settings(record.source)["apply_network_config"].flag(True):
        with optional(record, "network_config", "extra"):
            if raw := file("network_data.json"):
                record.extra["network_json"] = network = from_json(raw, "network_data.json")
                record.network_config = decode(raw) if network.get("links") else ""


def add_user_data(lookup: Lookup, record: Record, file: Read) -> None:
    record.user_data = file("user_data")
    _add_vendor_data(record, file, partial(part, lookup))


def _add_vendor_data(record: Record, file: Read, optional: Part) -> None:
    with optional(record, "vendor_data"):
        record.vendor_data = _vendor_data(file, "vendor_data.json")
    with optional(record, "vendor_data2"):
        record.vendor_data2 = _vendor_data(file, "vendor_data2.json")


def _vendor_data(file: Read, name: str) -> list[bytes]:
    data = from_json(file(name) or b"{}", name, object)
    data = data.get("cloud-init") if isinstance(data, dict) else data
    blobs = data if isinstance(data, list) else [data]
    return [encode(blob) for blob in blobs if blob and isinstance(blob, str)]
