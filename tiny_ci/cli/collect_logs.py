"""`collect-logs`: pack what a bug report needs."""

from __future__ import annotations

import argparse
import io
import os
import stat
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator

from tiny_ci import __version__
from tiny_ci.commands import masking
from tiny_ci.config.system import OUTPUT_LOG
from tiny_ci.engine.machine import Machine, open_machine
from tiny_ci.engine.run import Mode, new_run
from tiny_ci.errors import Failure
from tiny_ci.host import Host
from tiny_ci.state import instance_data, status
from tiny_ci.state.layout import LOG, RUN

EXAMPLE = "tiny-ci collect-logs --tarfile /tmp/report.tar.gz"
UNITS = ["--unit=tiny-ci-*", "--unit=cloud-*"]
JOURNAL = ["journalctl", "--no-pager", "--output=short-precise", *UNITS]
PROGRAMS = {
    "dmesg.txt": ["dmesg"],
    "journal.txt": [*JOURNAL, "--boot=0"],
    "journal-previous.txt": [*JOURNAL, "--boot=-1"],
}
SECONDS_FOR_A_PROGRAM = 60


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-t", "--tarfile", default="cloud-init.tar.gz", metavar="FILE", help="where to write")
    add("-u", "--include-userdata", action="store_true", help="add user-data, and hide no secret")
    add("-r", "--redact-sensitive", action="store_true", help="leave secrets out (the default)")
    add("-v", "--verbose", action="store_true", help="name each file")


def run(args: argparse.Namespace) -> int:
    host = Host(args.root, dry=True)
    if host.running and os.geteuid():
        raise Failure("collect-logs needs root")
    target = os.path.abspath(args.tarfile)
    whole = args.include_userdata and not args.redact_sensitive
    if not os.path.isdir(os.path.dirname(target)) or os.path.isdir(target):
        raise Failure(f"cannot write {target}", "name a file in a directory that exists")
    if os.path.exists(target) and not os.path.isfile(target):
        raise Failure(f"{target} is not a regular file", "name one")
    top = time.strftime("cloud-init-logs-%Y-%m-%d")
    descriptor, draft = tempfile.mkstemp(dir=os.path.dirname(target))
    try:
        with open(descriptor, "wb") as file, tarfile.open(fileobj=file, mode="w:gz") as archive:
            for name, content in _contents(open_machine(host), whole):
                member = tarfile.TarInfo(f"{top}/{name}")
                member.size, member.mode, member.mtime = len(content), 0o600, int(time.time())
                archive.addfile(member, io.BytesIO(content))
                if args.verbose:
                    print(f"collected {name}", file=sys.stderr)
        os.replace(draft, target)
    except BaseException:
        os.remove(draft)
        raise
    print(f"Wrote {target}", file=sys.stderr)
    risk = "It holds secrets" if whole else "Known secrets are left out, but scripts print anything"
    print(f"{risk}: read it before you share it.", file=sys.stderr)
    return 0


def _contents(machine: Machine, whole: bool) -> Iterator[tuple[str, bytes]]:
    secrets = {
        *masking.secrets_of(new_run(machine, machine.known, Mode()).config),
        *masking.secrets_of(machine.system.config),
    }
    secrets.update(masking.secrets_of(machine.system.config.get("write_files"), True))
    for name, content in (*_files(machine, whole), *_outputs(machine.host)):
        # These are one line of JSON each, and were written for every user to read.
        if whole or name.endswith((instance_data.PUBLIC[1:], status.STATUS, status.RESULT)):
            yield name, content
        else:
            lines = masking.masked(content.decode(errors="replace").split("\n"), secrets)
            yield name, "\n".join(lines).encode()


def _outputs(host: Host) -> Iterator[tuple[str, bytes]]:
    yield "version", f"tiny-ci {__version__}\n".encode()
    for name, argv in PROGRAMS.items() if host.running else ():
        if host.has_tool(argv[0]):
            result = host.query(argv, SECONDS_FOR_A_PROGRAM)
            yield name, result.raw + result.err.encode()


def _files(machine: Machine, whole: bool) -> Iterator[tuple[str, bytes]]:
    host, layout = machine.host, machine.layout
    paths = [LOG, OUTPUT_LOG, *_below(host, "/etc/cloud"), *_below(host, layout.data)]
    paths += [*_below(host, RUN), *_below(host, layout.link)]
    for path in paths:
        try:
            info = host.stat(path)
            if info and stat.S_ISREG(info.st_mode) and (whole or _is_public(path, info.st_mode)):
                yield path[1:], host.read(path) or b""
        except (OSError, Failure):
            print(f"tiny-ci: {path} cannot be read, and is left out", file=sys.stderr)


def _is_public(path: str, mode: int) -> bool:
    is_wanted = not path.startswith("/etc/") or path.endswith((".cfg", ".tmpl", ".disabled"))
    return path in (LOG, OUTPUT_LOG) or bool(mode & 0o004 and is_wanted)


def _below(host: Host, folder: str) -> Iterator[str]:
    for name in host.names(folder):
        path = f"{folder}/{name}"
        if host.link(path) is None and host.is_dir(path):
            yield from _below(host, path)
        else:
            yield path
