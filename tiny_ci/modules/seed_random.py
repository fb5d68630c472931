"""seed_random: feed the user's and the datasource's seeds to the kernel's random pool."""

from __future__ import annotations

from typing import NamedTuple

from tiny_ci import limits
from tiny_ci.config.problems import Problems
from tiny_ci.config.text import encode
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.errors import Failure
from tiny_ci.userdata.packing import gunzip


class Settings(NamedTuple):
    file: str
    data: bytes
    command: list[str]
    required: bool


def parse(config: Config, problems: Problems) -> Settings:
    given = config["random_seed"].only("file", "data", "encoding", "command", "command_required")
    settings = Settings(
        given["file"].line() or "/dev/urandom",
        _decoded(given["data"], given["encoding"]),
        given["command"].argv(),
        given["command_required"].flag(),
    )
    if settings.required and not settings.command:
        problems.error(given["command"], "is missing, though command_required is set; add it")
    return settings


def waits(settings: Settings, context: Context) -> bool:
    return bool(settings.command and context.host.which(settings.command[0]))


def run(settings: Settings, context: Context) -> None:
    seed = settings.data + _as_bytes(context.record.metadata.get("random_seed") or b"")
    if seed:  # a device cannot be read back, so only the ledger knows that it has been fed
        feed = context.once if _is_device(settings.file) else context.attempt
        feed("seed", _feed, (settings.file, seed))
    if waits(settings, context):
        context.run_command("command", settings.command, {"RANDOM_SEED_FILE": settings.file})
    elif settings.command and settings.required:
        raise Failure(f"{settings.command[0]} is not installed", "add it to the image")
    elif settings.command:
        context.notice(f"{settings.command[0]} is not installed, so it is not run")


def _is_device(path: str) -> bool:
    return path.startswith("/dev/")


def _feed(wanted: tuple[str, bytes], context: Context) -> None:
    (path, seed), host = wanted, context.host
    if _is_device(path):
        host.require_running()
    before = host.read(path) or b"" if host.is_file(path) else b""
    if seed not in before:
        host.write(path, before + seed, new_mode=0o600)


def _as_bytes(value: object) -> bytes:
    return value if isinstance(value, bytes) else encode(str(value))


def _decoded(data: Config, encoding: Config) -> bytes:
    raw = encode(data.text())
    kind = encoding.choice(("raw", "base64", "b64", "gzip", "gz"), "raw")
    if kind == "raw" or not raw:
        return raw if encoding.ok else b""
    import base64

    try:
        if kind.startswith("gz"):
            return gunzip(raw)
        return base64.b64decode(b"".join(raw.split()), validate=True)
    except OverflowError:
        data.problems.error(data, f"is over the limit of {limits.SIZE}; make it smaller")
    except ValueError:
        data.problems.error(data, f"cannot be decoded as {kind}; encode it again")
    return b""
