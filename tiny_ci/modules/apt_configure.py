"""apt_configure: apt's mirrors, proxies, keys and sources."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tiny_ci.config.problems import Problems
from tiny_ci.config.stack import Layer, picked, stack
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.errors import Skip
from tiny_ci.table import APT

if TYPE_CHECKING:
    from tiny_ci.support.apt.apt_settings import Settings


def parse(config: Config, problems: Problems) -> Settings | None:
    # Debian's cloud.cfg has this one key, which asks for nothing.
    keys = [key for key, _ in config["apt"].pairs()] + [k for k in APT.split()[1:] if k in config]
    if keys == ["preserve_sources_list"]:
        config["apt"]["preserve_sources_list"].flag()
        return None
    from tiny_ci.support.apt import apt_settings

    return apt_settings.parse(config)


def merge(given: Layer, stored: Layer) -> Layer:
    return stack(
        given,
        picked(stored, "apt.preserve_sources_list apt_preserve_sources_list add_apt_repo_match"),
    )


def waits(settings: Settings, context: Context) -> bool:
    return settings.changes_main or bool(settings.sources)


def run(settings: Settings, context: Context) -> None:
    require_apt(context)
    from tiny_ci.support.apt import apt_sources

    apt_sources.configure(settings, context, must_refresh=waits(settings, context))


def require_apt(context: Context) -> None:
    if context.family != "debian" and not context.host.which("apt-get"):
        raise Skip("this image does not use apt")
