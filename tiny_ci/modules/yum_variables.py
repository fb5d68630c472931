"""yum_variables: set the variables that repository files use."""

from __future__ import annotations

import re

from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.modules.yum_add_repo import require_yum


def parse(config: Config, problems: Problems) -> dict[str, str] | None:
    variables = {}
    for name, value in config["yum_variables"].pairs():
        if not re.fullmatch(r"[a-z0-9_]+", name):
            problems.error(value, "must have a name of small letters, digits and underscores")
        text = value.line()
        if value.ok:
            variables[name] = text
    return variables or None


def run(variables: dict[str, str], context: Context) -> None:
    require_yum(context)
    host = context.host
    program = "yum" if host.which("yum") and not host.which("dnf") else "dnf"
    for name, value in variables.items():
        host.write(f"/etc/{program}/vars/{name}", f"{value}\n")
