"""Reading the config of OpenSSH's server as it does. Every boot does, so it uses no `re`."""

from __future__ import annotations

import os
from collections.abc import Iterator

from tiny_ci.host import Host

FOLDER = "/etc/ssh"
MAIN = f"{FOLDER}/sshd_config"
VENDOR_MAIN = f"/usr{MAIN}"
DROP_IN = f"{MAIN}.d/50-cloud-init.conf"
FIRST_DROP_IN = f"{MAIN}.d/00-cloud-init.conf"  # for a setting that an earlier file would override
ALIASES = {"challengeresponseauthentication": "kbdinteractiveauthentication"}
DEEPEST_INCLUDE = 16  # sshd's own limit


def setting(line: str) -> tuple[str, str]:
    """A line's keyword, in lower case, and its value."""
    line = line.strip()
    word = "".join(line.replace("=", " ", 1).split()[:1])
    value = line[len(word) :].lstrip().removeprefix("=")
    if not (word.isalnum() and line.startswith(word) and line != word):
        return "", ""
    keyword = word.lower()
    return ALIASES.get(keyword, keyword), value.partition(" #")[0].replace('"', "").strip()


def settings(
    host: Host, path: str = "", depth: int = 0, in_match: bool = False
) -> Iterator[tuple[str, str, str]]:
    """Keyword, value and file of each setting, in sshd's order; by default not those in `Match`."""
    path = path or next((main for main in (MAIN, VENDOR_MAIN) if host.exists(main)), DROP_IN)
    lines = filter(None, host.text(path).split("\n"))
    for keyword, value in map(setting, [line for line in lines if line[0] != "#"]):
        if keyword == "match" and not in_match:
            return
        if keyword:
            yield keyword, value, path
        if keyword == "include" and depth < DEEPEST_INCLUDE:
            for folder, pattern in map(os.path.split, patterns(value)):
                for name in host.names(folder):
                    if fits(name, pattern) and host.is_file(f"{folder}/{name}"):
                        yield from settings(host, f"{folder}/{name}", depth + 1, in_match)


def patterns(include: str) -> list[str]:
    return [os.path.join(FOLDER, pattern) for pattern in include.split()]


def fits(name: str, pattern: str) -> bool:
    if name.startswith("."):
        return False
    if pattern == "*.conf":  # the usual one, without the cost of importing fnmatch
        return name.endswith(".conf")
    if not {*"*?["} & {*pattern}:
        return name == pattern
    from fnmatch import fnmatchcase

    return fnmatchcase(name, pattern)


def values(host: Host, keyword: str) -> list[tuple[str, str]]:
    """Each value of a keyword, with its file. Of most keywords, sshd takes the first."""
    return [(value, path) for key, value, path in settings(host) if key == keyword.lower()]


def effective(host: Host, keyword: str) -> tuple[str, str]:
    wanted = keyword.lower()
    return next(((value, path) for key, value, path in settings(host) if key == wanted), ("", ""))


def uses_pam(host: Host) -> bool:
    return effective(host, "UsePAM")[0].lower() == "yes"


def exceptions(host: Host) -> Iterator[tuple[str, str, str, str]]:
    """Keyword, value, file and criteria of each setting in a `Match` block."""
    blocks: dict[str, str] = {}
    last = ""
    for key, value, path in settings(host, in_match=True):
        if key == "match":
            blocks[path] = last = value
        elif path in blocks or (blocks and (key, value, path) not in settings(host)):
            yield key, value, path, blocks.get(path, last)  # a block may include a file


def usual_key(kind: str) -> str:
    return f"{FOLDER}/ssh_host_{kind}_key"


def named_keys(host: Host) -> dict[str, str]:
    """The file and kind of each `HostKey`. With any of these, sshd reads no other."""
    found = {}
    for value, _ in values(host, "HostKey"):
        path = os.path.join("/", value)
        if not path.endswith(".pub"):  # that one is held by an agent
            clues = path.rpartition("/")[2] + host.text(f"{path}.pub").partition(" ")[0]
            kinds = (kind for kind in ("ed25519", "ecdsa", "rsa", "dsa") if kind in clues)
            found[path] = next(kinds, "ed25519")
    return found


def public_keys(host: Host) -> dict[str, str]:
    """The text of the public half of each kind of host key."""
    usual = {usual_key(kind): kind for kind in ("dsa", "ecdsa", "ed25519", "rsa")}
    texts = {kind: host.text(f"{path}.pub") for path, kind in (named_keys(host) or usual).items()}
    return {kind: text for kind, text in texts.items() if text}
