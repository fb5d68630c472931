"""rightscale_userdata: download the scripts that RightScale's user-data names."""

from __future__ import annotations

from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context

HOOK = "CLOUD_INIT_REMOTE_HOOK"


def parse(config: Config, problems: Problems) -> bool:
    return True


def waits(_: bool, context: Context) -> bool:
    return bool(_urls(context))


def run(_: bool, context: Context) -> None:
    for number, url in enumerate(_urls(context)):
        name = f"rightscale-{number:02}"
        context.attempt(name, _download, (name, url))


def _urls(context: Context) -> list[str]:
    raw = (context.record.user_data or b"").strip()
    # Only a query string counts: a script or a cloud-config may merely mention the name.
    if HOOK.encode() not in raw or raw.startswith(b"#") or b"\n" in raw:
        return []
    from urllib.parse import parse_qs

    return parse_qs(raw.decode(errors="replace")).get(HOOK, [])


def _download(wanted: tuple[str, str], context: Context) -> None:
    from tiny_ci.fetch import Fetcher

    name, url = wanted
    context.host.write(f"{context.folder}/scripts/{name}", Fetcher(context.host).get(url), 0o700)
