"""`devel make-mime`: join files into multipart user-data."""

from __future__ import annotations

import argparse
import os
import sys

from tiny_ci.errors import Failure
from tiny_ci.userdata import kinds, mime_writing

EXAMPLE = "tiny-ci devel make-mime -a config.yaml:cloud-config -a setup.sh:x-shellscript"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-a", "--attach", action="append", metavar="FILE:TYPE", help="a part; repeat it for more")
    add("-l", "--list-types", action="store_true", help="list the types")
    add("-f", "--force", action="store_true", help="allow other types, for a part handler")


def run(args: argparse.Namespace) -> int:
    if args.list_types:
        print("\n".join(kind.removeprefix("text/") for kind in kinds.ALL))
    elif args.attach:
        parts = [_part(given, args.force) for given in args.attach]
        sys.stdout.buffer.write(mime_writing.join(parts))
    else:
        args.parser.error("give at least one --attach")
    return 0


def _part(given: str, force: bool) -> kinds.Part:
    path, colon, typed = given.rpartition(":")
    if not colon or not typed:
        raise Failure(f"{given} has no type", "write it as FILE:TYPE; see --list-types")
    kind = typed if "/" in typed else f"text/{typed}"
    if kind not in kinds.ALL and not force:
        raise Failure(f"{path}: there is no type {typed!r}", "see --list-types, or use --force")
    with open(path, "rb") as file:
        return kinds.Part(path, kind, file.read(), {}, os.path.basename(path))
