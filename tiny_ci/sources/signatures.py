"""A signed seed: its manifest lists a time and each file's digest, and ssh-keygen signs that."""

from __future__ import annotations

import hashlib
import re
import tempfile
from collections.abc import Collection, Mapping
from datetime import datetime, timezone

from tiny_ci.config.text import decode, encode
from tiny_ci.errors import Failure, describe
from tiny_ci.host import Host
from tiny_ci.sources import SIGNERS
from tiny_ci.sources.nocloud_seeds import MANIFEST, NAMES, SIGNATURE

NAMESPACE = "tiny-ci-seed"
TIME = re.compile(r"time (\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d{1,9}))?Z", re.ASCII)
DIGEST = re.compile(rf"([0-9a-fA-F]{{64}}) [ *]({'|'.join(NAMES)})")  # as sha256sum prints it
MALFORMED = f"its manifest is malformed: {MANIFEST}"
SECONDS_FOR_CHECK = 30


def manifest(files: Mapping[str, bytes]) -> bytes:
    lines = [f"{hashlib.sha256(raw).hexdigest()}  {name}\n" for name, raw in sorted(files.items())]
    return encode(f"time {datetime.now(timezone.utc):%Y-%m-%dT%H:%M:%S.%f}Z\n{''.join(lines)}")


def parse(raw: bytes) -> tuple[str, dict[str, str]]:
    """The time, spelled so that text order is time order, and the digest of each file."""
    first, *rest = [line.strip() for line in decode(raw).split("\n")]
    if not (time := TIME.fullmatch(first)):
        raise Failure(f"{MALFORMED}:1: not a line such as `time 2030-01-31T12:00:00Z`")
    digests = {}
    for number, line in enumerate(rest, 2):
        if (found := DIGEST.fullmatch(line)) and found[2] not in digests:
            digests[found[2]] = found[1].lower()
        elif line:
            hint = f"list only {', '.join(NAMES)}, each once"
            raise Failure(f"{MALFORMED}:{number}: not the SHA-256 of a seed's file", hint)
    return f"{time[1]}.{time[2] or '':0<9}Z", digests


def check_files(digests: Mapping[str, str], files: Mapping[str, bytes]) -> None:
    for name in NAMES:
        if name not in files and name in digests:
            raise Failure(f"{name} was signed, but is missing")
        if name in files and name not in digests:
            raise Failure(f"{name} was added after the signing")
        if name in files and hashlib.sha256(files[name]).hexdigest() != digests[name]:
            raise Failure(f"{name} was changed after the signing")


def verify(host: Host, raw_manifest: bytes, signature: bytes, time: str) -> None:
    """A device may have no clock, so a key has to be valid at the manifest's `time`."""
    if not host.has_tool("ssh-keygen"):
        raise Failure("ssh-keygen is not installed, so no signature can be checked")
    # ssh-keygen gets copies, so that the bytes which it checks are the ones that were read.
    copies = {"allowed_signers": _signers(host), SIGNATURE: decode(signature)}
    with tempfile.TemporaryDirectory(dir="/run" if host.live else None) as folder:
        for name, text in copies.items():
            with open(f"{folder}/{name}", "wb") as file:
                file.write(encode(text))

        def ask(*words: str) -> tuple[int, str, str]:
            argv = ["ssh-keygen", "-Y", *words, "-f", "allowed_signers", "-s", SIGNATURE]
            argv.append("-Overify-time=" + re.sub(r"\D", "", time)[:14])
            result = host.tool(argv, raw_manifest, {"TZ": "UTC"}, SECONDS_FOR_CHECK, folder)
            return result.code, result.out, result.err

        code, out, said = ask("find-principals")
        principals = [] if code else out.splitlines()
        for principal in principals:
            code, _, said = ask("verify", "-n", NAMESPACE, "-I", principal)
            if not code:
                return
    raise Failure(_reason(said, principals))


def _signers(host: Host) -> str:
    try:
        with host.open(SIGNERS) as file:
            text = decode(file.read())
    except (Failure, OSError) as error:
        raise Failure(f"the allowed signers cannot be read: {describe(error)}") from None
    if not re.search(r"(?m)^\s*[^#\s]", text):
        raise Failure(f"{SIGNERS} lists no key")
    return text


def _reason(said: str, principals: Collection[str]) -> str:
    if fault := re.search(r"allowed_signers(:\d+: [^\r\n]*)", said):
        return f"no key in {SIGNERS} fits its signature: {SIGNERS}{fault[1]}"
    if not principals and said.strip() == "No principal matched.":
        return f"the key that signed it is not in {SIGNERS}"
    first = "".join(filter(str.isprintable, said.strip().partition("\n")[0]))
    return f"its signature is not valid; ssh-keygen says: {first[:200]}"
