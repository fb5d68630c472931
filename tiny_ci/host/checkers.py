"""Having a program check the text of its own config file, before that file goes live."""

from __future__ import annotations

from tiny_ci.host import Host, aside
from tiny_ci.host.programs import Result

COMMANDS = {"visudo": ("visudo", "-c", "-f"), "doas": ("doas", "-C"), "sshd": ("sshd", "-t", "-f")}
COPY = "/run/cloud-init/checked-by-{}"


def begin(host: Host, checker: str, text: str) -> None:
    """Start on the text that is expected, so that `complaint` need not wait for the answer."""
    copy = COPY.format(checker)
    if host.live and host.has_tool(checker) and copy not in host.begun:
        host.write_volatile(copy, text, 0o600)
        aside.begin(host, copy, [*COMMANDS[checker], copy])


def complaint(host: Host, checker: str, text: str, draft: str) -> str:
    """What the checker says against `draft`, which holds `text`; nothing if it accepts it."""
    if not host.has_tool(checker) or _was_accepted(host, checker, text):
        return ""
    return _judged(checker, host.tool([*COMMANDS[checker], draft]), draft)


def _was_accepted(host: Host, checker: str, text: str) -> bool:
    copy = COPY.format(checker)
    if copy not in host.begun:
        return False
    result, checked = aside.collect(host, copy), host.text(copy)
    host.discard(copy)
    return checked == text and not _judged(checker, result, copy)


def _judged(checker: str, result: Result, path: str) -> str:
    if not result.code:
        return ""
    lines = (result.err or result.out).splitlines()
    if checker == "sshd":  # it also fails for want of host keys or of /run/sshd
        lines = [line for line in lines if path in line]
        if not lines:
            return ""
    reasons = (line.replace(path, "").lstrip(":0123456789 ") for line in lines)
    return next(filter(None, reasons), f"exit {result.code}")
