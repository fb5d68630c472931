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
from tiny_ci.sources.nocloud_seeds import MANIFEST, META, NAMES, SEAL, SIGNATURE, Seed

Files = Mapping[str, bytes]

LABEL = "CIDATA"
PACKAGES = {"mformat": "mtools", "mcopy": "mtools", "ssh-keygen": "OpenSSH's client"}
SPARE_MIB = 8  # in a FAT image, for receipts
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
        with open(f"{folder}/{SIGNATURE}", "rb") as file:
            return {**files, MANIFEST: manifest, SIGNATURE: file.read()}


def check_target(out: str) -> None:
    """Refuse what is no seed. A folder's other files are left alone."""
    real = os.path.realpath(out)
    if os.path.isdir(real) and real != "/dev":
        for name in (*NAMES, *SEAL):
            path = os.path.join(out, name)
            if os.path.lexists(path) and not stat.S_ISREG(os.lstat(path).st_mode):
                raise Failure(f"{path} is not a regular file", "move it away")
    elif re.match("/dev(?!/shm/)(/|$)", real) or (
        os.path.exists(real) and not os.path.isfile(real)
    ):
        hint = "make an .img and copy it there, or mount it and give the folder"
        raise Failure(f"{out} names a device or a pipe, and is not written to", hint)
    elif os.path.lexists(out) and not (_kind(out) and os.path.exists(real) and _is_seed(real)):
        raise Failure(f"{out} exists, and is no .img or .iso labelled {LABEL}", "use another name")
    elif not os.path.isdir(os.path.dirname(real)):
        raise Failure(f"there is no folder {os.path.dirname(real)}", "make it first")


def write(files: Files, out: str) -> list[str]:
    """Nothing at `out` changes until the whole seed is on disk. Name the stale files that went."""
    real, stale = os.path.realpath(out), []
    is_there = os.path.isdir(real)
    parent = real if is_there else os.path.dirname(real)
    if not os.access(parent, os.W_OK):
        raise Failure(f"{parent} cannot be written to")
    with tempfile.TemporaryDirectory(dir=parent, prefix=".make-seed-") as work:
        os.mkdir(f"{work}/files", 0o700)
        for name, raw in files.items():
            _put(f"{work}/files/{name}", raw)
        if is_there:
            stale = [n for n in (*SEAL, *NAMES) if n not in files and os.path.exists(f"{real}/{n}")]
            for name in stale:
                os.remove(f"{real}/{name}")
            for name in sorted(files, key=lambda name: name == META):  # the new id comes last
                os.rename(f"{work}/files/{name}", f"{real}/{name}")
        elif kind := _kind(out):
            _put(f"{work}/image", b"")
            IMAGES[kind](work, files)
            _flush(f"{work}/image")
            os.rename(f"{work}/image", real)
        else:
            os.rename(f"{work}/files", real)
    _flush(parent)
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


def _is_seed(image: str) -> bool:
    with open(image, "rb") as file:
        head = file.read(0x8800).upper()
    label = LABEL.encode().ljust(11)
    return any(
        head.startswith(label, at) and head.startswith(mark, mark_at)
        for at, mark_at, mark in LABEL_PLACES
    )


def _run(folder: str, program: str, *words: str) -> None:
    """In the user's own environment, and with their input: a key may ask for its passphrase."""
    if not (path := shutil.which(program)):
        raise Failure(f"{program} is not installed", f"install {PACKAGES.get(program, program)}")
    process = programs.start([os.path.abspath(path), *words], os.environ, stdin=0, cwd=folder)
    out, err = process.communicate()
    if process.returncode:
        raise programs.Result(process.returncode, out, decode(err)).failure(program)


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
