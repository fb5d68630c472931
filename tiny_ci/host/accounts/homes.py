"""Creating or completing a home folder where the account tool did not."""

from __future__ import annotations

import os
import stat

from tiny_ci.host import Host
from tiny_ci.host.accounts import user_db


def is_unclaimed(host: Host, account: user_db.Account) -> bool:
    """Whether the home is root's but meant for the user. A folder such as /srv stays root's."""
    info = host.stat(account.home)
    is_usual = "/home/" in account.home and os.path.basename(account.home) == account.name
    return info is not None and info.st_uid == 0 and (is_usual or not info.st_mode & 0o777)


def populate(host: Host, account: user_db.Account) -> None:
    """Make the user own the home, and copy the skeleton files that are missing or truncated."""
    host.mkdir(account.home, _home_mode(host), account.owner)
    info = host.stat(account.home)
    if info and (info.st_uid != account.uid or not info.st_mode & 0o700):
        host.set_access(account.home, _home_mode(host), account.owner)
    skeleton = user_db.useradd_defaults(host).get("SKEL") or "/etc/skel"
    _copy_skeleton(host, skeleton, account.home, account.owner)


def _copy_skeleton(host: Host, source: str, target: str, owner: tuple[int, int]) -> None:
    for name in host.names(source):
        old, new = f"{source}/{name}", f"{target}/{name}"
        info, there = host.stat(old, follow=False), host.stat(new, follow=False)
        mode = stat.S_IMODE(info.st_mode) if info else 0
        if (link := host.link(old)) is not None:
            if not there:
                host.symlink(new, link, owner)
        elif host.is_dir(old):
            host.mkdir(new, mode, owner)
            host.set_access(new, mode, owner)
            _copy_skeleton(host, old, new, owner)
        elif host.is_file(old):
            content = host.read(old) or b""
            if content.startswith(host.read(new) or b""):
                host.write(new, content, mode, owner)


def _home_mode(host: Host) -> int:
    defined = {key: text for key, text in user_db.login_defs(host).items() if text.isdigit()}
    return int(defined.get("HOME_MODE", "0"), 8) or 0o777 & ~int(defined.get("UMASK", "22"), 8)
