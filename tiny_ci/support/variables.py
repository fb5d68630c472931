"""Files of NAME=value lines, such as /etc/locale.conf."""

from __future__ import annotations

import re

from tiny_ci.host import Host

ASSIGNMENT = re.compile(r"\s*(?:export\s+)?(\w+)\s*=(.*)")


def read(host: Host, path: str) -> dict[str, str]:
    found = filter(None, map(ASSIGNMENT.match, host.text(path).splitlines()))
    return {line[1]: _unquoted(line[2]) for line in found}


def assign(host: Host, path: str, values: dict[str, str], quote: str = "") -> bool:
    """Set these, and keep every other line. The values must need no escaping."""
    text = host.text(path)
    lines, missing = text.removesuffix("\n").split("\n") if text else [], dict(values)
    for index, line in enumerate(lines):
        if (found := ASSIGNMENT.match(line)) and found[1] in values:
            missing.pop(found[1], None)
            if _unquoted(found[2]) != values[found[1]]:
                lines[index] = f"{line[: found.end(1)]}={quote}{values[found[1]]}{quote}"
    lines += [f"{name}={quote}{value}{quote}" for name, value in missing.items()]
    return host.write(path, "\n".join([*lines, ""]))


def _unquoted(value: str) -> str:
    return re.sub(r"\s#.*", "", value).strip().strip("\"'")
