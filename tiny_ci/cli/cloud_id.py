"""`cloud-id`: which cloud this is."""

from __future__ import annotations

import argparse

from tiny_ci.cli import instance
from tiny_ci.errors import Failure
from tiny_ci.host import Host
from tiny_ci.state import progress

EXAMPLE = "cloud-id --long"
EXIT_CODES = {progress.DISABLED: 2, progress.NOT_STARTED: 3}


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-l", "--long", action="store_true", help="add a tab and the region")
    add("-j", "--json", action="store_true", help="print the standard keys as JSON")
    add("-i", "--instance-data", metavar="FILE", help="read this instance-data.json")


def run(args: argparse.Namespace) -> int:
    host = Host(args.root, dry=True)
    status = "" if args.instance_data else progress.summary(host)["status"]
    if status in EXIT_CODES:
        print(status)
        return EXIT_CODES[status]
    v1 = instance.require(host, args.instance_data).get("v1")
    if not isinstance(v1, dict):
        raise Failure("the instance data has no 'v1'")
    name = v1.setdefault("cloud_id", v1.get("cloud_name", "unknown"))
    line = f"{name}\t{v1.get('region')}" if args.long else name
    print(instance.printed(v1) if args.json else line)
    return 0
