"""Azure: the provisioning disk, the metadata service, and reporting ready."""

from __future__ import annotations

import copy
import json
import os
import re
from contextlib import suppress
from functools import partial
from typing import Any
from xml.etree import ElementTree

from tiny_ci.config.values import Config
from tiny_ci.errors import Failure, describe
from tiny_ci.host import links
from tiny_ci.host.accounts import passwords, user_db
from tiny_ci.host.storage import seed_disks
from tiny_ci.record import Record
from tiny_ci.sources import Lookup, azure_keys, azure_wireserver, byte_swapped, media
from tiny_ci.sources.replies import from_base64, from_json, identified
from tiny_ci.sources.service import LINK_LOCAL, Service

QUERIES = ("api-version=2021-08-01&extended=true", "api-version=2019-06-01")
OVF = "ovf-env.xml"
AGENTS_COPY = f"/var/lib/waagent/{OVF}"
# The links to the temporary disk that azure-vm-utils' and cloud-init's udev rules make.
TEMP_DISKS = ("/dev/disk/azure/resource", "/dev/disk/cloud/azure_resource")
HASH = r"\$6\$[^$]+\$[\w./]{86}"  # longer than any password that Azure accepts
NO_DISK = f"no disk with {OVF} could be read", "the kernel needs the udf filesystem"
HERE = "datasource Azure"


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
    stored = lookup.stored(record)
    if outage and stored:
        raise Failure(outage)
    lookup.vouch(record, "product_uuid")
    record.announces = True
    record.hostname = compute["osProfile"]["computerName"].word() or _field(ovf, "HostName")
    record.hostname = record.hostname or (stored or record).hostname
    record.region, record.zone = compute["location"].line(), compute["platformFaultDomain"].line()
    record.metadata.update({"local-hostname": record.hostname, "imds": imds.value})
    record.devices["ephemeral0"] = next(filter(lookup.host.exists, TEMP_DISKS), TEMP_DISKS[0])
    _add_keys(lookup, record, ovf, compute)
    _add_admin(lookup, record, ovf, compute["osProfile"])
    if service.settings["apply_network_config"].flag(True):
        record.network_config = _network(lookup, imds["network"]["interface"].items())
    record.network_events.append("boot")
    with service.downloading(record):
        _add_user_data(record, stored, ovf, imds)
    if outage:
        has_login = record.public_keys or "hashed_passwd" in record.default_user
        tell = lookup.problems.warn if has_login or record.user_data else lookup.problems.error
        tell(HERE, f"only {OVF} is used: {outage}")
        record.missing.append("metadata")
    return record


def _instance(service: Service) -> Config:
    service.base, service.headers = service.urls(LINK_LOCAL)[0], {"Metadata": "true"}
    service.passing = (404, 410)  # while the platform updates the service
    reply = service.request("GET", f"/metadata/instance?{QUERIES[0]}", needed=True)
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
    """The admin's settings, with the password hashed. The disk goes once ready is reported."""
    host, seed = lookup.host, f"{lookup.cloud_dir}/seed/azure/{OVF}"
    in_seed = lookup.read(seed) if lookup.has_folder(os.path.dirname(seed)) else None
    if not (raw := in_seed or _from_disk(lookup)):
        return None
    document = azure_wireserver.parse(raw, OVF)
    for element in document.iterfind(".//{*}UserPassword"):
        text = element.text
        if text and text != "REDACTED" and not re.fullmatch(HASH, text):
            element.text = _hashed(lookup, text)
            if in_seed and element.text:
                _keep_copy(lookup, seed, document)
    if host.which("waagent") and not host.exists(AGENTS_COPY):  # it waits for this file
        plain = copy.deepcopy(document)
        for tag, text in (("UserPassword", "REDACTED"), ("CustomData", "")):
            for element in plain.iterfind(".//{*}" + tag):
                element.text = text
        _keep_copy(lookup, AGENTS_COPY, plain)
    return document.find(".//{*}LinuxProvisioningConfigurationSet")


def _from_disk(lookup: Lookup) -> bytes | None:
    is_settled = lookup.is_same_machine() and lookup.can_do_without("Azure")
    if is_settled and lookup.known and not lookup.known.missing:
        return None
    for device in seed_disks.optical(lookup.host):
        if media.admits(lookup, device):  # an empty drive fails to mount
            with suppress(Failure), seed_disks.Mounted(lookup.host, device) as top:
                if raw := lookup.read(f"{top}/{OVF}"):
                    return raw
    return None


def _keep_copy(lookup: Lookup, path: str, document: ElementTree.Element) -> None:
    try:
        with lookup.host.unreported():
            lookup.host.write(path, ElementTree.tostring(document, "utf-8"), 0o600)
    except OSError as error:
        lookup.problems.warn(HERE, f"cannot write a copy without the password: {describe(error)}")


def _hashed(lookup: Lookup, password: str) -> str:
    """The stored hash if it fits, so that a reboot changes nothing. Empty if none can be made."""
    before = lookup.known.default_user.get("hashed_passwd", "") if lookup.known else ""
    return passwords.hashed(password, "" if lookup.is_same_machine() is False else before)


def _add_keys(
    lookup: Lookup, record: Record, ovf: ElementTree.Element | None, compute: Config
) -> None:
    host, stored = lookup.host, lookup.stored(record)
    texts = [key["keyData"].text() for key in compute["publicKeys"].items()]
    listed = [] if any(texts) else _all(ovf, "SSH/{*}PublicKeys/{*}PublicKey")
    texts += [_field(key, "Value") for key in listed]
    marks = [_field(key, "Fingerprint") for key in listed if not _field(key, "Value")]
    readers = [partial(azure_keys.lines, host, text) for text in texts]
    if stored and stored.public_keys and not any(texts):
        record.public_keys = stored.public_keys  # they came from the disk
    elif any(marks):
        fetch = partial(azure_wireserver.certificates, lookup)
        readers.append(partial(azure_keys.by_fingerprint, host, [*filter(None, marks)], fetch))
    failures = []
    for reader in readers:
        try:
            record.public_keys = list(dict.fromkeys(record.public_keys + reader()))
        except Failure as error:
            failures.append(f"a key is left out: {error}")
    is_way_in = record.public_keys or (stored and "public_keys" not in stored.missing)
    for text in failures:
        (lookup.problems.warn if is_way_in else lookup.problems.error)(HERE, text)
    if failures and not is_way_in:
        record.missing.append("public_keys")


def _add_user_data(
    record: Record, stored: Record | None, ovf: ElementTree.Element | None, imds: Config
) -> None:
    custom = from_base64(_field(ovf, "CustomData"), "CustomData")
    if ovf is None and stored and stored.user_data is not None:
        custom = stored.user_data if stored.proof.get("custom", True) else b""
    elif ovf is None and imds["extended"]["compute"]["hasCustomData"].as_flag:
        raise Failure(*NO_DISK)
    if not custom and stored and stored.user_data and "userData" not in imds["compute"]:
        raise Failure("the metadata has no userData")
    record.proof["custom"] = bool(custom)
    record.user_data = custom or from_base64(imds["compute"]["userData"].text(), "userData")


def _add_admin(
    lookup: Lookup, record: Record, ovf: ElementTree.Element | None, profile: Config
) -> None:
    stored = lookup.stored(record)
    user, config = (stored or record).default_user, dict((stored or record).config)
    if name := profile["adminUsername"].line() or _field(ovf, "UserName"):
        user["name"] = name
    if "plain_text_passwd" in user:  # as release 1.1.0 stored it
        user["hashed_passwd"] = _hashed(lookup, user.pop("plain_text_passwd"))
    if re.fullmatch(HASH, hashed := _field(ovf, "UserPassword")):
        user.update(hashed_passwd=hashed, lock_passwd=False)
    refused = profile["disablePasswordAuthentication"].text()
    refused = (refused or _field(ovf, "DisableSshPasswordAuthentication")).lower()
    if refused or ("lock_passwd" in user and "ssh_pwauth" not in config):
        config["ssh_pwauth"] = refused != "true"
    record.config = {**config, "system_info": {"default_user": user}} if user else config
    is_due = refused == "false" and (not stored or "config" in stored.missing)
    if is_due and "hashed_passwd" not in user:
        # As after `clean`, or once the owner has set one.
        if user_db.password(lookup.host, name).startswith("$"):
            text = f"the admin's password is not given, so {name} keeps theirs"
            lookup.problems.notice(HERE, text)
            return
        why = f"{OVF} has none, or this Python has no ctypes to hash it with"
        why = "; ".join(NO_DISK) if ovf is None else why
        lookup.problems.error(HERE, f"cannot read the admin's password: {why}")
        record.missing.append("config")


def _match(lookup: Lookup, mac: str, is_alone: bool) -> dict[str, str]:
    """An accelerated twin has its card's address, so the driver tells them apart."""
    drivers = [link.driver for link in links.physical(lookup.host) if link.mac == mac]
    driver = links.SYNTHETIC if links.SYNTHETIC in drivers or not drivers else drivers[0]
    if is_alone and driver == links.SYNTHETIC:  # with no address, it suits a clone too
        return {"driver": driver}
    return {"driver": driver, "macaddress": mac} if driver else {"macaddress": mac}


def _network(lookup: Lookup, cards: list[Config]) -> str:
    ethernets = {}
    for rank, card in enumerate(cards):
        digits = card["macAddress"].line().lower().replace(":", "").replace("-", "")
        mac = ":".join(digits[at : at + 2] for at in range(0, 12, 2))
        device: dict[str, Any] = {"match": _match(lookup, mac, len(cards) == 1), "dhcp4": True}
        if len(cards) > 1:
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
    announce_failure(lookup, "")


def announce_failure(lookup: Lookup, reason: str) -> None:
    if lookup.is_first_boot:  # the service gets a new instance's full patience
        lookup.known = None
    azure_wireserver.report(lookup, reason)


def _all(ovf: ElementTree.Element | None, path: str) -> list[ElementTree.Element]:
    return [] if ovf is None else ovf.findall("{*}" + path)


def _field(ovf: ElementTree.Element | None, name: str) -> str:
    return next(((found.text or "").strip() for found in _all(ovf, name)), "")
