"""`query`: print instance data."""

from __future__ import annotations

import argparse
import base64
import json
import re
import sys
from typing import Any

from tiny_ci.cli import instance
from tiny_ci.config import template
from tiny_ci.config.problems import ERROR, WARNING
from tiny_ci.engine.machine import open_machine
from tiny_ci.errors import Failure
from tiny_ci.host import Host
from tiny_ci.state import instance_data
from tiny_ci.userdata.packing import GZIP, gunzip

EXAMPLE = "tiny-ci query v1.instance_id"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("key", nargs="?", metavar="KEY.PATH", help="the value to print")
    add("-a", "--all", action="store_true", help="print everything")
    add("-l", "--list-keys", action="store_true", help="list the keys, at the top or under KEY")
    add("-f", "--format", metavar="JINJA", help="print this template, filled in")
    add("-i", "--instance-data", metavar="FILE", help="read this instance-data.json")
    add("-u", "--user-data", metavar="FILE", help="read this user-data")
    add("-v", "--vendor-data", metavar="FILE", help="read this vendor-data")
    add("-d", dest="debug", action="store_true", help="the same as --debug")


def run(args: argparse.Namespace) -> int:
    if not (args.key or args.all or args.list_keys or args.format):
        raise Failure("give a KEY, --all, --list-keys or --format")
    host = Host(args.root, dry=True)
    if (args.key or "").partition(".")[0] == "device" and not (args.format or args.instance_data):
        data = {"device": instance.device_facts(host)}  # a device with no instance has them too
    else:
        data = _everything(host, args)
    if args.format:
        text = f"## template: jinja\n{args.format}"
        rendered = template.render(text, template.variables(data), "--format")
        for level, message in template.missing(rendered, "--format", WARNING):
            if level == ERROR:
                raise Failure(message)
        print(rendered)
        return 0
    v1 = data.get("v1")
    found = _look_up({**(v1 if isinstance(v1, dict) else {}), **data}, args.key)
    if args.list_keys:
        if not isinstance(found, dict):
            raise Failure(f"{args.key} has no keys to list", "leave out --list-keys")
        found = "\n".join(sorted(found))
    sys.stdout.buffer.write(f"{instance.printed(found)}\n".encode(errors="backslashreplace"))
    return 0


def _read(host: Host, given: str | None, path: str) -> bytes | None:
    if not given:
        return host.read(path)
    with open(given, "rb") as file:
        return file.read()


def _everything(host: Host, args: argparse.Namespace) -> dict[str, Any]:
    data, folder = instance.require(host, args.instance_data), open_machine(host).layout.link
    for key, given, path, convert in (
        ("userdata", args.user_data, f"{folder}/user-data.txt", _text),
        ("vendordata", args.vendor_data, f"{folder}/vendor-data.txt", _text),
        (
            "combined_cloud_config",
            None,
            instance_data.COMBINED,
            lambda raw: json.loads(raw or "null"),
        ),
    ):
        try:
            data[key] = convert(_read(host, given, path) or b"")
        except PermissionError:
            data[key] = f"<{instance_data.REDACTED}> file:{given or path}"
    return data


def _text(raw: bytes) -> object:
    try:
        return (gunzip(raw) if raw.startswith(GZIP) else raw).decode()
    except (ValueError, OverflowError):
        return f"ci-b64:{base64.b64encode(raw).decode()}"


def _look_up(data: dict[str, Any], path: str | None) -> Any:
    """A key may be typed with `_` for its dashes and dots, as in a template."""
    found: Any = data
    walked = "the instance data"
    for index, name in enumerate(path.split(".") if path else ()):
        keys = found if isinstance(found, dict) else {}
        aliases = {re.sub("[-.]", "_", key): value for key, value in keys.items()}
        if name not in keys and name not in aliases:
            raise Failure(f"{walked} has no {name!r}", "see --list-keys")
        found = keys[name] if name in keys else aliases[name]
        walked = f"{walked}.{name}" if index else name
    return found
