"""`make-seed`: check a seed's files, and write them as a folder or a disk image."""

from __future__ import annotations

import argparse
import os

from tiny_ci import network
from tiny_ci.cli.parser import path, print_problems
from tiny_ci.commands import seed_making, validating
from tiny_ci.config.problems import NOTICE
from tiny_ci.config.text import decode
from tiny_ci.engine.machine import Machine, open_machine
from tiny_ci.errors import Failure
from tiny_ci.host import Host
from tiny_ci.sources.nocloud_seeds import META, NAMES, NETWORK, VENDOR

EXAMPLE = "tiny-ci make-seed user-data seed.img --sign ~/.ssh/fleet"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("user_data", metavar="USER-DATA", type=path, help="the user-data; - for standard input")
    add("out", metavar="OUT", type=path, help="a folder, a FAT image (.img) or a CD image (.iso)")
    for name in (META, NETWORK, VENDOR):
        add(f"--{name}", metavar="FILE", type=path, help=f"the seed's {name}")
    add("--sign", metavar="KEY", type=path, help="an SSH private key, or an agent's public key")


def run(args: argparse.Namespace) -> int:
    machine = open_machine(Host(args.root, dry=True), args.debug)
    paths = {name: given for name in NAMES if (given := getattr(args, name.replace("-", "_")))}
    seed_making.check_target(args.out, paths)
    files = {name: validating.read(given) for name, given in paths.items()}
    found = [
        problem
        for name, raw in files.items()
        for problem in _problems(machine, name, paths[name], raw, bool(args.sign))
    ]
    print_problems(dict.fromkeys(found))
    if any(level != NOTICE for level, _ in found):
        raise Failure("no seed is written", "mend the problems above")
    files[META] = seed_making.with_instance_id(files.get(META, b""), paths.get(META, META))
    seed = seed_making.signed(files, args.sign) if args.sign else files
    for name in seed_making.write(seed, args.out):
        print(f"removed: {os.path.join(args.out, name)}")
    instance_id = seed_making.parse_meta_data(files[META], META).instance_id
    print(f"wrote {args.out}: {'signed' if args.sign else 'unsigned'}, instance-id {instance_id}")
    return 0


def _problems(
    machine: Machine, name: str, given: str, raw: bytes, is_signed: bool
) -> validating.Found:
    if name == META:
        return seed_making.parse_meta_data(raw, given).report()
    if name == NETWORK:
        return network.check(decode(raw), given)
    # The instance data of this machine says nothing of the one that the seed is for.
    return validating.user_data(machine, given, raw, {}, is_signed)[1]
