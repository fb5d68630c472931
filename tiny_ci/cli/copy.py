"""`copy`: copy a file or a folder, and change only what differs."""

from __future__ import annotations

import argparse
import json
import os
import re
import sys
from collections.abc import Callable
from typing import Any

from tiny_ci.cli import diffs
from tiny_ci.commands import copying, modes
from tiny_ci.errors import Failure, NoSuchAccount
from tiny_ci.host import Host, placing
from tiny_ci.host.accounts import user_db
from tiny_ci.host.fs.disk import DRAFT_SUFFIX
from tiny_ci.host.fs.dry_run import DryRunDisk
from tiny_ci.host.fs.files import LARGEST_DIFF

EXAMPLE = "tiny-ci copy --backup --mode 0440 --validate 'visudo -cf %s' admins /etc/sudoers.d/"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SRC", help="a file, a directory, or with a final / what it holds")
    add("target", metavar="DEST", help="where it goes; with --root, a path in the tree")
    add("--check", action="store_true", help="only say what would change")
    add("--diff", action="store_true", help="show how the content changes")
    add("--backup", action="store_true", help="keep the old content as DEST.TIMESTAMP")
    add("--mode", type=_typed(_file_mode), help="for files: octal, symbolic or 'preserve'")
    add("--directory-mode", type=_typed(_mode), metavar="MODE", help="the same for directories")
    add("--owner", default="", help="a user's name or id")
    add("--group", default="", help="a group's name or id")
    add("--no-force", action="store_true", help="leave what is there already")
    add("--follow", action="store_true", help="write through a link at DEST")
    add("--validate", type=_typed(placing.validator_of), metavar="'CMD %s'",
        help="write only what this command accepts")  # fmt: skip
    add("--checksum", type=_typed(placing.checksum_of), metavar="sha256:HEX",
        help="write only if SRC has this checksum; sha1 works too")  # fmt: skip
    add("--format", choices=("text", "json"), default="text", help="how to print the result")


def run(args: argparse.Namespace) -> int:
    if not args.source or not args.target:
        args.parser.error("SRC and DEST cannot be empty")
    host = _host(args, dry=args.check)
    target = os.path.join(os.getcwd() if host.running else "/", args.target)
    target = re.sub(r"/(\.?/)+", "/", re.sub(r"/\.$", "/", target))
    options = copying.Options(
        args.mode, args.directory_mode, _owner(host, args), not args.no_force, args.follow,
        args.backup, args.validate or (), args.checksum or "",
    )  # fmt: skip
    shown = _diffs(_host(args, dry=True), args.source, target, options) if args.diff else {}
    results = []
    for copied in copying.copy(host, args.source, target, options):
        results.append(_result(copied, shown.get(copied.path, [])))
        _print(results[-1], as_text=args.format == "text")
    host.flush()
    states = {result["state"] for result in results}
    if args.format == "json":
        summary = {"changed": "changed" in states, "failed": "failed" in states}
        print(json.dumps({**summary, "paths": results}, indent=2))
    return int("failed" in states)


def _host(args: argparse.Namespace, dry: bool) -> Host:
    host = Host(args.root, dry)
    host.disk.draft_suffix = f".{os.getpid()}{DRAFT_SUFFIX}"  # no lock keeps two copies apart
    host.privileged = host.privileged or bool(args.owner or args.group)  # the kernel decides
    if isinstance(host.disk, DryRunDisk):
        host.disk.largest_kept = LARGEST_DIFF if args.diff else 0
    return host


def _owner(host: Host, args: argparse.Namespace) -> tuple[int, int]:
    try:
        return user_db.owner(host, f"{args.owner}:{args.group}" if args.group else args.owner)
    except NoSuchAccount as error:
        raise Failure(str(error).rpartition(";")[0], "give one that exists, or an id") from None


def _diffs(host: Host, source: str, target: str, options: copying.Options) -> dict[str, list[str]]:
    return {
        copied.path: [line for change in copied.changes for line in diffs.content(host, change)]
        for copied in copying.copy(host, source, target, options)
    }


def _result(copied: copying.Copied, diff: list[str]) -> dict[str, Any]:
    state = "failed" if copied.error else "changed" if copied.changes else "unchanged"
    backups = (change.subject for change in copied.changes if change.detail == placing.BACKUP)
    return {
        "path": copied.path,
        "state": state,
        "backup": next(backups, None),
        "diff": "\n".join(diff) if diff and state == "changed" else None,
        "error": copied.error or None,
    }


def _print(result: dict[str, Any], as_text: bool) -> None:
    path = diffs.printable(result["path"])
    if result["error"]:
        error = diffs.printable(result["error"])
        place = "" if error.startswith(path) else f"{path}: "
        print(f"tiny-ci: {place}{error}", file=sys.stderr)
    elif as_text:
        diffs.show(result["diff"].split("\n") if result["diff"] else [])
        if result["backup"]:
            print(f"backup: {diffs.printable(result['backup'])}")
        print(f"{result['state']}: {path}")


def _typed(read: Callable[[str], object]) -> Callable[[str], object]:
    def convert(text: str) -> object:
        try:
            return read(text)
        except Failure as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert


def _mode(text: str) -> str:
    if not modes.is_mode(text):
        raise Failure("must be an octal mode such as 0644, or a symbolic one such as u=rw,go=r")
    return text


def _file_mode(text: str) -> str:
    return text if text == copying.PRESERVE else _mode(text)
