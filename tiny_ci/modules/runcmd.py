"""runcmd: save commands for scripts_user to run. By hand, run them now."""

from __future__ import annotations

from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.support import shell


def parse(config: Config, problems: Problems) -> str | None:
    return shell.script(config["runcmd"])


def run(script: str, context: Context) -> None:
    if context.mode.saves_commands:
        context.host.write(f"{context.folder}/scripts/runcmd", script, 0o700)
    else:  # this run takes the place of a failure that scripts_user has recorded
        shell.run(context.on_behalf_of("scripts_user"), "runcmd", script)
