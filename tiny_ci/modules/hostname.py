"""set_hostname and update_hostname: name the machine, unless an administrator has renamed it."""

from __future__ import annotations

from typing import NamedTuple

from tiny_ci import table
from tiny_ci.config.problems import Problems
from tiny_ci.config.stack import Layer, picked, stack
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.errors import ConfigError, Skip
from tiny_ci.host import Host, kernel
from tiny_ci.state import codec
from tiny_ci.support import host_names
from tiny_ci.support.host_names import FILE

LONGEST = 64  # the kernel's limit


class Settings(NamedTuple):
    given: host_names.Given
    preserve: bool
    create_file: bool
    prefer_fqdn: bool | None


def parse(config: Config, problems: Problems) -> Settings:
    preference = config["prefer_fqdn_over_hostname"]
    return Settings(
        host_names.read(config),
        config["preserve_hostname"].flag(),
        config["create_hostname_file"].flag(True),
        preference.flag() if preference.given else None,
    )


def merge(given: Layer, stored: Layer) -> Layer:
    return stack(given, picked(stored, table.HOST_NAME))


def run(settings: Settings, context: Context) -> None:
    if settings.preserve:
        raise Skip("preserve_hostname is set")
    short, fqdn = host_names.names(settings.given, context.record)
    if not short or not context.record.whole:
        raise Skip("nothing gives a host name")
    name = fqdn if _prefers_fqdn(settings, context) and len(fqdn) <= LONGEST else short
    if len(name) > LONGEST:
        raise ConfigError(f"the host name is over the limit of {LONGEST} characters", "shorten it")
    asked = {"fqdn": fqdn, "hostname": short}
    if _is_ours_to_set(name, asked, context):
        data = context.layout.data
        if _set(name, settings.create_file, context.host):
            _flush_if_on_another_disk(context.host, data)
        # A name that was given by hand is an administrator's choice, so later boots leave it.
        if context.mode.is_stored:
            context.write_state(f"{data}/previous-hostname", f"{name}\n")
            if context.name == "set_hostname":
                context.write_state(f"{data}/set-hostname", codec.dumps(asked) + "\n")


def _is_ours_to_set(name: str, asked: dict[str, str], context: Context) -> bool:
    host, data = context.host, context.layout.data
    current = host_names.stored_name(host)
    # cloud-init's semaphore says that it has named this instance; its record may differ from ours.
    is_named = context.mode.resumes and context.mode.is_own and context.is_closed
    if current in ("", name) or context.name == "update_hostname" or is_named:
        return current in ("", name, host.text(f"{data}/previous-hostname").strip())
    if not context.mode.resumes or not host.exists(f"{data}/set-hostname"):
        return True
    # A damaged record is no reason to undo an administrator's choice.
    return codec.loads(host.text(f"{data}/set-hostname")) not in (None, asked)


def _set(name: str, create_file: bool, host: Host) -> bool:
    changed = False
    if create_file or host.exists(FILE):
        comments = [line for line in host.text(FILE).splitlines() if line.startswith("#")]
        changed = host.write(FILE, "\n".join([*comments, name, ""]), 0o644)
    kernel.set_host_name(host, name)
    return changed


def _flush_if_on_another_disk(host: Host, state: str) -> None:
    """If a power cut kept our record but the old name, that would pass for an administrator's."""
    if len({info.st_dev for info in map(host.stat, ("/etc", state)) if info}) > 1:
        host.flush()


def _prefers_fqdn(settings: Settings, context: Context) -> bool:
    if settings.prefer_fqdn is not None:
        return settings.prefer_fqdn
    # A `hostname` that the user typed must not lose to the datasource's FQDN.
    hostname, fqdn = settings.given
    is_own = fqdn or "." in hostname or not hostname
    return context.family == "redhat" and bool(is_own)
