"""reset_rmc and refresh_rmc_and_interface: for IBM PowerVM guests, which have RSCT."""

from __future__ import annotations

from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.errors import Skip


def parse(config: Config, problems: Problems) -> bool:
    return True


def waits(_: bool, context: Context) -> bool:
    return context.host.is_dir("/opt/rsct")


def run(_: bool, context: Context) -> None:
    if not waits(True, context):
        raise Skip("IBM's RSCT is not installed")
    context.host.require_running()
    from tiny_ci.support import rsct

    (rsct.reset if context.name == "reset_rmc" else rsct.refresh)(context)
