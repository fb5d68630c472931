"""`devel render`: render a Jinja template with this instance's data."""

from __future__ import annotations

import argparse
import sys

from tiny_ci.cli import instance
from tiny_ci.cli.parser import print_problems
from tiny_ci.config import template
from tiny_ci.config.problems import ERROR, WARNING
from tiny_ci.config.text import encode
from tiny_ci.errors import Failure
from tiny_ci.host import Host
from tiny_ci.userdata import kinds

EXAMPLE = "tiny-ci devel render user-data -i instance-data.json"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help="the template")
    add("-i", "--instance-data", metavar="FILE", help="use this JSON file, not this boot's")
    add("-d", dest="debug", action="store_true", help="the same as --debug")


def run(args: argparse.Namespace) -> int:
    with open(args.file, "rb") as file:
        raw = file.read()
    if kinds.sniff(raw) != kinds.JINJA:
        raise Failure(f"{args.file}:1: not a template", "start it with '## template: jinja'")
    variables = template.variables(instance.require(Host(args.root, dry=True), args.instance_data))
    text = kinds.text_of(raw)
    rendered = template.render(text, variables, args.file)
    problems = template.missing(template.with_lines_kept(text, rendered), args.file, WARNING)
    print_problems(problems)
    sys.stdout.buffer.write(encode(rendered))
    return int(any(level == ERROR for level, _ in problems))
