"""How an image starts Dropbear, and which host keys it reads. Every boot of one asks this."""

from __future__ import annotations

from tiny_ci.host import Host, env_file, services

FOLDER = "/etc/dropbear"
UNITS = ("dropbear.service", "dropbear@.service")
# By the start of its type's name: how many fields a private key has, and how many are public.
KEY_FIELDS = {b"ssh-ed25519": (2, 2), b"ecdsa-sha2-": (4, 3), b"ssh-rsa": (6, 3)}


class Unit:
    """Dropbear has no config file: its settings are the words of its command."""

    def __init__(self, host: Host, name: str) -> None:
        self.name = name
        self.command: list[str] = []
        self.files: list[str] = []
        self.variables: dict[str, str] = {}
        for key, value in env_file.pairs(_unit_text(host, name)):
            if key == "ExecStart":
                self.command = value.split()
            elif key == "EnvironmentFile":
                self.files = [*self.files, value.strip().lstrip("-")] if value.strip() else []
            elif key == "Environment":
                self.variables.update(env_file.pairs("\n".join(_quoted_words(value.strip()))))
        for path in self.files:
            self.variables.update(env_file.parse(host.text(path)))

    def words(self) -> list[str]:
        """The command, with its variables filled in."""
        words = []
        for word in (word.strip("\"'") for word in self.command):
            for name, value in self.variables.items():
                word = value if word == f"${name}" else word.replace(f"${{{name}}}", value)
            words += word.split()
        return words


def units(host: Host) -> list[Unit]:
    return [Unit(host, name) for name in UNITS if services.is_installed(host, name)]


def key_paths(host: Host, kinds: list[str]) -> dict[str, str]:
    """Each host key's file and kind. A command that names its keys reads no others."""
    paths = {}
    for words in [unit.words() for unit in units(host)] or [[]]:
        named = [path for flag, path in zip(words, words[1:]) if flag == "-r" and path[0] == "/"]
        for path in named or [f"{FOLDER}/dropbear_{kind}_host_key" for kind in kinds]:
            name = path.rpartition("/")[2]
            paths[path] = next((kind for kind in ("ecdsa", "rsa") if kind in name), "ed25519")
    return paths


def present_keys(host: Host) -> list[str]:
    usual = [f"{FOLDER}/{name}" for name in host.names(FOLDER, "dropbear_") if "_host_key" in name]
    return sorted({*usual, *filter(host.exists, key_paths(host, []))})


def incomplete(host: Host, kinds: list[str]) -> dict[str, str]:
    paths = key_paths(host, kinds)
    return {path: kind for path, kind in paths.items() if not public_key(host.read(path) or b"")}


def public_key(private: bytes) -> bytes:
    """The public half of a key file, as SSH sends it; empty unless the file is a whole key."""
    fields = fields_of(private)
    for start, (count, public) in KEY_FIELDS.items():
        if len(fields) == count and all(fields) and fields[0].startswith(start):
            if start == b"ssh-ed25519":
                fields[1] = fields[1][32:]
            return b"".join(len(field).to_bytes(4, "big") + field for field in fields[:public])
    return b""


def fields_of(key: bytes) -> list[bytes]:
    """The strings of RFC 4251 that make up a key; none if it is cut short."""
    fields, start = [], 0
    while start < len(key):
        end = start + 4 + int.from_bytes(key[start : start + 4], "big")
        fields.append(key[start + 4 : end])
        start = end
    return fields if start == len(key) else []


def _unit_text(host: Host, name: str) -> str:
    main = next(filter(host.is_file, (f"{folder}/{name}" for folder in services.UNIT_FOLDERS)))
    drop_ins = {
        entry: f"{folder}/{name}.d/{entry}"
        for folder in reversed(services.UNIT_FOLDERS)
        for entry in host.names(f"{folder}/{name}.d")
        if entry.endswith(".conf")
    }
    paths = [main, *(drop_ins[entry] for entry in sorted(drop_ins))]
    return "\n".join(host.text(path) for path in paths if host.is_file(path))


def _quoted_words(text: str) -> list[str]:
    parts = text.replace("'", '"').split('"')
    joined = "".join(part if i % 2 else part.replace(" ", "\n") for i, part in enumerate(parts))
    return joined.split("\n")
