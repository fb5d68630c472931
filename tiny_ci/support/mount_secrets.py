"""Keeping the passwords of `mounts` out of /etc/fstab, which every user can read."""

from __future__ import annotations

import re

from tiny_ci.engine.context import Context
from tiny_ci.errors import ConfigError
from tiny_ci.host.kernel import unescape
from tiny_ci.host.storage import fstab
from tiny_ci.host.storage.fstab import Line
from tiny_ci.state.ledger import digest
from tiny_ci.support import secret_files

FOLDER = "/etc/cloud/credentials"
# To the kernel's CIFS client, a doubled comma in a password is a comma.
SECRET = r"(?:^|,)\s*(pass2?|password2?|passwd|secret)=([^,](?:[^,]|,,)*)"
USER = r"(?:^|,)\s*user(?:name)?=([^,%]+)(?:%([^,]*))?"
PASSWORD_IN_URL = r"://[^/:@]*:[^/@]+@"


def split(device: str, point: str, kind: str, options: str) -> tuple[str, dict[str, str]]:
    """The options without their secrets, and the text of the file that they name instead."""
    secrets = {name: text.replace(",,", ",").rstrip() for name, text in re.findall(SECRET, options)}
    rest = re.sub(SECRET, "", options)
    user = re.search(USER, rest)
    if user and user[2]:
        secrets.setdefault("password", user[2])
    has_url = re.search(PASSWORD_IN_URL, device)
    if not secrets and not has_url:
        return options, {}
    path = f"{FOLDER}/mount-{digest((device, point))}"
    is_share = kind in ("", "auto") and device.startswith(("//", "\\\\"))
    if not has_url and kind == "ceph" and "secret" in secrets:
        option, lines = "secretfile", [secrets["secret"]]
    elif not has_url and (kind in ("cifs", "smb3") or is_share):
        option, rest = "credentials", re.sub(USER, "", rest)
        lines = [f"username={user[1].strip()}"] if user else []
        for name, text in secrets.items():
            lines.append(f"password2={text}" if name.endswith("2") else f"password={text}")
    else:
        hint = "give it in a private file that this filesystem's helper reads"
        raise ConfigError("has a password, and every user can read /etc/fstab", hint)
    return f"{rest},{option}={path}", {path: "".join(f"{unescape(x)}\n" for x in lines)}


def write(context: Context, line: Line, files: dict[str, str]) -> None:
    for path in files.keys() & _named(line):
        context.host.mkdir(FOLDER, 0o700)
        secret_files.write(context, path, files[path])


def remove_unused(context: Context, before: list[Line]) -> None:
    """Remove the files that only the fstab of `before` named."""
    used = {path for line in fstab.read(context.host) for path in _named(line)}
    for path in {path for line in before for path in _named(line)} - used:
        context.host.remove(path)


def _named(line: Line) -> list[str]:
    return re.findall(rf"=({FOLDER}/mount-\w+)", line.options)
