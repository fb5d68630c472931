"""Which host keys the machine should have, and which SSH server reads them."""

from __future__ import annotations

from typing import NamedTuple

from tiny_ci.config.values import Config
from tiny_ci.host import Host

FOLDER = "/etc/ssh"
OPENSSH_KEYS, DROPBEAR_KEYS = "host keys", "Dropbear host keys"
KINDS = ("ed25519", "ecdsa", "rsa")
DEFAULT_KINDS = ("ed25519", "ecdsa")
SUFFIXES = {"private": "", "public": ".pub", "certificate": "-cert.pub"}


class Wanted(NamedTuple):
    kinds: list[str]
    given: dict[str, str]  # from `ssh_keys`, such as rsa_private


def read(config: Config) -> Wanted:
    given = {}
    for key, value in config["ssh_keys"].pairs():
        kind, _, part = key.partition("_")
        if kind not in KINDS or part not in SUFFIXES:
            config.problems.warn(value, "is ignored; give an ed25519, ecdsa or rsa key")
        elif text := value.text().strip():
            given[key] = f"{text}\n"
    if kinds := [kind for kind in KINDS if f"{kind}_private" in given]:
        return Wanted(kinds, given)
    if "ssh_genkeytypes" not in config:
        return Wanted(list(DEFAULT_KINDS), {})
    listed = config["ssh_genkeytypes"]
    names = [name.lower() for name in listed.words()]
    kinds = [name for name in dict.fromkeys(names) if name in KINDS]
    if len(kinds) < len(set(names)):
        config.problems.notice(listed, f"only {', '.join(KINDS)} keys are made")
    return Wanted(kinds or list(DEFAULT_KINDS if names else ()), {})


def for_dropbear(host: Host) -> bool:
    """Beside OpenSSH and with no unit, the program is there only for an initramfs."""
    if not (host.exists("/usr/sbin/dropbear") or host.exists("/usr/bin/dropbear")):
        return False
    from tiny_ci.support.ssh import dropbear

    return not host.which("sshd") or bool(dropbear.units(host))


def for_openssh(host: Host) -> bool:
    """An image with no server yet is taken to get OpenSSH's."""
    return not for_dropbear(host) or bool(host.which("sshd"))


def can_make(host: Host, kind: str) -> bool:
    return kind != "ed25519" or host.text("/proc/sys/crypto/fips_enabled").strip() != "1"


def path_of(kind: str, part: str = "private") -> str:
    return f"{FOLDER}/ssh_host_{kind}_key{SUFFIXES[part]}"


def has_private(host: Host, kind: str) -> bool:
    text = host.text(path_of(kind)).rstrip()
    return "-----END " in text and text.endswith("PRIVATE KEY-----")


def has_public(host: Host, kind: str) -> bool:
    text = host.text(path_of(kind, "public"))
    return len(text.split()) > 2 or (len(text.split()) == 2 and text.endswith("\n"))


def incomplete(host: Host, wanted: Wanted) -> list[str]:
    """The kinds of key that are wanted or present, but not whole."""
    kinds = (kind for kind in KINDS if kind in wanted.kinds or host.exists(path_of(kind)))
    broken = (kind for kind in kinds if not (has_private(host, kind) and has_public(host, kind)))
    return [kind for kind in broken if can_make(host, kind)]
