"""`schema`: report every problem of a config at once."""

from __future__ import annotations

import argparse
import re
import sys

from tiny_ci import network
from tiny_ci.cli import instance
from tiny_ci.cli.parser import print_problems
from tiny_ci.commands import by_hand, validating
from tiny_ci.commands.validating import Found
from tiny_ci.config import template
from tiny_ci.config.problems import NOTICE
from tiny_ci.config.text import decode
from tiny_ci.engine.machine import Machine, open_machine
from tiny_ci.engine.run import new_run
from tiny_ci.errors import Failure
from tiny_ci.host import Host
from tiny_ci.network import wifi

EXAMPLE = "tiny-ci schema -c user-data --annotate"
NETWORK = "network-config"


def configure(parser: argparse.ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group(required=True).add_argument
    which("-c", "--config-file", metavar="FILE", help="the file to check; - for standard input")
    which("--system", action="store_true", help="check this instance's stored data")
    add = parser.add_argument
    add("-t", "--schema-type", choices=("cloud-config", NETWORK), help="what FILE is")
    add("--annotate", action="store_true", help="print the file with its problems marked")
    add("-i", "--instance-data", metavar="FILE", help="render templates with this JSON file")


def run(args: argparse.Namespace) -> int:
    machine = open_machine(Host(args.root, dry=True), args.debug)
    if args.system:
        return _check_system(machine, args.annotate)
    name = args.config_file
    raw = validating.read(name)
    documents = [(name, decode(raw))]
    if args.schema_type == NETWORK:
        found = network.check(decode(raw), name)
    else:
        data = instance.find(machine.host, args.instance_data)
        given, found = validating.user_data(machine, name, raw, template.variables(data or {}))
        documents = given.documents or documents
    return _show(name, found, documents if args.annotate else [])


def _check_system(machine: Machine, annotate: bool) -> int:
    known = machine.known
    if known and not known.user_data and not known.record.whole and known.ledger.unreadable:
        raise Failure("the stored data cannot be read", "run it as root")
    stored = new_run(machine, by_hand.stored_instance(machine), by_hand.BY_HAND)
    user_data = stored.instance.user_data
    found = [*(user_data.problems if user_data else ()), *machine.system.problems]
    found += validating.settings(stored, stored.config)
    code = _show("user-data", found, stored.documents() if annotate else [])
    if text := stored.instance.record.network_config:
        text = wifi.as_imager_meant(text, stored.instance.record.instance_id)
        code |= _show(NETWORK, network.check(text, NETWORK), [(NETWORK, text)] if annotate else [])
    return code


def _show(name: str, found: Found, to_annotate: list[tuple[str, str]]) -> int:
    for document, text in to_annotate:
        _annotate(document, text, found)
    sys.stdout.flush()
    print_problems(found)
    is_valid = all(level == NOTICE for level, _ in found)
    print(f"{'Valid' if is_valid else 'Invalid'} schema {name}")
    return int(not is_valid)


def _annotate(name: str, text: str, found: Found) -> None:
    notes: dict[int, list[str]] = {}
    for level, message in found:
        if place := re.match(rf"{re.escape(name)}:(\d+): (.*)", message):
            notes.setdefault(int(place[1]), []).append(f"# ^ {level}: {place[2]}")
    for number, line in enumerate(text.split("\n") if notes else (), 1):
        print(line.encode(errors="replace").decode(), *notes.get(number, ()), sep="\n")
