"""power_state_change: reboot or stop the machine once, after the boot is on record."""

from __future__ import annotations

import re
from typing import NamedTuple

from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.errors import Failure, Skip, describe
from tiny_ci.modules.selinux import REBOOT_FLAG
from tiny_ci.state import units

FLAGS = {"poweroff": "-P", "reboot": "-r", "halt": "-H"}
TOPIC = "power state"
SECONDS_FOR_CONDITION = 600


class Settings(NamedTuple):
    mode: str
    minutes: int
    message: str
    condition: list[str]


def parse(config: Config, problems: Problems) -> Settings | None:
    given = config["power_state"].only("mode", "delay", "message", "timeout", "condition")
    if not given.is_mapping:
        return None
    delay, condition = given["delay"].line("now").lower(), given["condition"]
    if not re.fullmatch(r"now|\+?[0-9]{1,6}", delay):
        problems.error(given["delay"], "must be 'now' or a number of minutes")
    given["timeout"].seconds(0)  # how long cloud-init waits for its own end
    settings = Settings(
        given["mode"].required().choice(FLAGS),
        int(delay) if given.ok and delay != "now" else 0,
        given["message"].text().strip(),
        condition.argv() if condition.as_flag is None else [],
    )
    return settings if given.ok and condition.as_flag is not False else None


def run(settings: Settings, context: Context) -> None:
    host = context.host
    if not context.mode.changes_power or not context.mode.runs_commands:
        raise Skip("only a boot or `single` changes the power state")
    if context.mode.unattended and context.recall(TOPIC):
        raise Skip("it has been done once for this instance")
    if _inherits_selinux_condition(settings, context):
        settings = settings._replace(condition=[])
    detail = "at the end, if the condition holds" if settings.condition else "at the end"
    if host.live:
        host.changed("power state", settings.mode, detail)
        context.at_end(lambda: _fire(settings, context))
    else:
        host.run(["shutdown"], change=("power state", settings.mode, detail))


def _inherits_selinux_condition(settings: Settings, context: Context) -> bool:
    """Merged into Amazon Linux's own power_state, the user's would never fire."""
    image, merged = context.image_config["power_state"], context.config["power_state"]
    is_inherited = (
        image["condition"].value == merged["condition"].value and image.value != merged.value
    )
    return is_inherited and REBOOT_FLAG in " ".join(settings.condition)


def _fire(settings: Settings, context: Context) -> None:
    host = context.host
    try:
        if settings.condition and not _holds(settings.condition, context):
            return
        if context.mode.unattended:
            _record(settings, context)
        when = f"+{settings.minutes}" if settings.minutes else "now"
        if settings.minutes or host.which("shutdown"):
            message = filter(None, [settings.message])
            host.run(["shutdown", FLAGS[settings.mode], "--", when, *message])
        else:
            host.run(["systemctl", settings.mode])
        host.discard(units.REBOOT)  # another module's request for a reboot is met too
    except (Failure, OSError) as error:
        raise Failure(f"{context.name}: no {settings.mode}: {describe(error)}") from None


def _holds(condition: list[str], context: Context) -> bool:
    env = {"INSTANCE_ID": context.record.instance_id}
    code = context.host.tool(condition, env=env, timeout=SECONDS_FOR_CONDITION).code
    context.log(f"{context.name}: the condition exited with {code}")
    if code not in (0, 1):
        context.warn(f"the condition exited with {code}, so nothing is done; exit with 0 or 1")
    return code == 0


def _record(settings: Settings, context: Context) -> None:
    """Unless this reaches a disk, every boot would end the same way."""
    host, folder = context.host, context.folder
    hint = "set system_info.paths.cloud_dir to a writable place on a disk"
    unstored = Failure("the state cannot be stored, so every boot would repeat it", hint)
    if context.state_is_lost_at_reboot:
        raise unstored
    if not host.is_dir(folder):  # a script has run `clean`, to bake an image
        if settings.mode == "reboot":
            raise Failure("the state was cleaned, so every boot would repeat it", "use poweroff")
        return
    try:
        context.remember(TOPIC, "", settings.mode)
        context.commit()
        host.flush_names(folder)
    except OSError:
        raise unstored from None
