"""Instance data, for the commands that show it or fill templates with it."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

from tiny_ci.config.text import decode
from tiny_ci.engine.machine import open_machine
from tiny_ci.errors import Failure
from tiny_ci.host import Host
from tiny_ci.state import codec, device
from tiny_ci.state.instance_data import PUBLIC, REDACTED, SENSITIVE


def find(host: Host, given: str | None) -> dict[str, Any] | None:
    """The data in the file `given`, or else as much of the host's as this user may read."""
    if given:
        with open(given, "rb") as file:
            data = codec.loads(decode(file.read()))
        if not isinstance(data, dict):
            raise Failure(f"{given} is not instance data", "give a copy of instance-data.json")
        return data
    for path in (SENSITIVE, PUBLIC):
        with suppress(PermissionError):
            if isinstance(data := codec.loads(host.text(path)), dict):
                return {**data, "device": device_facts(host)}
    return None


def device_facts(host: Host) -> dict[str, str]:
    return device.facts(host, open_machine(host).layout.data, waits=False, hidden=REDACTED)


def require(host: Host, given: str | None) -> dict[str, Any]:
    data = find(host, given)
    if data is None:
        hint = "a boot that finds a datasource writes it, or give some with --instance-data"
        raise Failure("this machine has no instance data", hint)
    return data


def printed(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=1, sort_keys=True)
