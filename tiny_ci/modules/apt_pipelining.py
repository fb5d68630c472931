"""apt_pipelining: set how many requests apt sends ahead."""

from __future__ import annotations

from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.modules.apt_configure import require_apt

FILE = "/etc/apt/apt.conf.d/90cloud-init-pipelining"


def parse(config: Config, problems: Problems) -> str | None:
    given = config["apt_pipelining"]
    depth = "0" if given.as_flag is False else given.line("os").lower()
    if depth in ("0", "1", "2", "3", "4", "5"):
        return depth
    if depth in ("none", "unchanged"):
        problems.notice(given, "this is an old spelling of os")
    elif depth != "os":
        problems.warn(given, "is ignored; it must be os, false, or a number from 0 to 5")
    return None


def run(depth: str, context: Context) -> None:
    require_apt(context)
    context.host.write(FILE, f'Acquire::http::Pipeline-Depth "{depth}";\n')
