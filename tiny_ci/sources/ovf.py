"""OVF: the properties that were filled in when an appliance was deployed."""

from __future__ import annotations

import re
from collections.abc import Iterator
from xml.parsers import expat

from tiny_ci.config.text import decode, encode
from tiny_ci.config.values import Config
from tiny_ci.errors import ConfigError, Failure
from tiny_ci.host.accounts import passwords
from tiny_ci.host.storage import seed_disks
from tiny_ci.record import Record
from tiny_ci.sources import Lookup, detection, guestinfo, media, metadata
from tiny_ci.sources.replies import from_base64

FILES = ("ovf-env.xml", "ovf_env.xml")
LABELS = ("OVF ENV", "OVFENV", "OVF-TRANSPORT")
GUESTINFO = "guestinfo.ovfEnv"
PUBLIC = ("instance-id", "local-hostname", "hostname", "public-keys")
KEYS = (*PUBLIC, "password", "user-data", "network-config", "seedfrom")
VALUE = r"""\bvalue\s*=\s*("[^"<]*"|'[^'<]*')"""
NOT_CLEAR = r"R|RANDOM|\$(1|2[aby]|5|6|y)\$[^:\s]+\$[^:\s]+"


def detect(lookup: Lookup) -> tuple[bool, str]:
    """Any appliance has such a document, so only one with a property of ours counts."""
    place, _ = _find(lookup, is_named=False)
    return bool(place), f"{place} has OVF properties" if place else "there are no OVF properties"


def read(lookup: Lookup) -> Record | None:
    place, given = _find(lookup, is_named=bool(detection.candidates(lookup)[1]))
    if not place:
        return None
    found = Config({key: given[key] for key in PUBLIC if key in given}, lookup.problems)
    record = detection.new_record(lookup, "OVF", found["instance-id"].line(), "iid-dsovf")
    if "local-hostname" not in given:
        record.hostname = found["hostname"].word()
    metadata.fill(record, found)
    stored = lookup.stored(record) or record
    record.user_data = _unpacked(given.get("user-data", "")) or stored.user_data or b""
    record.network_config = decode(_unpacked(given.get("network-config", "")))
    if password := given.get("password"):
        if hashed := _hashed(password, stored.config.get("password", "")):
            record.config["password"] = hashed
        else:
            problem = "the password cannot be hashed without ctypes; give a hash"
            lookup.problems.error(place, problem)
    if "seedfrom" in given:
        lookup.problems.warn(place, "seedfrom is ignored; put `#include URL` in user-data")
    if place in lookup.on_usb:
        record.proof["usb"] = True
    record.description += f" [seed={place}]"
    record.subplatform = f"ovf ({place})"
    record.seed_paths = [] if place == GUESTINFO else [place]
    return record


def _hashed(password: str, before: str) -> str:
    return password if re.fullmatch(NOT_CLEAR, password) else passwords.hashed(password, before)


def _unpacked(text: str) -> bytes:
    try:
        return from_base64(text, "")
    except Failure:
        return encode(text)


def _find(lookup: Lookup, is_named: bool) -> tuple[str, dict[str, str]]:
    for place, raw in _documents(lookup, is_named):
        if raw and (found := properties(raw, place)):
            return place, found
    return "", {}


def _documents(lookup: Lookup, is_named: bool) -> Iterator[tuple[str, bytes]]:
    folder = f"{lookup.cloud_dir}/seed/ovf"
    if lookup.has_folder(folder) and media.admits(lookup, folder):
        yield folder, _file(lookup, folder)
    on_vmware = bool(detection.sign(lookup, "VMware"))
    if on_vmware and guestinfo.tools(lookup):
        yield GUESTINFO, guestinfo.get(lookup, "ovfEnv")
    for label in LABELS:
        patient = (on_vmware or is_named) and label == LABELS[0]  # one wait serves them all
        for device in media.labelled(lookup, label, patient, is_named and not lookup.known):
            with seed_disks.Mounted(lookup.host, device) as top:
                raw = _file(lookup, top)
            yield device, raw


def _file(lookup: Lookup, folder: str) -> bytes:
    names = (name for name in lookup.host.names(folder) if name.lower() in FILES)
    return next((lookup.read(f"{folder}/{name}") or b"" for name in names), b"")


def _with_line_ends(match: re.Match[str]) -> str:
    """Escape a value's line ends, which XML would turn into blanks. Line numbers stay the same."""
    start, lines = match[0][: match.start(1) - match.start()], re.split(r"\r?\n", match[1])
    return start + "&#10;".join(lines) + "\n" * (len(lines) - 1)


def properties(raw: bytes, place: str) -> dict[str, str]:
    """This machine's properties that have a value. Those inside an `Entity` are another VM's."""
    found, path = {}, []

    def start(name: str, attributes: dict[str, str]) -> None:
        path.append(name.rpartition(":")[2])
        own = {key.rpartition(":")[2]: value for key, value in attributes.items()}
        is_own = path == ["Environment", "PropertySection", "Property"]
        if is_own and own.get("key") in KEYS and own.get("value", "").strip():
            found[own["key"]] = own["value"]

    def refuse(*_: object) -> None:
        """Without a DOCTYPE, no entity can be declared."""
        raise ConfigError(f"{place}:{parser.CurrentLineNumber}: has a DOCTYPE", "remove it")

    parser = expat.ParserCreate("utf-8")
    parser.StartElementHandler, parser.EndElementHandler = start, lambda _: path.pop()
    parser.StartDoctypeDeclHandler = refuse
    try:
        parser.Parse(encode(re.sub(VALUE, _with_line_ends, decode(raw).strip())), True)
    except expat.ExpatError as error:
        raise ConfigError(f"{place}:{error.lineno}: not valid XML", "correct it") from None
    return found
