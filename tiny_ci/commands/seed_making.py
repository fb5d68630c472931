"""`make-seed`: a NoCloud seed's files, signed, and written as a folder or a disk image."""

from __future__ import annotations

import os
import re
import shutil
import stat
import tempfile
import uuid
from collections.abc import Mapping

from tiny_ci.config.text import decode, encode
from tiny_ci.errors import Failure
from tiny_ci.host import programs
from tiny_ci.record import Record
from tiny_ci.sources import metadata, signatures
from tiny_ci.sources.nocloud_record import Parsed
from tiny_ci.sources.nocloud_seeds import MANIFEST, META, NAMES, SEAL, SIGNATURE, USER, Seed

Files = Mapping[str, bytes]

LABEL = "CIDATA"
PACKAGES = {"mformat": "mtools", "mcopy": "mtools", "mdir": "mtools", "ssh-keygen": "OpenSSH"}
SPARE_MIB = 8  # in a FAT image, for receipts
# What a device, Windows or macOS leaves on a stick, besides names that start with a dot.
LEFTOVERS = ("tiny-ci-receipts", "system volume information", "$recycle.bin")
UNFINISHED = b"# make-seed was interrupted, so this is no seed. Run it again.\ndsmode: disabled\n"
WORK = ".make-seed-"
# Where FAT12 and FAT16, FAT32, and ISO 9660 keep the label, and the mark of each format.
LABEL_PLACES = ((43, 54, b"FAT"), (71, 82, b"FAT"), (0x8028, 0x8001, b"CD001"))


def parse_meta_data(raw: bytes, name: str) -> Parsed:
    seed = Seed("seed-dir", "")
    seed.files[META] = raw
    parsed = Parsed(seed, name)
    metadata.fill(Record("NoCloud", ""), parsed.config)
    return parsed


def with_instance_id(raw: bytes, name: str) -> bytes:
    """The same text, with an id if it has none."""
    given = parse_meta_data(raw, name)
    if given.instance_id:
        return raw
    text, new_id = decode(raw), f"iid-{uuid.uuid4().hex[:16]}"
    first_key = re.search(r"(?m)^( *)[^#\s-]", text)
    line = f"{first_key[1] if first_key else ''}instance-id: {new_id}\n"
    attempts = (  # at the end, before the mark that ends a document, and inside braces
        text + ("\n" if text and not text.endswith("\n") else "") + line,
        re.sub(r"(?m)^(?=\.\.\.\s*$)", line, text, count=1),
        re.sub(r"(?m)^([^#\n{]*\{)", rf'\1"instance-id": "{new_id}", ', text, count=1),
    )
    for each in attempts:
        attempt = encode(each.replace("\n", "\r\n" if b"\r\n" in raw else "\n"))
        found = parse_meta_data(attempt, name)
        wanted = {**given.config.value, "instance-id": new_id}
        if not found.problems.found and found.config.value == wanted:
            return attempt
    raise Failure(f"{name}: no instance-id can be added to it", "write one")


def signed(files: Files, key: str) -> Files:
    if not os.path.exists(key):
        raise Failure(f"there is no key {key}", "give a private key, or an agent's public key")
    manifest = signatures.manifest(files)
    with tempfile.TemporaryDirectory() as folder:
        _put(f"{folder}/{MANIFEST}", manifest)
        options = ("-q", "-Y", "sign", "-n", signatures.NAMESPACE, "-f", os.path.abspath(key))
        _run(folder, "ssh-keygen", *options, MANIFEST)
        return {**files, MANIFEST: manifest, SIGNATURE: _read(f"{folder}/{SIGNATURE}")}


def check_target(out: str, inputs: Mapping[str, str]) -> None:
    """Refuse what is no seed. A folder's other files are left alone."""
    real = os.path.realpath(out)
    is_special = os.path.exists(real) and not os.path.isfile(real)
    if os.path.isdir(real) and real != "/dev":
        for name in (*NAMES, *SEAL):
            path = os.path.join(out, name)
            if os.path.lexists(path) and not stat.S_ISREG(os.lstat(path).st_mode):
                raise Failure(f"{path} is not a regular file", "move it away")
        _spare_sources(out, inputs)
    elif is_special or re.match("/dev(?!/shm/)(/|$)", real):
        hint = "make an .img and copy it there, or mount it and give the folder"
        raise Failure(f"{out} names a device or a pipe, and is not written to", hint)
    elif os.path.lexists(out):
        if not (mark := _kind(out) and os.path.exists(real) and _format(real)):
            text = f"{out} exists, and is no .img or .iso labelled {LABEL}"
            raise Failure(text, "use another name")
        if others := _other_files(real, mark):
            raise Failure(f"{out} holds more than a seed, such as {others[0]}", "use another name")
    elif not os.path.isdir(os.path.dirname(real)):
        raise Failure(f"there is no folder {os.path.dirname(real)}", "make it first")


def _spare_sources(folder: str, inputs: Mapping[str, str]) -> None:
    """In the folder where the user keeps their sources, refuse to lose one that was not given."""
    there = {name: path for name in NAMES if os.path.exists(path := os.path.join(folder, name))}
    given = {os.path.realpath(path) for path in inputs.values()}
    is_home = given & {*map(os.path.realpath, there.values())} or not {META, USER} & {*there}
    for name, path in there.items() if is_home else ():
        raw = _read(path)
        is_ours = raw == UNFINISHED or re.fullmatch(rb"instance-id: iid-[0-9a-f]{16}\n", raw)
        if raw and name not in inputs and not is_ours:
            raise Failure(f"{path} would be lost", f"give it with --{name}, or move it away")


def write(files: Files, out: str) -> list[str]:
    """`out` never holds a part of a seed that a device would take. Returns the files removed."""
    real, stale = os.path.realpath(out), []
    is_there = os.path.isdir(real)
    parent = real if is_there else os.path.dirname(real)
    if not os.access(parent, os.W_OK):
        raise Failure(f"{parent} cannot be written to")
    for name in os.listdir(real) if is_there else ():
        if name.startswith(WORK):  # a run that was killed has left its secrets there
            shutil.rmtree(f"{real}/{name}", ignore_errors=True)
    with tempfile.TemporaryDirectory(dir=parent, prefix=WORK) as work:
        os.mkdir(f"{work}/files", 0o700)
        for name, raw in files.items():
            _put(f"{work}/files/{name}", raw)
        if is_there:
            stale = _replace_in(real, work, files)
        elif kind := _kind(out):
            _put(f"{work}/image", b"")
            IMAGES[kind](work, files)
            _flush(f"{work}/image")
            os.rename(f"{work}/image", real)
        else:
            os.rename(f"{work}/files", real)
    _flush(parent)
    return stale


def _replace_in(folder: str, work: str, files: Files) -> list[str]:
    """A mount point cannot be swapped, so meta-data disables the seed while the files change."""
    old = {n: _read(f"{folder}/{n}") for n in (*SEAL, *NAMES) if os.path.exists(f"{folder}/{n}")}
    if sum(old.get(name) != files.get(name) for name in NAMES) > 1:
        _put(f"{work}/{META}", UNFINISHED)
        os.rename(f"{work}/{META}", f"{folder}/{META}")
        _flush(folder)
    stale = [name for name in old if name not in files]
    for name in stale:
        os.remove(f"{folder}/{name}")
    for name in sorted(files, key=lambda name: name == META):
        if name == META:
            _flush(folder)
        os.rename(f"{work}/files/{name}", f"{folder}/{name}")
    return stale


def _fat(work: str, files: Files) -> None:
    mib = sum(map(len, files.values())) // 1_000_000 + SPARE_MIB
    os.truncate(f"{work}/image", mib << 20)
    geometry = ("-t", str(mib), "-h", "64", "-s", "32")
    _run(work, "mformat", "-i", "image", *geometry, "-v", LABEL, "::")
    _run(work, "mcopy", "-i", "image", *(f"files/{name}" for name in files), "::")
    with open(f"{work}/image", "r+b") as image:
        # mformat lists the filesystem as its own partition, so that Linux would show it twice.
        image.seek(446)
        image.write(bytes(64))


def _iso(work: str, files: Files) -> None:
    access = ("-R", "-uid", "0", "-gid", "0")
    _run(work, "xorriso", "-as", "mkisofs", "-V", LABEL, "-J", *access, "-o", "image", "files")


IMAGES = {".img": _fat, ".iso": _iso}


def _kind(out: str) -> str:
    return next((ending for ending in IMAGES if out.lower().endswith(ending)), "")


def _format(image: str) -> bytes:
    """The mark of its filesystem, if that has a seed's label."""
    with open(image, "rb") as file:
        head = file.read(0x8800).upper()
    label = LABEL.encode().ljust(11)
    for at, mark_at, mark in LABEL_PLACES:
        if head.startswith(label, at) and head.startswith(mark, mark_at):
            return mark
    return b""


def _other_files(image: str, mark: bytes) -> list[str]:
    """The files that are no part of a seed. A boot partition's image may have the label too."""
    with tempfile.TemporaryDirectory() as work:
        os.symlink(image, f"{work}/image")  # mtools gives some characters in a name a meaning
        if mark == b"FAT":
            listing = _run(work, "mdir", "-b", "-i", "image", "::")
        else:
            listing = _run(work, "xorriso", "-indev", "image", "-ls")
    names = (line.strip("':/") for line in listing.splitlines())
    return [n for n in names if n.lower() not in (*NAMES, *SEAL, *LEFTOVERS) and n[:1] not in "."]


def _run(folder: str, program: str, *words: str) -> str:
    """In the user's own environment, and with their input: a key may ask for its passphrase."""
    if not (path := shutil.which(program)):
        raise Failure(f"{program} is not installed", f"install {PACKAGES.get(program, program)}")
    process = programs.start([os.path.abspath(path), *words], os.environ, stdin=0, cwd=folder)
    out, err = process.communicate()
    if process.returncode:
        raise programs.Result(process.returncode, out, decode(err)).failure(program)
    return decode(out)


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _put(path: str, raw: bytes) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(raw)
    _flush(path)


def _flush(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
