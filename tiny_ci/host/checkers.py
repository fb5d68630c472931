"""Having a program check its own config file, before that file goes live."""

from __future__ import annotations

from tiny_ci.host import Host

COMMANDS = {"visudo": ("visudo", "-c", "-f"), "doas": ("doas", "-C"), "sshd": ("sshd", "-t", "-f")}


def complaint(host: Host, checker: str, draft: str) -> str:
    """What the checker says against the file `draft`; nothing if it accepts it."""
    if not host.has_tool(checker) or not (result := host.tool([*COMMANDS[checker], draft])).code:
        return ""
    lines = (result.err or result.out).splitlines()
    if checker == "sshd":  # it also fails for want of host keys or of /run/sshd
        lines = [line for line in lines if draft in line]
        if not lines:
            return ""
    reasons = (line.replace(draft, "").lstrip(":0123456789 ") for line in lines)
    return next(filter(None, reasons), f"exit {result.code}")
