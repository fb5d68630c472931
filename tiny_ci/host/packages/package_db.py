"""What is installed, on the running system or in an image tree."""

from __future__ import annotations

import re
import stat

from tiny_ci.host import Host

Installed = dict[str, set[str]]  # each name's versions: a kernel has several

RPM_FOLDERS = ("/usr/lib/sysimage/rpm", "/var/lib/rpm")
OPKG_CONF = "/etc/opkg"
CODE = "(/usr)?/(s?bin|lib|opt)/"  # an image may leave out what is elsewhere, such as manuals
DEBCONF_PASSWORDS = "/var/cache/debconf/passwords.dat"
DPKG_INFO, PACMAN = "/var/lib/dpkg/info", "/var/lib/pacman/local"


def dpkg(host: Host) -> Installed:
    found: Installed = {}
    stanzas = _stanzas(host, "/var/lib/dpkg/status", "Status|Version|Architecture")
    native = next((s.get("Architecture") for s in stanzas if s["Package"] == "dpkg"), None)
    for stanza in stanzas:
        if stanza.get("Status", "").endswith(" installed"):
            name, arch = stanza["Package"], stanza.get("Architecture")
            name = f"{name}:{arch}" if native and arch not in (native, "all") else name
            found[name] = {stanza.get("Version", "")}
    return found


def dpkg_architecture(host: Host) -> str:
    stanzas = _stanzas(host, "/var/lib/dpkg/status", "Architecture")
    return next((s.get("Architecture", "") for s in stanzas if s["Package"] == "dpkg"), "")


def automatic(host: Host) -> set[str]:
    """What apt installed only because another package needs it."""
    stanzas = _stanzas(host, "/var/lib/apt/extended_states", "Auto-Installed")
    return {stanza["Package"] for stanza in stanzas if stanza.get("Auto-Installed") == "1"}


def debconf_answers(host: Host) -> dict[str, str]:
    files = ("/var/cache/debconf/config.dat", DEBCONF_PASSWORDS)
    stanzas = (stanza for file in files for stanza in _stanzas(host, file, "Value", "Name"))
    return {stanza["Name"]: stanza["Value"] for stanza in stanzas if "Value" in stanza}


def _ask_rpm(host: Host, *words: str) -> list[str]:
    argv = ["rpm", "-qa", "--nodigest", "--nosignature", *words]
    if not host.running:
        folder = next((folder for folder in RPM_FOLDERS if host.names(folder)), None)
        if not folder or not host.has_tool("rpm"):  # asking would make a database
            return []
        argv += ["--dbpath", host.root + host.resolve(folder)]
    return host.tool(argv).out.splitlines()


def owned(host: Host, paths: set[str]) -> set[str]:
    """Those of these files that belong to a package."""
    if not paths:
        return set()
    folders = (DPKG_INFO, _opkg_path(host, "info_dir", "info"))
    lists = [f"{top}/{n}" for top in folders for n in host.names(top) if n.endswith(".list")]
    lists += [f"{PACMAN}/{name}/files" for name in host.names(PACMAN)]
    lines = [line.partition("\t")[0] for each in lists for line in host.text(each).splitlines()]
    if host.which("rpm"):
        lines += _ask_rpm(host, "--list")
    listed = {f"/{line.lstrip('/')}".removeprefix("/usr") for line in lines}  # /lib is /usr/lib
    return {path for path in paths if host.resolve(path).removeprefix("/usr") in listed}


def without_files(host: Host, names: list[str]) -> list[str]:
    """Those that dpkg or opkg takes for installed, though their programs are gone."""
    lacking = []
    for top in (DPKG_INFO, _opkg_path(host, "info_dir", "info")):
        for file in host.names(top):
            name = file.removesuffix(".list").partition(":")[0]
            text = host.text(f"{top}/{file}") if name in names and file.endswith(".list") else ""
            paths = (line.partition("\t")[0] for line in text.splitlines())
            if any(re.match(CODE, path) and not host.stat(path, follow=False) for path in paths):
                lacking.append(name)
    return lacking


def as_shipped(host: Host, paths: set[str]) -> set[str]:
    """Those of these files, by paths without links, that are as dpkg or rpm installed them."""
    import hashlib

    sums = [f"{DPKG_INFO}/{name}" for name in host.names(DPKG_INFO) if name.endswith(".md5sums")]
    lines = "\n".join(map(host.text, [*sums, "/var/lib/dpkg/status"])).split("\n")
    if host.which("rpm"):
        lines += _ask_rpm(host, "--dump")
    wanted, found = {path.removeprefix("/usr"): path for path in paths}, set()  # /lib is /usr/lib
    for words in map(str.split, lines):
        names = (f"/{word.lstrip('/')}".removeprefix("/usr") for word in words[:2])
        for path in (wanted[name] for name in names if name in wanted):
            if (info := host.disk.stat(path)) and stat.S_ISREG(info.st_mode):
                content = host.read(path) or b""
                hashes = hashlib.md5(content, usedforsecurity=False), hashlib.sha256(content)
                if any(each.hexdigest() in words for each in hashes):
                    found.add(path)
    return found


def rpm(host: Host) -> Installed:
    found: Installed = {}
    for line in _ask_rpm(host, "--qf", r"%{NAME} %{VERSION}-%{RELEASE}\n"):
        name, _, version = line.partition(" ")
        found.setdefault(name, set()).add(version)
    return found


def pacman(host: Host) -> Installed:
    parts = (entry.rsplit("-", 2) for entry in host.names(PACMAN))
    return {part[0]: {"-".join(part[1:])} for part in parts if len(part) == 3}


def opkg(host: Host) -> Installed:
    """Its status file has dpkg's form, but many architectures are native to one board."""
    stanzas = _stanzas(host, _opkg_path(host, "status_file", "status"), "Status|Version")
    whole = (each for each in stanzas if each.get("Status", "").endswith(" installed"))
    return {stanza["Package"]: {stanza.get("Version", "")} for stanza in whole}


def _opkg_path(host: Host, option: str, name: str) -> str:
    """As its config says, or else where one of its builds keeps it."""
    files = (f"{OPKG_CONF}/{each}" for each in host.names(OPKG_CONF) if each.endswith(".conf"))
    text = "\n".join(map(host.text, files))
    named = re.search(rf'(?m)^[ \t]*option[ \t]+{option}[ \t]+"?([^"\s]+)', text)
    usual = [f"{top}/lib/opkg/{name}" for top in ("/var", "/usr")]
    return named[1] if named else next(filter(host.exists, usual), usual[0])


def holds(installed: Installed, name: str, version: str) -> bool:
    """A version may leave out its release, as in 1.2 for 1.2-3."""
    versions = installed.get(name, ())
    return any(version in ("", found, found.rpartition("-")[0]) for found in versions)


def differences(before: Installed, after: Installed) -> list[tuple[str, str]]:
    found = []
    for name in sorted({*before, *after}):
        old, new = (", ".join(sorted(side.get(name, ()))) for side in (before, after))
        if old != new:
            detail = f"{old} to {new}" if old and new else f"installed {new}" if new else "removed"
            found.append((name, detail))
    return found


def _stanzas(host: Host, path: str, fields: str, key: str = "Package") -> list[dict[str, str]]:
    field = re.compile(rf"^({key}|{fields}): *(.*)", re.MULTILINE)
    stanzas = (dict(field.findall(text)) for text in host.text(path).split("\n\n"))
    return [stanza for stanza in stanzas if key in stanza]
