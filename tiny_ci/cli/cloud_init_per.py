"""`cloud-init-per`: run a command once, once per instance, or always."""

from __future__ import annotations

import argparse
import os
import sys
import time

from tiny_ci.engine.machine import open_machine
from tiny_ci.errors import Failure
from tiny_ci.host import Host, programs

EXAMPLE = "cloud-init-per once make-swap mkswap /dev/vdb"
FREQUENCIES = ("once", "instance", "always")


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("words", nargs=argparse.REMAINDER, help="once, instance or always; NAME; COMMAND [ARG...]")
    parser.usage = "%(prog)s once|instance|always NAME COMMAND [ARG...]"


def run(args: argparse.Namespace) -> int:
    if len(args.words) < 3 or args.words[0] not in FREQUENCIES:
        raise Failure("give once, instance or always, then a name and a command")
    frequency, name, *command = args.words
    if "/" in name or not name:
        raise Failure("the name cannot be empty or hold a /")
    host = Host(args.root)
    if host.running and os.geteuid():
        raise Failure("cloud-init-per needs root")
    layout = open_machine(host).layout
    if frequency == "instance" and not host.is_dir(layout.link):
        raise Failure("this machine has no instance yet", "use once, or boot it")
    folder = f"{layout.link if frequency == 'instance' else layout.state}/sem"
    markers = [f"{folder}/bootper.{n}.{frequency}" for n in (name.replace("-", "_"), name)]
    if frequency != "always" and any(map(host.exists, markers)):
        return 0
    if not host.running:
        print(f"tiny-ci: {name} is not run: no command runs under --root", file=sys.stderr)
        return 0
    # The shell finds the program, and gives 126 or 127 if it cannot.
    argv = ["/bin/sh", "-c", '"$@"', "cloud-init-per", *command]
    code = programs.start(argv, os.environ, 0, 1, 2, os.getcwd()).wait()
    code = code if code >= 0 else 128 - code
    host.write(markers[0], f"{code}\t{int(time.time())}\n")
    host.flush()
    return code
