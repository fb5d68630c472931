"""Which host keys the machine should have, and which SSH server reads them."""

from __future__ import annotations

from typing import NamedTuple

from tiny_ci.config.values import Config
from tiny_ci.host import Host, sshd_config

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


def paths(host: Host, wanted: Wanted) -> dict[str, str]:
    """The file and kind of each key to make. Where `HostKey` lines name some, only those count."""
    usual = {sshd_config.usual_key(kind): kind for kind in wanted.kinds}
    named = {p: kind for p, kind in sshd_config.named_keys(host).items() if kind in KINDS}
    if not (named and usual):
        return usual
    # Stock configs list every kind, which is no reason to make a slow RSA key.
    chosen = {p: k for p, k in named.items() if p in usual or p != sshd_config.usual_key(k)}
    given = {p: k for p, k in usual.items() if wanted.given and k not in named.values()}
    return {**(chosen or named), **given}


def present(host: Host) -> list[str]:
    """The files of every host key, OpenSSH's and Dropbear's."""
    from tiny_ci.support.ssh import dropbear

    return [*of_openssh(host), *dropbear.present_keys(host)]


def of_openssh(host: Host) -> list[str]:
    names = host.names(sshd_config.FOLDER, "ssh_host_")
    named = (path + end for path in sshd_config.named_keys(host) for end in SUFFIXES.values())
    usual = (f"{sshd_config.FOLDER}/{name}" for name in names if "key" in name)
    return [path for path in (*usual, *named) if host.exists(path)]


def has_private(host: Host, path: str) -> bool:
    text = host.text(path).rstrip()
    return "-----END " in text and text.endswith("PRIVATE KEY-----")


def has_public(host: Host, path: str) -> bool:
    text = host.text(f"{path}.pub")
    return len(text.split()) > 2 or (len(text.split()) == 2 and text.endswith("\n"))


def incomplete(host: Host, wanted: Wanted) -> dict[str, str]:
    """The keys that are wanted or present, but not whole."""
    present = {path: k for k in KINDS if host.exists(path := sshd_config.usual_key(k))}
    return {
        path: kind
        for path, kind in {**present, **paths(host, wanted)}.items()
        if not (has_private(host, path) and has_public(host, path)) and can_make(host, kind)
    }
