"""bootcmd: run commands early in every boot."""

from __future__ import annotations

from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.support import shell


def parse(config: Config, problems: Problems) -> str | None:
    return shell.script(config["bootcmd"])


def run(script: str, context: Context) -> None:
    shell.run(context, "bootcmd", script)
