"""LXD and Incus: the guest API, on a Unix socket. It needs no network."""

from __future__ import annotations

import time
from functools import cache
from urllib.parse import quote

from tiny_ci.config.text import decode
from tiny_ci.record import Record
from tiny_ci.sources import Lookup, detection
from tiny_ci.sources.nocloud_seeds import NAMES, NETWORK, USER, VENDOR
from tiny_ci.sources.replies import from_json, identified
from tiny_ci.sources.service import Service
from tiny_ci.sources.typed import Document

CONFIG = "/1.0/config"
SECONDS_FOR_AGENT = 5


def read(lookup: Lookup) -> Record | None:
    if not (socket := _socket(lookup)):
        return None
    service = Service(lookup, "LXD", socket=socket)
    service.base = "http://lxd"
    record = _described(lookup, service.required("/1.0/meta-data"))

    @cache
    def keys() -> list[str]:
        paths = from_json(service.required(CONFIG), CONFIG, list)
        return sorted(str(path).removeprefix(f"{CONFIG}/") for path in paths)

    def file(name: str) -> bytes:
        """The server drops a key that is set to nothing, so a listed one is never empty."""
        key = next((key for key in (f"cloud-init.{name}", f"user.{name}") if key in keys()), "")
        return service.required(f"{CONFIG}/{key}") if key else b""

    with service.downloading(record):
        record.user_data = file(USER)
    with service.part(record, "vendor_data"):  # LXD puts `cloud-init.ssh-keys.*` in here
        record.vendor_data = list(filter(None, [file(VENDOR)]))
    with service.part(record, "network_config"):
        record.network_config = decode(file(NETWORK))
    with service.part(record, "extra"):
        others = (key for key in keys() if key.partition(".")[2] not in NAMES)
        paths = {key: f"{CONFIG}/{quote(key, safe='')}" for key in others}
        record.extra["config"] = {key: decode(service.get(path)) for key, path in paths.items()}
    record.private = ["config"]  # only root can read the socket too
    record.remote, record.subplatform = False, f"LXD socket API v. 1.0 ({socket})"
    return record


def _socket(lookup: Lookup) -> str:
    """In a VM, LXD's agent makes the socket soon after it starts, unless the API is off."""
    is_due = not lookup.known or lookup.known.source == "LXD"
    end = time.monotonic() + (SECONDS_FOR_AGENT if is_due and lookup.may_ask else 0)
    while not (found := detection.lxd_socket(lookup)) and time.monotonic() < end:
        time.sleep(0.05)
    return found


def _described(lookup: Lookup, raw: bytes) -> Record:
    """The server's two lines are followed by the text of `user.meta-data`, which wins."""
    head, mark, rest = decode(raw).partition("\nlocal-hostname:")
    name, _, added = rest.partition("\n")
    servers = Document(head + mark + name, "/1.0/meta-data")
    users = Document(added, "user.meta-data")
    record = identified(Record("LXD", servers.instance_id))
    record.proof["server's id"], known = servers.instance_id, lookup.known
    own_id = users.instance_id or servers.instance_id
    if users.is_unsure and known and known.proof.get("server's id") == servers.instance_id:
        own_id = known.instance_id
    record.instance_id = record.metadata["instance-id"] = own_id
    for each in (users, servers):
        each.fill(lookup, record)
    return record
