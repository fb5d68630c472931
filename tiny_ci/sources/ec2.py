"""Ec2: AWS, and the clouds that copy its metadata service."""

from __future__ import annotations

import json
import re
from ipaddress import IPv4Network
from typing import Any

from tiny_ci.config.values import Config
from tiny_ci.errors import Failure, Skip, Transient
from tiny_ci.record import Record
from tiny_ci.sources import Lookup, detection, metadata
from tiny_ci.sources.replies import from_json, identified, part
from tiny_ci.sources.service import LINK_LOCAL, Service

URLS = (LINK_LOCAL, "http://[fd00:ec2::254]")
VERSIONS = ("2021-03-23", "2018-09-24", "2016-09-02", "2009-04-04", "latest")
TOKEN_PATH = "/latest/api/token"
TOKEN, TOKEN_LIFE = "X-aws-ec2-metadata-token", {"X-aws-ec2-metadata-token-ttl-seconds": "21600"}
NO_TOKEN_SERVICE = (400, 404, 405)
# Only this is fetched: what a boot uses, and what templates commonly do. Never any credentials.
WANTED = re.compile(
    r"ami-id|ami-launch-index|instance-(id|type)|mac|ipv6|(local-|public-)?hostname"
    r"|(local|public)-ipv4|(placement|block-device-mapping|public-keys|tags)/.*"
    r"|network/(interfaces/(macs/([^/]+/(device-number|network-card|local-ipv4s|ipv6s"
    r"|subnet-ipv4-cidr-block|subnet-ipv6-cidr-blocks|ipv[46]-prefix)?)?)?)?"
)
MAY_BECOME_EMPTY = ("tags/", "public-hostname", "public-ipv4", "ipv6")
DEEPEST = 5
ROUTER6 = "fe80:ec2::1"  # in every subnet
# The field of the record that each of these entries fills.
FIELDS = {
    "public-keys": "public_keys",
    "local-hostname": "hostname",
    "block-device-mapping": "devices",
    "network": "network_config",
}


def read(lookup: Lookup) -> Record:
    service, platform = Service(lookup, "Ec2"), detection.ec2_platform(lookup)
    if service.max_wait <= 0:
        raise Skip("its max_wait is not above 0")
    _connect(service, platform)
    version, instance_id = _version(service)
    record = identified(Record("Ec2", instance_id))
    with service.downloading(record):
        path = f"/{version}/user-data"  # its owner can empty it, so a second empty reply counts
        is_stored = (lookup.stored(record) or record).user_data
        record.user_data = service.optional(path) or (service.optional(path) if is_stored else b"")
    stored = Config((lookup.stored(record) or record).extra, lookup.problems)
    tree = _tree(service, record, f"/{version}/meta-data/", stored["meta-data"].value or {})
    identity = stored["dynamic"]["instance-identity"]["document"].value or {}
    with service.part(record):
        path = f"/{version}/dynamic/instance-identity/document"
        if platform not in detection.LIKE_EC2 and (raw := service.optional(path)):
            identity = from_json(raw, "the identity document")
    found, document = Config(tree, lookup.problems), Config(identity, lookup.problems)
    record.zone, record.region = document["availabilityZone"].line(), document["region"].line()
    # A VPC with several search domains gives them all, with blanks between.
    record.hostname = found["local-hostname"].line().partition(" ")[0]
    metadata.fill(record, found)
    metadata.find_devices(record, lookup.host)
    record.region = record.region or record.zone[:-1]
    record.extra = {
        "_metadata_api_version": version,
        "meta-data": tree,
        "dynamic": {"instance-identity": {"document": document.value}},
    }
    record.network_config = _network(lookup, record, found["network"]["interfaces"]["macs"])
    record.network_events.append("hotplug")
    lookup.vouch(record, "board_asset_tag")
    return identified(record, platform or ("aws" if identity else "unknown"))


def _connect(service: Service, platform: str) -> None:
    urls = service.urls(*URLS)
    if platform in detection.LIKE_EC2:
        service.find(urls, "GET", "/latest/meta-data/instance-id")
        return

    def renew() -> None:
        service.headers = dict(TOKEN_LIFE)
        reply = service.find([service.base] if service.base else urls, "PUT", TOKEN_PATH, True)
        if reply.status == 403:
            raise Failure("the metadata service is switched off", "enable it for this instance")
        if reply.status in NO_TOKEN_SERVICE and platform != "aws" and not service.renew:
            service.headers = {}
            return
        token = service.body(reply, TOKEN_PATH).decode(errors="replace").strip()
        service.headers, service.renew = {TOKEN: token}, renew

    renew()


def _version(service: Service) -> tuple[str, str]:
    """The newest API version that the service has, and the instance's id."""
    for version in VERSIONS:
        path = f"/{version}/meta-data/instance-id"
        if (reply := service.request("GET", path, needed=True)).status != 404:
            instance_id = service.body(reply, path).decode(errors="replace").strip()
            if re.fullmatch(r"[\w.:-]+", instance_id):  # or an error page would be a new instance
                return version, instance_id
            break
    raise Failure("the metadata has no instance id")


def _tree(service: Service, record: Record, top: str, stored: dict[str, Any]) -> dict[str, Any]:
    """Each entry fails alone, and then stays as it is stored. The keys come first."""
    entries = [f"{name}/" if name != "local-hostname" else name for name in FIELDS]
    tree = dict(stored)
    with part(service.lookup, record):
        entries = service.required(top).decode(errors="replace").splitlines()
        tree = {name: value for name, value in stored.items() if {name, f"{name}/"} & {*entries}}
    for entry in sorted(entries, key=lambda entry: not entry.startswith("public-keys")):
        fields = [FIELDS[name]] if (name := entry.rstrip("/")) in FIELDS else []
        is_keys = name == "public-keys"  # they are worth the whole wait
        with part(service.lookup, record, *fields) if is_keys else service.part(record, *fields):
            tree.update(_entries(service, top, "", [entry], stored))
    return tree


def _entries(
    service: Service, top: str, folder: str, entries: list[str], stored: Any
) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for entry in entries:
        name, path = entry.rstrip("/"), folder + entry
        if folder == "public-keys/" and "=" in entry:
            index, _, name = entry.partition("=")
            path = f"{folder}{index}/openssh-key"
        elif path == "public-keys":  # some clouds list it with no slash
            path += "/"
        if not (name.strip(".") and WANTED.fullmatch(path) and path.count("/") < DEEPEST):
            continue
        before = stored.get(name) if isinstance(stored, dict) else None
        lines = service.optional(top + path).decode(errors="replace").strip().splitlines()
        if path.endswith("/"):
            tree[name] = _entries(service, top, path, lines, before)
        else:
            tree[name] = lines if len(lines) > 1 else "".join(lines)
        is_key = path.endswith("/openssh-key")
        if not tree[name] and (before or is_key) and not path.startswith(MAY_BECOME_EMPTY):
            raise Transient(f"meta-data/{path} is listed, but empty")
    return tree


def _network(lookup: Lookup, record: Record, macs: Config) -> str:
    """One plain interface gets the fallback, which names no address and so suits a clone too."""
    present = lookup.interfaces()
    cards = [(mac, card) for mac, card in macs.pairs() if mac in present]
    cards.sort(key=lambda c: (c[1]["network-card"].integer(), c[1]["device-number"].integer()))
    full = lookup.settings("Ec2")["apply_full_imds_network_config"].flag(True)
    ethernets = {}
    for rank, (mac, card) in enumerate(cards if full else cards[:1]):
        device: dict[str, Any] = {"match": {"macaddress": mac}, "set-name": present[mac]}
        device.update(_device(card, rank, full and len(cards) > 1))
        if not full:
            device.pop("addresses", None)
        ethernets[present[mac]] = device
    is_plain = len(ethernets) <= 1 and not any("addresses" in d for d in ethernets.values())
    # An empty config would not take the place of a stored one.
    if not ethernets or (is_plain and not (lookup.stored(record) or record).network_config):
        return ""
    return json.dumps({"version": 2, "ethernets": ethernets}, indent=1)


def _device(card: Config, rank: int, several: bool) -> dict[str, Any]:
    fours, sixes = card["local-ipv4s"].lines(), card["ipv6s"].lines()
    block = card["subnet-ipv4-cidr-block"].line()
    device: dict[str, Any] = {"dhcp4": bool(fours) or not sixes, "dhcp6": bool(sixes)}
    for protocol in ("dhcp4", "dhcp6"):
        if several and device[protocol]:
            device[f"{protocol}-overrides"] = {"route-metric": 100 * (rank + 1)}
    prefix = block.partition("/")[2] or "24"
    if more := [f"{a}/{prefix}" for a in fours[1:]] + [f"{a}/128" for a in sixes[1:]]:
        device["addresses"] = more
    return {**device, **_own_table(card, 100 + rank)} if rank else device


def _own_table(card: Config, table: int) -> dict[str, Any]:
    """AWS drops a reply that leaves by another interface than its address belongs to."""
    routes, sources = [], []
    if block := card["subnet-ipv4-cidr-block"].line():
        router = str(IPv4Network(block, strict=False)[1])
        routes += [{"to": "0.0.0.0/0", "via": router}, {"to": block}]
        sources += card["local-ipv4s"].lines() + card["ipv4-prefix"].lines()
    if sixes := card["ipv6s"].lines() + card["ipv6-prefix"].lines():
        routes += [{"to": "::/0", "via": ROUTER6}]
        routes += [{"to": block} for block in card["subnet-ipv6-cidr-blocks"].lines()]
        sources += sixes
    rules = [{"from": source, "table": table} for source in sources]
    routes_there = [{**route, "table": table} for route in routes]
    return {"routes": routes_there, "routing-policy": rules} if rules else {}
