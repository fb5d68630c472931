"""final_message: say that the boot has finished."""

from __future__ import annotations

from tiny_ci import __version__
from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.errors import Failure
from tiny_ci.host import kernel
from tiny_ci.state.report import timestamp

DEFAULT = (
    "Cloud-init v. {version} finished at {timestamp}. Datasource {datasource}.  Up {uptime} seconds"
)


def parse(config: Config, problems: Problems) -> str:
    return config["final_message"].text().strip()


def run(message: str, context: Context) -> None:
    if context.host.dry:
        return
    values = {
        "version": __version__,
        "timestamp": timestamp(),
        "datasource": context.record.description,
        "uptime": f"{kernel.uptime():.2f}",
    }
    usual = DEFAULT.format(**values)
    if not message:
        context.announce_end(usual, usual)
        return
    from tiny_ci.config import template

    values.update({name.upper(): value for name, value in values.items()})
    try:
        message = template.fill(message, values, "final_message")
    except Failure as error:
        context.warn(str(error))
    context.announce_end(message.rstrip("\n"), usual)
