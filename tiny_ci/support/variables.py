"""Files of NAME=value lines, such as /etc/locale.conf."""

from __future__ import annotations

from tiny_ci.host import Host, env_file


def read(host: Host, path: str) -> dict[str, str]:
    return _parse(host.text(path))


def assign(host: Host, path: str, values: dict[str, str], quote: str = "") -> bool:
    """Set these, and keep every other line. The values must need no escaping."""
    text = host.text(path)
    lines, missing = text.removesuffix("\n").split("\n") if text else [], dict(values)
    for index, line in enumerate(lines):
        for name, value in _parse(line).items():
            missing.pop(name, None)
            if value != values.get(name, value):
                lines[index] = f"{line.partition('=')[0].rstrip()}={quote}{values[name]}{quote}"
    lines += [f"{name}={quote}{value}{quote}" for name, value in missing.items()]
    return host.write(path, "\n".join([*lines, ""]))


def _parse(text: str) -> dict[str, str]:
    """A shell reads these files, so a name may follow `export`."""
    found = env_file.parse(text).items()
    return {key.expandtabs().removeprefix("export ").lstrip(): value for key, value in found}
