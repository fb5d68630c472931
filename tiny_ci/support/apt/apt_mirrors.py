"""The distro's own repositories: which mirrors, and which suites."""

from __future__ import annotations

import os
import re
import socket
from urllib.parse import urlsplit

from tiny_ci.engine.context import Context
from tiny_ci.host import distro
from tiny_ci.host.packages import package_db
from tiny_ci.support import host_names
from tiny_ci.support.apt.apt_settings import Main, Mirror

DEFAULTS = {
    "debian": ("https://deb.debian.org/debian", "https://deb.debian.org/debian-security"),
    "ubuntu": ("http://archive.ubuntu.com/ubuntu", "http://security.ubuntu.com/ubuntu"),
    "ports": ("http://ports.ubuntu.com/ubuntu-ports", "http://ports.ubuntu.com/ubuntu-ports"),
}
MACHINES = {"x86_64": "amd64", "aarch64": "arm64", "armv7l": "armhf", "i686": "i386"}
POCKETS = ("updates", "backports", "security", "proposed")
ONE_LINE = re.compile(r"\s*deb(?:-src)?\s+(?:\[[^]]*\]\s*)?\S+:\S+\s+(\S+)")
SUITES = re.compile(r"^Suites:(.*(?:\n[ \t].*)*)", re.MULTILINE | re.IGNORECASE)


def is_deb822(text: str) -> bool:
    return bool(re.search(r"^Types:", text, re.MULTILINE | re.IGNORECASE))


def architecture(context: Context) -> str:
    machine = os.uname().machine
    return package_db.dpkg_architecture(context.host) or MACHINES.get(machine, machine)


def choose(main: Main, arch: str) -> dict[str, Mirror]:
    """The entries for this machine: `primary` and `security`, where there is one."""
    return {
        kind: mirror
        for kind, mirrors in main.mirrors.items()
        for name in ("default", arch)
        for mirror in reversed(mirrors)
        if name in mirror.arches
    }


def variables(chosen: dict[str, Mirror], arch: str, context: Context) -> dict[str, str]:
    found = {kind: _uri(kind, mirror, context) for kind, mirror in chosen.items()}
    defaults = _defaults(arch, context)
    primary = found.get("primary") or defaults[0]
    security = found.get("security") or found.get("primary") or defaults[1]
    values = {"MIRROR": primary, "PRIMARY": primary, "SECURITY": security}
    release = distro.os_release(context.host)
    codename = release.get("UBUNTU_CODENAME") or release.get("VERSION_CODENAME")
    return {**values, "RELEASE": codename} if codename else values


def _defaults(arch: str, context: Context) -> tuple[str, str]:
    entries = context.config["system_info"]["package_mirrors"].items()
    for name in (arch, "default"):
        for entry in entries:
            if name in entry["arches"].words() and (primary := entry["failsafe"]["primary"].word()):
                return primary, entry["failsafe"]["security"].word(primary)
    if context.distro != "ubuntu":
        return DEFAULTS["debian"]
    return DEFAULTS["ubuntu" if arch in ("amd64", "i386") else "ports"]


def _uri(kind: str, mirror: Mirror, context: Context) -> str:
    if mirror.uri or not (mirror.search or mirror.search_dns):
        return mirror.uri
    context.host.require_running()  # the builder's DNS says nothing of the machine's
    candidates = list(mirror.search)
    if mirror.search_dns:
        _, fqdn = host_names.names(host_names.read(context.config), context.record)
        domain = fqdn.partition(".")[2] or "localdomain"
        name = context.distro + ("-security-mirror" if kind == "security" else "-mirror")
        suffixes = dict.fromkeys((f".{domain}", ".localdomain", ""))
        candidates += [f"http://{name}{suffix}/{context.distro}" for suffix in suffixes]
    return next(filter(_resolves, candidates), "")


def _resolves(url: str) -> bool:
    try:
        name = urlsplit(url).hostname
        return not name or bool(socket.getaddrinfo(name, None))
    except (OSError, ValueError):
        return False


def layout(context: Context, signers: dict[str, str]) -> str:
    """The usual repositories, as a template. `signers` has the mirrors' own key files."""
    is_ubuntu = context.distro == "ubuntu"
    archive = distro.archive(context.host, context.distro)
    keyring = f"/usr/share/keyrings/{archive}-archive-keyring.gpg"
    primary = signers.get("primary") or (keyring if context.host.exists(keyring) else "")
    stanzas = (
        ("$PRIMARY", "$RELEASE $RELEASE-updates $RELEASE-backports", primary),
        ("$SECURITY", "$RELEASE-security", signers.get("security", primary)),
    )
    return "\n".join(
        f"Types: {'deb' if is_ubuntu else 'deb deb-src'}\nURIs: {uri}\nSuites: {suites}\n"
        f"Components: {'main universe restricted multiverse' if is_ubuntu else 'main'}\n"
        + (f"Signed-By: {signer}\n" if signer else "")
        for uri, suites, signer in stanzas
    )


def suite_template(word: str) -> str:
    return "$RELEASE" if word == "release" else f"$RELEASE-{word}" if word in POCKETS else word


def disable(text: str, suites: set[str]) -> str:
    if is_deb822(text):
        return "".join(_disable_in_stanza(part, suites) for part in re.split(r"(\n\s*\n)", text))
    return "".join(
        f"# {line}" if (found := ONE_LINE.match(line)) and found[1] in suites else line
        for line in text.splitlines(keepends=True)
    )


def _disable_in_stanza(stanza: str, suites: set[str]) -> str:
    field = SUITES.search(stanza)
    if not field or suites.isdisjoint(field[1].split()):
        return stanza
    if kept := [suite for suite in field[1].split() if suite not in suites]:
        return f"{stanza[: field.start()]}Suites: {' '.join(kept)}{stanza[field.end() :]}"
    return "".join(f"# {line}" for line in stanza.splitlines(keepends=True))
