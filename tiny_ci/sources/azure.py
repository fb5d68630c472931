"""Azure: the provisioning disk, the metadata service, and reporting ready."""

from __future__ import annotations

import json
from typing import Any
from xml.etree import ElementTree

from tiny_ci.config.values import Config
from tiny_ci.errors import Failure, describe
from tiny_ci.host.storage import seed_disks
from tiny_ci.record import Record
from tiny_ci.sources import Lookup, byte_swapped, media
from tiny_ci.sources.service import LINK_LOCAL, Service, from_base64, from_json, identified

WIRESERVER = "http://168.63.129.16"
QUERIES = ("api-version=2021-08-01&extended=true", "api-version=2019-06-01")
OVF = "ovf-env.xml"
# The links that azure-vm-utils' and cloud-init's udev rules make.
RESOURCE_DISKS = ("/dev/disk/azure/resource", "/dev/disk/cloud/azure_resource")
WIRE_HEADERS = {
    "x-ms-version": "2012-11-30",
    "x-ms-agent-name": "tiny-ci",
    "Content-Type": "text/xml; charset=utf-8",
}


def read(lookup: Lookup) -> Record:
    service = Service(lookup, "Azure")
    ovf, outage = lookup.optional(lambda: _provisioning(lookup), None), ""
    try:
        imds = _instance(service)
    except Failure as error:
        if ovf is None or not lookup.dmi("product_uuid"):
            raise
        imds, outage = Config({}, lookup.problems), describe(error)
    compute = imds["compute"]
    record = identified(Record("Azure", _instance_id(lookup, compute)))
    if outage and lookup.stored(record):
        raise Failure(outage)
    if outage:  # and so with no proof, which makes the next boot ask again
        lookup.problems.warn("datasource Azure", f"only {OVF} is used: {outage}")
    else:
        lookup.vouch(record, "product_uuid")
    record.announces = True
    record.hostname = compute["osProfile"]["computerName"].word() or _field(ovf, "HostName")
    record.region, record.zone = compute["location"].line(), compute["platformFaultDomain"].line()
    keys = [key["keyData"].text() for key in compute["publicKeys"].items()]
    keys = keys or [key.text or "" for key in _all(ovf, "SSH/{*}PublicKeys/{*}PublicKey/{*}Value")]
    record.public_keys = list(filter(None, map(str.strip, keys)))
    record.metadata.update({"local-hostname": record.hostname, "imds": imds.value})
    record.devices = {
        "ephemeral0": next(filter(lookup.host.exists, RESOURCE_DISKS), RESOURCE_DISKS[0])
    }
    record.config = _config(ovf, compute["osProfile"])
    if service.settings["apply_network_config"].flag(True):
        record.network_config = _network(imds["network"]["interface"].items())
    record.network_events.append("boot")
    with service.downloading(record):
        _add_user_data(record, lookup.stored(record), ovf, imds)
    return record


def _instance(service: Service) -> Config:
    service.base, service.headers = service.urls(LINK_LOCAL)[0], {"Metadata": "true"}
    service.passing = (404, 410)  # while the platform updates the service
    reply = service.request("GET", f"/metadata/instance?{QUERIES[0]}")
    if reply.status == 400:
        reply = service.request("GET", f"/metadata/instance?{QUERIES[1]}")
    data = from_json(service.body(reply, "/metadata/instance"), "the instance's metadata")
    if not data.get("compute"):
        raise Failure("the metadata has no instance id")
    return Config(data, service.lookup.problems)


def _instance_id(lookup: Lookup, compute: Config) -> str:
    uuid = (lookup.dmi("product_uuid") or compute["vmId"].line()).lower()
    known = lookup.known.instance_id if lookup.known else ""
    return known if uuid and known.lower() in (uuid, byte_swapped(uuid)) else uuid


def _provisioning(lookup: Lookup) -> ElementTree.Element | None:
    """The disk is there only until the machine has reported ready."""
    host, folder = lookup.host, f"{lookup.cloud_dir}/seed/azure"
    raw = lookup.read(f"{folder}/{OVF}") if lookup.has_folder(folder) else None
    for device in () if raw else seed_disks.optical(host):
        if not media.admits(lookup, device):
            continue
        try:
            with seed_disks.Mounted(host, device) as top:
                raw = raw or lookup.read(f"{top}/{OVF}")
        except Failure:
            continue  # an empty drive
    return _xml(raw, OVF).find(".//{*}LinuxProvisioningConfigurationSet") if raw else None


def _add_user_data(
    record: Record, stored: Record | None, ovf: ElementTree.Element | None, imds: Config
) -> None:
    custom = from_base64(_field(ovf, "CustomData"), "CustomData")
    if ovf is None and stored and stored.user_data is not None:
        record.config = stored.config or record.config
        custom = stored.user_data if stored.proof.get("custom", True) else b""
    elif ovf is None and imds["extended"]["compute"]["hasCustomData"].as_flag:
        raise Failure(f"no disk with {OVF} could be read", "the kernel needs the udf filesystem")
    record.proof["custom"] = bool(custom)
    record.user_data = custom or from_base64(imds["compute"]["userData"].text(), "userData")


def _config(ovf: ElementTree.Element | None, profile: Config) -> dict[str, Any]:
    user: dict[str, Any] = {}
    if name := profile["adminUsername"].line() or _field(ovf, "UserName"):
        user["name"] = name
    password = next((found.text for found in _all(ovf, "UserPassword")), None)
    if password and password != "REDACTED":
        user.update(plain_text_passwd=password, lock_passwd=False)
    config: dict[str, Any] = {"system_info": {"default_user": user}} if user else {}
    refused = profile["disablePasswordAuthentication"].text()
    refused = refused or _field(ovf, "DisableSshPasswordAuthentication")
    if refused or "lock_passwd" in user:
        config["ssh_pwauth"] = refused.lower() != "true"
    return config


def _network(cards: list[Config]) -> str:
    ethernets = {}
    for rank, card in enumerate(cards):
        # An accelerated twin has the same address. A lone card's is left out, for a clone's sake.
        device: dict[str, Any] = {"match": {"driver": "hv_netvsc"}, "dhcp4": True}
        if len(cards) > 1:
            digits = card["macAddress"].line().lower().replace(":", "")
            device["match"]["macaddress"] = ":".join(digits[at : at + 2] for at in range(0, 12, 2))
            device["set-name"] = f"eth{rank}"
        device["dhcp6"] = bool(card["ipv6"]["ipAddress"].items())
        for protocol in filter(device.get, ("dhcp4", "dhcp6")):
            overrides = {"route-metric": 100 * (rank + 1), "use-dns": rank == 0}
            device[f"{protocol}-overrides"] = overrides
        if more := _more_addresses(card["ipv4"], "24") + _more_addresses(card["ipv6"], "128"):
            device["addresses"] = more
        ethernets[f"eth{rank}"] = device
    return json.dumps({"version": 2, "ethernets": ethernets}, indent=1) if ethernets else ""


def _more_addresses(family: Config, usual: str) -> list[str]:
    prefix = next((subnet["prefix"].line() for subnet in family["subnet"].items()), "") or usual
    return [f"{one['privateIpAddress'].line()}/{prefix}" for one in family["ipAddress"].items()[1:]]


def announce(lookup: Lookup, config: Config) -> None:
    """Report ready. Without that, Azure fails the deployment."""
    lookup.known = None  # so that the service gets a new instance's full patience
    service = Service(lookup, "Azure")
    service.base = service.settings["wireserver_url"].line(WIRESERVER).rstrip("/")
    service.headers, service.passing = WIRE_HEADERS, (404, 410)
    goal = _xml(service.get("/machine/?comp=goalstate"), "the goal state")
    health = ElementTree.Element("Health")
    role = "Container/RoleInstanceList/Role"
    for path, text in (
        ("GoalStateIncarnation", goal.findtext("Incarnation")),
        ("Container/ContainerId", goal.findtext("Container/ContainerId")),
        (f"{role}/InstanceId", goal.findtext(f"{role}Instance/InstanceId")),
        (f"{role}/Health/State", "Ready"),
    ):
        if not text:
            raise Failure(f"the goal state gives no {path}")
        element = health
        for tag in path.split("/"):
            child = element.find(tag)
            element = ElementTree.SubElement(element, tag) if child is None else child
        element.text = text
    path = "/machine?comp=health"
    service.body(service.request("POST", path, ElementTree.tostring(health, "utf-8")), path)


def _xml(raw: bytes, name: str) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(raw)
    except ElementTree.ParseError as error:
        raise Failure(f"{name}:{error.position[0]}: not valid XML") from None


def _all(ovf: ElementTree.Element | None, path: str) -> list[ElementTree.Element]:
    return [] if ovf is None else ovf.findall("{*}" + path)


def _field(ovf: ElementTree.Element | None, name: str) -> str:
    return next(((found.text or "").strip() for found in _all(ovf, name)), "")
