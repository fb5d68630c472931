"""From a platform's replies to a record, in which a missing part keeps its stored value."""

from __future__ import annotations

import base64
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tiny_ci.errors import Failure, describe, may_pass
from tiny_ci.record import Record
from tiny_ci.sources import Lookup

# What a reply may lack without taking it from the stored record.
KEPT = ("hostname", "public_keys", "region", "zone", "devices", "vendor_data", "vendor_data2")


def from_json(raw: bytes, name: str, kind: type = dict) -> Any:
    try:
        data = json.loads(raw)
    except (ValueError, RecursionError):
        raise Failure(f"{name} is not valid JSON") from None
    if not isinstance(data, kind):
        raise Failure(f"{name} is not a JSON object")
    return data


def from_base64(text: str, name: str) -> bytes:
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise Failure(f"{name} is not valid base64") from None


def identified(record: Record, platform: str = "") -> Record:
    if not record.instance_id or len(record.instance_id.split()) > 1:
        raise Failure("the metadata has no instance id")
    record.cloud_name = platform or record.platform
    record.metadata["instance-id"] = record.instance_id
    return record


@contextmanager
def part(lookup: Lookup, record: Record, *fields: str) -> Iterator[None]:
    """A failure inside costs only these fields of the record."""
    try:
        yield
    except (Failure, OSError) as error:
        do_without(lookup, record, error, *fields)


def do_without(lookup: Lookup, record: Record, error: Exception, *fields: str) -> None:
    """The fields keep their stored values. Without any, a later boot runs their modules again."""
    if (stored := lookup.stored(record)) and stored.whole:
        vars(record).update({field: vars(stored)[field] for field in fields})
        record.missing += [field for field in fields if field in stored.missing]
    elif may_pass(error):
        record.missing += fields
    outcome = "the next boot asks again" if may_pass(error) else "it is ignored"
    lookup.problems.warn("", f"{describe(error)}; {outcome}")


def complete(lookup: Lookup, record: Record) -> None:
    """Give a cloud's record what its replies lack and an earlier boot stored."""
    if lookup.is_another_machines(record):
        raise Failure("the metadata is for another instance than DMI names")
    if "dmi" not in record.proof and (uuid := lookup.dmi("product_uuid")):
        record.proof["dmi"] = ["product_uuid", uuid]
    if not (stored := lookup.stored(record)) or not stored.whole:
        return
    has_network = lookup.settings(record.source)["apply_network_config"].flag(True)
    for field in (*KEPT, "network_config") if has_network else KEPT:
        is_managed = field == "public_keys" and record.user_keys is not None  # they may be removed
        if vars(stored)[field] and not vars(record)[field] and not is_managed:
            vars(record)[field] = vars(stored)[field]
            text = f"gives no {field.replace('_', ' ')} now, so what it gave before stays"
            lookup.problems.notice("", f"datasource {record.source} {text}")
