"""OpenSSH's server: reading its config as it does, and changing one setting."""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Iterator

from tiny_ci.engine.context import Context, Kind
from tiny_ci.errors import Failure
from tiny_ci.host import Host, checkers, services
from tiny_ci.support import secret_files

MAIN = "/etc/ssh/sshd_config"
VENDOR_MAIN = "/usr/etc/ssh/sshd_config"
DROP_IN = "/etc/ssh/sshd_config.d/50-cloud-init.conf"
SETTING = re.compile(r"\s*([A-Za-z0-9]+)(?:\s*=\s*|\s+)(.*?)\s*")
NO_COMMENT = re.compile(r"^[^#\n].*", re.MULTILINE)
KEYBOARD_KEYWORDS = ("kbdinteractiveauthentication", "challengeresponseauthentication")
DEEPEST_INCLUDE = 16  # sshd's own limit


def settings(host: Host, path: str = "", depth: int = 0) -> Iterator[tuple[str, str, str]]:
    """Keyword (lower case), value and file of each setting outside `Match`, in sshd's order."""
    path = path or next((main for main in (MAIN, VENDOR_MAIN) if host.exists(main)), DROP_IN)
    for keyword, value in map(_setting, NO_COMMENT.findall(host.text(path))):
        if keyword == "match":
            return
        if keyword:
            yield keyword, value, path
        if keyword == "include" and depth < DEEPEST_INCLUDE:
            for pattern in _patterns(value):
                folder, names = os.path.split(pattern)
                for name in fnmatch.filter(host.names(folder), names):
                    if not name.startswith(".") and host.is_file(f"{folder}/{name}"):
                        yield from settings(host, f"{folder}/{name}", depth + 1)


def effective(host: Host, keyword: str) -> tuple[str, str]:
    """The value that sshd takes, which is the first, and its file."""
    found = ((value, path) for key, value, path in settings(host) if key == keyword.lower())
    return next(found, ("", ""))


def uses_pam(host: Host) -> bool:
    return effective(host, "UsePAM")[0].lower() == "yes"


def allow_passwords(allow: bool, context: Context) -> None:
    host = context.host
    set_option(context, "PasswordAuthentication", "yes" if allow else "no")
    if allow or not uses_pam(host) or not host.which("sshd"):
        return
    # PAM asks for the password by this other method too, and it is on unless turned off.
    said = [(value, path) for key, value, path in settings(host) if key in KEYBOARD_KEYWORDS]
    if not said:
        set_option(context, "KbdInteractiveAuthentication", "no")
    elif said[0][0].lower() != "no":
        context.warn(f"PAM may still take passwords: {said[0][1]} allows keyboard-interactive")


def with_setting(text: str, keyword: str, value: str, repeatable: bool = False) -> str:
    """`text` with the setting in force for everyone. `Match` blocks stay as they are."""
    lines = text.removesuffix("\n").split("\n") if text else []
    parsed = [_setting(line) for line in lines]
    end = next((i for i, (key, _) in enumerate(parsed) if key == "match"), len(lines))
    same = [i for i in range(end) if parsed[i][0] == keyword.lower()]
    if repeatable:
        same = [i for i in same if parsed[i][1] == value]
    if same and all(parsed[i][1] == value for i in same):
        return text
    for index in same:
        lines[index] = f"{keyword} {value}"
    if not same:
        lines.insert(end, f"{keyword} {value}")
    return "\n".join(lines) + "\n"


def reload(context: Context) -> None:
    service = context.config["system_info"]["ssh_svcname"].word("sshd")
    services.reload(context.host, service)


def set_option(context: Context, keyword: str, value: str, repeatable: bool = False) -> None:
    host = context.host
    path = _file_to_write(host)
    text = with_setting(host.text(path), keyword, value, repeatable)
    with context.making(SETTING_MADE, [f"{path} {keyword}"], value):
        is_changed = host.write(path, text, new_mode=0o600, check=lambda draft: _check(host, draft))
    if is_changed:
        reload(context)
    if not repeatable:
        _tell_of_rivals(context, keyword, value, path)


def _file_to_write(host: Host) -> str:
    patterns = (p for key, text, _ in settings(host) if key == "include" for p in _patterns(text))
    has_drop_ins = any(fnmatch.fnmatch(DROP_IN, pattern) for pattern in patterns)
    return DROP_IN if has_drop_ins or not host.exists(MAIN) else MAIN


def _tell_of_rivals(context: Context, keyword: str, value: str, ours: str) -> None:
    found = [(v, path) for key, v, path in settings(context.host) if key == keyword.lower()]
    for other, path in found:
        if other.lower() != value:
            winner, loser = (path, ours) if found[0] == (other, path) else (found[0][1], path)
            context.notice(f"{keyword} in {winner} overrides the different one in {loser}")


def _check(host: Host, draft: str) -> None:
    if host.running and (said := checkers.complaint(host, "sshd", draft)):
        raise Failure(f"sshd refuses the setting: {said}")


def _setting(line: str) -> tuple[str, str]:
    found = SETTING.fullmatch(line)
    return (
        (found[1].lower(), found[2].partition(" #")[0].replace('"', "").strip())
        if found
        else ("", "")
    )


def _patterns(value: str) -> list[str]:
    return [os.path.join("/etc/ssh", pattern) for pattern in value.split()]


def _undo_setting(host: Host, subject: str, _: str) -> None:
    """The certificate goes with its key. Any other setting replaced one that is not known."""
    path, _, keyword = subject.rpartition(" ")
    if keyword == "HostCertificate":
        ours = re.compile(rf"{keyword} /etc/ssh/ssh_host_\w+-cert\.pub\n")
        secret_files.keep_lines(host, path, lambda line: not ours.fullmatch(line))


def _remaining_setting(_: Host, subject: str, value: str) -> list[str]:
    is_left = subject == f"{MAIN} PasswordAuthentication"
    return [f"setting PasswordAuthentication {value} in {MAIN}"] if is_left else []


KINDS = (SETTING_MADE := Kind("sshd", _undo_setting, _remaining_setting),)
