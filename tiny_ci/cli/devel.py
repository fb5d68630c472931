"""`devel`: tools for those who write configs. Each is a command's file of its own."""

from __future__ import annotations

import argparse

from tiny_ci.cli import parser as arguments

EXAMPLE = "tiny-ci devel make-mime -a config.yaml:cloud-config -a setup.sh:x-shellscript"
TOOLS = {
    "make-mime": "join files into multipart user-data",
    "render": "render a Jinja template with this instance's data",
    "net-convert": "render a network config into a folder",
    "hotplug-hook": "handle a network device that was added",
    "keep": "store the passwords, ids and host keys that a new root will need",
    "name-servers": "put systemd-networkd's name servers in /etc/resolv.conf",
}


def configure(parser: argparse.ArgumentParser) -> None:
    listing = "; ".join(f"{name}: {text}" for name, text in TOOLS.items())
    parser.add_argument("tool", choices=TOOLS, metavar="TOOL", help=listing)
    parser.add_argument("rest", nargs=argparse.REMAINDER, metavar="...", help="its arguments")


def run(args: argparse.Namespace) -> int:
    prog = f"{args.parser.prog} {args.tool}"
    return arguments.run_command(prog, args.tool, TOOLS[args.tool], args.rest, args)
