"""`devel net-convert`: render a network config into a folder."""

from __future__ import annotations

import argparse
import os
import sys

from tiny_ci.cli.parser import print_problems
from tiny_ci.config.problems import ERROR
from tiny_ci.config.text import decode
from tiny_ci.host import Host
from tiny_ci.network import reading, renderers

EXAMPLE = "tiny-ci devel net-convert -p network-config -k yaml -d out -D debian -O networkd"
KINDS = ("yaml", "network_data.json", "eni")


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-p", "--network-data", required=True, metavar="PATH", help="the config to read")
    add("-k", "--kind", choices=KINDS, help="optional: the content tells")
    add("-d", "--directory", required=True, metavar="PATH", help="the folder to write into")
    add("-D", "--distro", help="optional: the files are the same for every distro")
    add("-m", "--mac", action="append", default=[], metavar="NAME,MAC", help="a device's name")
    add("-O", "--output-kind", required=True, choices=renderers.FILES, help="the renderer")


def run(args: argparse.Namespace) -> int:
    if any(pair.count(",") != 1 for pair in args.mac):
        args.parser.error("--mac takes NAME,MAC")
    names = {mac.lower(): name for name, mac in (pair.split(",") for pair in args.mac)}
    with open(args.network_data, "rb") as file:
        text = decode(file.read())
    os.makedirs(args.directory, exist_ok=True)
    host = Host(args.directory)
    target = reading.Target(args.output_kind, host, names)
    network, told = reading.from_text(text, args.network_data, target)
    print_problems(told)
    failed = any(level == ERROR for level, _ in told)
    if network is None:
        print("The config disables networking, so nothing is written", file=sys.stderr)
    elif network.devices or not failed:
        for path, rendered in renderers.render(args.output_kind, network).items():
            renderers.write(host, path, rendered)
            print(os.path.join(args.directory, path[1:]))
    return int(failed)
