"""runcmd: save commands for scripts_user to run. By hand, run them now."""

from __future__ import annotations

from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.engine import usercode
from tiny_ci.engine.context import Context
from tiny_ci.engine.session import BOOT
from tiny_ci.support import shell


def parse(config: Config, problems: Problems) -> str | None:
    return shell.script(config["runcmd"])


def run(script: str, context: Context) -> None:
    if context.cause == BOOT:
        context.host.write(f"{context.instance}/scripts/runcmd", script, 0o700)
    else:
        with context.acting_for("scripts_user"):  # whose record of a failure this run replaces
            usercode.run_text(context, "runcmd", script)
