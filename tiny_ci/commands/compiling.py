"""The installed byte-code, and the choice of the Python that makes it.

Byte-code depends on Python's minor version and not on the processor, so an image needs no
emulation.
"""

from __future__ import annotations

import hashlib
import marshal
import os
import re
import shutil
import sys

from tiny_ci.bundle import archive
from tiny_ci.bundle.archive import ARCHIVE, LIBRARY
from tiny_ci.errors import Failure
from tiny_ci.host import Host
from tiny_ci.host.fs.tree import PROGRAM_FOLDERS

PYTHON = "/usr/bin/python3"
OLDEST_MINOR = 9
CHECKSUM = "checksum"
TELL_VERSION = "import ast, hashlib, sys, zipfile, zlib; print(sys.implementation.cache_tag)"
COMPILE = """\
import marshal, sys
sys.path.insert(0, sys.argv[1])
from tiny_ci.bundle import archive
sys.stdout.buffer.write(marshal.dumps(archive.byte_code(open(sys.argv[1], "rb").read()), 2))
"""


def minor_in_image(host: Host) -> int | None:
    """From where python3 leads or, if it is a copy, from the one standard library."""
    libraries = (
        name
        for top in ("/usr/lib", "/usr/lib64")
        for name in host.names(top, "python3.")
        if host.names(f"{top}/{name}", "os.py")
    )
    for names in ([host.resolve(PYTHON)], libraries):
        minors = {found[1] for name in names if (found := re.search(r"python3\.(\d+)$", name))}
        if len(minors) == 1:
            return int(minors.pop())
    return None


def target_minor(host: Host, python: str | None) -> int:
    """The version to compile for. It fails if `python` is not fit to do that."""
    in_image = minor_in_image(host)
    if python is None:
        return in_image or sys.version_info.minor
    minor = _minor_of(host, [python])
    if minor is None or minor < OLDEST_MINOR:
        raise Failure(f"{python} does not run here as CPython 3.9 or later, with zlib")
    if in_image not in (None, minor):
        raise Failure(
            f"{python} is Python 3.{minor}, and the image has 3.{in_image}",
            f"give --python a python3.{in_image}",
        )
    return minor


def put_byte_code(host: Host, packed: bytes, minor: int, python: str | None) -> bool:
    """Whether the image now has it. Without it, the launcher runs the sources."""
    tag = f"cpython-3{minor}"
    folder, names = f"{LIBRARY}/{tag}", (archive.code_file(packed), f"{archive.LOADER}.pyc")
    for other in set(host.names(LIBRARY)) - {tag, os.path.basename(ARCHIVE)}:
        host.remove(f"{LIBRARY}/{other}")
    if host.text(f"{folder}/{CHECKSUM}") == _checksum(host, folder, names):
        return True
    made = _compile(host, minor, python)
    for name, content in made.items():
        host.flush()  # the loader comes last, once what it names is on disk
        host.write(f"{folder}/{name}", content, 0o644)
    for stale in set(host.names(folder)) - set(made):
        host.remove(f"{folder}/{stale}")
    if made:
        host.write(f"{folder}/{CHECKSUM}", _checksum(host, folder, names), 0o644)
    return bool(made)


def _checksum(host: Host, folder: str, names: tuple[str, ...]) -> str:
    """A power cut can empty the byte-code, and another Python need not give the same bytes."""
    contents = (host.read(f"{folder}/{name}") or b"" for name in names)
    return f"{hashlib.sha256(b''.join(contents)).hexdigest()}\n"


def _compile(host: Host, minor: int, python: str | None) -> dict[str, bytes]:
    """Always in a new process: the bytes also depend on what the compiler's process has done."""
    outside = host.disk.prefix + host.resolve(ARCHIVE)
    choices = [([name], outside) for name in (python or sys.executable, f"python3.{minor}")]
    for command, path in (*choices, (["chroot", host.root, PYTHON], ARCHIVE)):
        if _minor_of(host, command) == minor and (made := _run(host, command, COMPILE, path)):
            return dict(marshal.loads(made))
    return {}


def _minor_of(host: Host, command: list[str]) -> int | None:
    found = re.fullmatch(rb"cpython-3(\d+)\n", _run(host, command, TELL_VERSION))
    return int(found[1]) if found else None


def _run(host: Host, command: list[str], *code_and_arguments: str) -> bytes:
    """What it prints; nothing if it cannot run or fails."""
    search = os.environ.get("PATH", os.defpath)
    program = shutil.which(command[0], path=os.pathsep.join([search, *PROGRAM_FOLDERS]))
    if not program:
        return b""
    # The builder's paths are meant for this Python. The seed fixes the order of sets.
    env = {} if command == [sys.executable] else {"PYTHONHOME": "", "PYTHONPATH": ""}
    env.update(PYTHONHASHSEED="0", PATH=search)
    argv = [os.path.abspath(program), *command[1:], "-BS", "-c", *code_and_arguments]
    try:
        result = host.tool(argv, env=env)
    except OSError:  # such as a program for another processor
        return b""
    return b"" if result.code else result.raw
