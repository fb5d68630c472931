"""VMware: the guestinfo keys `metadata`, `userdata` and `vendordata`."""

from __future__ import annotations

import json
from contextlib import suppress

from tiny_ci.config.text import decode, encode
from tiny_ci.config.values import Config
from tiny_ci.errors import ConfigError, Failure
from tiny_ci.record import Record
from tiny_ci.sources import Lookup, detection, guestinfo, metadata
from tiny_ci.sources.replies import part
from tiny_ci.sources.typed import Document
from tiny_ci.state.ledger import digest

KEYS = META, USER, VENDOR = ("metadata", "userdata", "vendordata")


def detect(lookup: Lookup) -> tuple[bool, str]:
    """Most VMs have no such key, and they must not get the last resort."""
    if not guestinfo.tools(lookup):
        return False, guestinfo.NO_TOOL
    key = next((key for key in KEYS if guestinfo.get(lookup, key)), "")
    return bool(key), f"guestinfo.{key} is set" if key else "guestinfo has no metadata or userdata"


def read(lookup: Lookup) -> Record | None:
    if not detect(lookup)[0]:
        return None
    digests: dict[str, str] = {}
    found = _metadata(lookup, digests)
    record = detection.new_record(lookup, "VMware", found.instance_id, "iid-vmware")
    stored = lookup.stored(record)
    if stored and stored.whole and found.is_unsure:
        raise Failure(found.report()[0][1])
    if stored and stored.whole and not found.text:  # it was redacted
        record = stored.but(proof=dict(stored.proof), missing=[])
    else:
        _describe(lookup, record, found)
    try:
        record.user_data = _value(lookup, USER, digests) or (stored and stored.user_data) or b""
    except Failure as error:
        record.user_data, lookup.failed_download = None, str(error)
    with part(lookup, record, "vendor_data"):
        vendor = _value(lookup, VENDOR, digests)
        record.vendor_data = [vendor] if vendor else (stored or record).vendor_data
    if found.is_unsure or "network_config" in record.missing:
        digests.pop(META, None)
    record.proof["read"] = {**(stored or record).proof.get("read", {}), **digests}
    record.announces = bool(record.proof["redact"])
    if not stored:
        _name_ovf_properties(lookup)
    return record


def _name_ovf_properties(lookup: Lookup) -> None:
    from tiny_ci.sources import ovf

    with suppress(Failure):
        if (raw := guestinfo.get(lookup, "ovfEnv")) and ovf.properties(raw, ovf.GUESTINFO):
            lookup.passed_over[ovf.GUESTINFO] = "guestinfo's metadata and userdata come first"


def _metadata(lookup: Lookup, digests: dict[str, str]) -> Document:
    name = f"guestinfo.{META}"
    try:
        return Document(decode(_value(lookup, META, digests)), name)
    except ConfigError as error:
        found = Document("", name)
        found.problems.error("", str(error))
        found.is_unsure = True
        return found


def _describe(lookup: Lookup, record: Record, found: Document) -> None:
    config = found.config
    record.subplatform = f"guestinfo ({guestinfo.tools(lookup)[0]})"
    record.description += " [seed=guestinfo]"
    record.network_events.append("hotplug")
    record.network_config = _network(config) or (lookup.stored(record) or record).network_config
    if not record.network_config and config["network"].given:  # so that a mended one is applied
        record.missing.append("network_config")
    redacted = (key.choice(KEYS) for key in config["redact"].items())
    record.proof["redact"] = list(filter(None, redacted))
    record.private = ["meta_data"] if META in record.proof["redact"] else []
    if config["wait_on_network"].given:
        config.problems.notice(config["wait_on_network"], "is ignored")
    keys = [metadata.public_keys(config[key]) for key in ("public_keys_data", "public_keys")]
    record.public_keys = list(dict.fromkeys(keys[0] + keys[1]))
    if not config["local_hostname"].given:
        record.hostname = config["hostname"].word()
    found.fill(lookup, record)
    record.metadata.pop("network", None)  # any user can read the rest, and it may hold a key
    if record.hostname:  # Cluster API's templates use both
        record.metadata.update(dict.fromkeys(("hostname", "local-hostname"), record.hostname))


def _network(config: Config) -> str:
    network = config["network"]
    if network.is_mapping:
        return json.dumps(network.value, indent=1)
    try:
        text = encode(network.text())
        return decode(guestinfo.decoded(text, config["network.encoding"].line(), "its value"))
    except ConfigError as error:
        config.problems.error(network, str(error))
        return ""


def _value(lookup: Lookup, key: str, digests: dict[str, str]) -> bytes:
    if not (raw := guestinfo.get(lookup, key)):
        return b""
    encoding = decode(guestinfo.get(lookup, f"{key}.encoding"))
    value = guestinfo.decoded(raw, encoding, f"guestinfo.{key}")
    digests[key] = digest(raw)
    return value


def announce(lookup: Lookup, config: Config) -> None:
    """Overwrite the keys under `redact`, but only a value that is stored, lest it be lost."""
    proof = lookup.known.proof if lookup.known else {}
    for key in proof.get("redact", ()):
        if digest(guestinfo.get(lookup, key)) == proof["read"].get(key):
            guestinfo.clear(lookup, key)
