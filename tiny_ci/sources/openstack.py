"""OpenStack: its metadata service, and the tree of files that a config drive has too."""

from __future__ import annotations

from collections.abc import Callable

from tiny_ci.config.text import decode, encode
from tiny_ci.config.values import Config
from tiny_ci.errors import Failure
from tiny_ci.record import Record
from tiny_ci.sources import Lookup, metadata
from tiny_ci.sources.service import LINK_LOCAL, Service, from_base64, from_json, identified

IPV6_URL = "http://[fe80::a9fe:a9fe%25{}]"
VERSIONS = (
    "2018-08-27", "2017-02-22", "2016-10-06", "2016-06-30", "2015-10-15", "2013-10-17",
    "2013-04-04", "2012-08-10",
)  # fmt: skip
Read = Callable[[str], bytes]  # a file of the tree, empty if it is missing


def read(lookup: Lookup) -> Record | None:
    service = Service(lookup, "OpenStack")
    by_ipv6 = [IPV6_URL.format(name) for name in lookup.interfaces().values()][:1]
    listing = service.find(service.urls(LINK_LOCAL, *by_ipv6), "GET", "/openstack")
    version = newest(service.body(listing, "/openstack").decode(errors="replace").split())

    def file(name: str) -> bytes:
        return service.optional(f"/openstack/{version}/{name}")

    record = describe(lookup, "OpenStack", file)
    if metadata.is_disabled(Config(record.metadata, lookup.problems)["meta"]["dsmode"]):
        return None
    with service.downloading(record):
        add_user_data(lookup, record, file)
    record.devices = {**record.devices, **lookup.optional(lambda: _devices(service), {})}
    metadata.find_devices(record, lookup.host)
    return record


def _devices(service: Service) -> dict[str, str]:
    folder = "/latest/meta-data/block-device-mapping/"
    absent = range(400, 500)  # an operator may switch the EC2 tree off
    aliases = service.optional(folder, absent).decode(errors="replace").split()
    wanted = (alias for alias in aliases if alias.startswith(("ephemeral", "swap")))
    return {alias: service.text(folder + alias) for alias in wanted}


def newest(offered: list[str]) -> str:
    return next((version for version in VERSIONS if version in offered), "latest")


def describe(lookup: Lookup, source: str, file: Read) -> Record:
    if not (raw := file("meta_data.json")):
        raise Failure("meta_data.json is missing or empty")
    found = Config(from_json(raw, "meta_data.json"), lookup.problems)
    record = identified(Record(source, found["uuid"].line()))
    record.platform, record.hostname = "openstack", found["hostname"].word()
    metadata.fill(record, found)
    record.metadata["local-hostname"] = record.hostname
    if seed := found["random_seed"].text():
        record.metadata["random_seed"] = lookup.optional(
            lambda: from_base64(seed, "random_seed"), b""
        )
    if lookup.settings(source)["apply_network_config"].flag(True):
        before = (lookup.stored(record) or record).network_config
        record.network_config = lookup.optional(lambda: _network(record, file), before)
    lookup.vouch(record, "product_uuid")
    return record


def _network(record: Record, file: Read) -> str:
    if not (raw := file("network_data.json")):
        return ""
    record.extra["network_json"] = network = from_json(raw, "network_data.json")
    return decode(raw) if network.get("links") else ""


def add_user_data(lookup: Lookup, record: Record, file: Read) -> None:
    before = lookup.stored(record) or record
    record.user_data = file("user_data")
    record.vendor_data = lookup.optional(
        lambda: _vendor_data(file, "vendor_data.json"), before.vendor_data
    )
    record.vendor_data2 = lookup.optional(
        lambda: _vendor_data(file, "vendor_data2.json"), before.vendor_data2
    )


def _vendor_data(file: Read, name: str) -> list[bytes]:
    data = from_json(file(name) or b"{}", name, object)
    data = data.get("cloud-init") if isinstance(data, dict) else data
    blobs = data if isinstance(data, list) else [data]
    return [encode(blob) for blob in blobs if blob and isinstance(blob, str)]
