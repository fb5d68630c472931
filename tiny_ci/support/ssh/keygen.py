"""Making and installing OpenSSH's host keys."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from tiny_ci.engine.context import Context
from tiny_ci.errors import ConfigError, Skip
from tiny_ci.host import Host, sshd_config
from tiny_ci.host.accounts import user_db
from tiny_ci.state.layout import RUN
from tiny_ci.support import kept
from tiny_ci.support.ssh import dropbear, host_keys, sshd
from tiny_ci.support.ssh.host_keys import SUFFIXES, Wanted

SCRATCH = f"{RUN}/key-scratch"


def replace(wanted: Wanted, context: Context, delete_old: bool = True) -> None:
    """The new keys are ready before an old one goes, so a failure leaves sshd with keys."""
    host = context.host
    files = _key_files(wanted, host_keys.paths(host, wanted), context)
    _install(files, host_keys.of_openssh(host) if delete_old else [], context)


def remove(host: Host, paths: Iterable[str], spared: Iterable[str] = ()) -> list[bool]:
    """A link stays, so that the next key is made where it leads."""
    real = {*map(host.resolve, paths)} - {*map(host.resolve, spared)}
    return [host.remove(path) for path in sorted(real) if host.is_file(path)]


def restore(entry: str, context: Context) -> bool:
    """Give a new root the last one's keys, in place of the image's. False if none are known."""
    host, is_openssh = context.host, entry == host_keys.OPENSSH_KEYS
    there = host_keys.of_openssh(host) if is_openssh else dropbear.present_keys(host)
    if any(map(context.is_off_root, there)):
        return True
    named = sshd_config.named_keys(host) if is_openssh else dropbear.key_paths(host, [])
    moved = {os.path.basename(p + end): p + end for p in named for end in SUFFIXES.values()}
    files = {
        moved.get(os.path.basename(path), path): raw
        for path, raw in kept.get(context, kept.HOST_KEYS).items()
        if is_openssh != bool(dropbear.public_key(raw))
    }
    if files:
        _install(files, there, context)
    return bool(files)


def make_missing(wanted: Wanted, context: Context) -> None:
    host = context.host
    incomplete = host_keys.incomplete(host, wanted)
    halves = [path for path in incomplete if host_keys.has_private(host, path)]
    files = _key_files(wanted, {p: k for p, k in incomplete.items() if p not in halves}, context)
    for path in halves:
        files[f"{path}.pub"] = _public_half(host, host.text(path))
    _install(files, [], context)


def _install(files: Mapping[str, str | bytes], stale: list[str], context: Context) -> None:
    host, changed = context.host, False
    key_group = user_db.row(host, user_db.GROUP, "ssh_keys")  # Red Hat's ssh-keysign reads by it
    private_owner = (0, int(key_group[2]) if key_group else 0)
    for path, text in sorted(files.items(), reverse=True):  # the private half makes a key count
        access = (0o644, (0, 0)) if path.endswith(".pub") else (0o600, private_owner)
        changed = host.write(path, text, *access) or changed
    if any(remove(host, stale, spared=files)) or changed:
        sshd.reload(context)


def _key_files(wanted: Wanted, paths: dict[str, str], context: Context) -> dict[str, str]:
    """A given key that is no key is reported, and a new one keeps the machine reachable."""
    host, files = context.host, {}
    for path, kind in paths.items():
        if private := wanted.given.get(f"{kind}_private"):
            try:
                files[f"{path}.pub"] = _public_half(host, private)
            except ConfigError as error:
                context.fail(f"ssh_keys.{kind}_private", error)
                continue
            for part, suffix in SUFFIXES.items():
                if text := wanted.given.get(f"{kind}_{part}"):
                    files[path + suffix] = text
    new = {
        p: kind for p, kind in paths.items() if p not in files and host_keys.can_make(host, kind)
    }
    return {**files, **_generate(host, new)}


def _require_keygen(host: Host) -> None:
    if not host.has_tool("ssh-keygen") and not (host.running and host.which("sshd")):
        raise Skip("ssh-keygen is not installed")


@contextmanager
def scratch(host: Host) -> Iterator[str]:
    """A private folder in memory, by the path that a tool of the running system needs."""
    with host.unreported():
        host.remove(SCRATCH)
        host.mkdir(SCRATCH, 0o700)
        try:
            yield host.disk.prefix + host.resolve(SCRATCH)
        finally:
            host.remove(SCRATCH)


def _generate(host: Host, paths: dict[str, str]) -> dict[str, str]:
    if not paths:
        return {}
    _require_keygen(host)
    halves = {
        path + suffix: f"{SCRATCH}/{kind}{suffix}"
        for path, kind in paths.items()
        for suffix in ("", ".pub")
    }
    if host.dry:
        return dict.fromkeys(halves, "(new)\n")
    comment = f"root@{os.uname().nodename}" if host.running else "root"
    with scratch(host) as folder:
        for kind in dict.fromkeys(paths.values()):
            options = ["-q", "-t", kind, "-N", "", "-C", comment, "-f", f"{folder}/{kind}"]
            host.tool(["ssh-keygen", *options]).checked("ssh-keygen")
        return {path: host.text(made) for path, made in halves.items()}


def _public_half(host: Host, private: str) -> str:
    _require_keygen(host)
    if host.dry:
        return "(new)\n"
    with scratch(host) as folder:
        host.write_volatile(f"{SCRATCH}/given", private, 0o600)
        result = host.tool(["ssh-keygen", "-y", "-P", "", "-f", f"{folder}/given"])
    if result.code:
        raise ConfigError("ssh-keygen cannot read the key", "give it whole, with no passphrase")
    return " ".join([*result.out.split()[:2], "root@localhost\n"])
