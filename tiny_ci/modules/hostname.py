"""set_hostname and update_hostname: name the machine, unless an administrator has renamed it."""

from __future__ import annotations

from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.engine.session import APPLY, BOOT
from tiny_ci.errors import ConfigError, Skip
from tiny_ci.host import Host, kernel
from tiny_ci.state import codec

FILE = "/etc/hostname"
LONGEST = 64  # the kernel's limit
RULE = "use letters, digits, dots and dashes, and start with a letter or digit"


class Settings:
    def __init__(self, config: Config, problems: Problems) -> None:
        self.hostname = _name(config["hostname"], problems)
        self.fqdn = _name(config["fqdn"], problems)
        if not self.fqdn and config["hostname"].text().strip().endswith("."):  # it is complete
            self.fqdn, self.hostname = self.hostname, ""
        self.preserve = config["preserve_hostname"].flag()
        self.create_file = config["create_hostname_file"].flag(True)
        preference = config["prefer_fqdn_over_hostname"]
        self.prefer_fqdn = preference.flag() if preference.given else None

    def __repr__(self) -> str:
        return repr(vars(self))


def parse(config: Config, problems: Problems) -> Settings:
    return Settings(config, problems)


def names(settings: Settings, context: Context) -> tuple[str, str]:
    """The short name and the FQDN; both empty if nothing names the machine."""
    if settings.fqdn:
        return settings.hostname or settings.fqdn.partition(".")[0], settings.fqdn
    if "." in settings.hostname:
        return settings.hostname.partition(".")[0], settings.hostname
    offered = context.record.hostname.rstrip(".").removesuffix(".localdomain")
    if offered.count(".") == 3 and offered.replace(".", "").isdigit():
        offered = "ip-" + offered.replace(".", "-")
    if offered and not _is_name(offered):
        if not settings.hostname:
            raise ConfigError("the datasource's local-hostname is no host name", RULE)
        offered = ""
    return settings.hostname or offered.partition(".")[0], offered or settings.hostname


def stored_name(host: Host) -> str:
    lines = (line.strip() for line in host.text(FILE).splitlines())
    return next((line for line in lines if line and not line.startswith("#")), "")


def run(settings: Settings, context: Context) -> None:
    if settings.preserve:
        raise Skip("preserve_hostname is set")
    short, fqdn = names(settings, context)
    if not short or not context.record.whole:
        raise Skip("nothing gives a host name")
    name = fqdn if _prefers_fqdn(settings, context) and len(fqdn) <= LONGEST else short
    if len(name) > LONGEST:
        raise ConfigError(f"the host name is over the limit of {LONGEST} characters", "shorten it")
    asked = {"fqdn": fqdn, "hostname": short}
    if _is_ours_to_set(name, asked, context):
        if _set(name, settings.create_file, context.host):
            _flush_if_apart(context.host, context.layout.data)
        # A name that was given by hand is an administrator's choice, so later boots leave it.
        if context.cause != APPLY and not context.session.given:
            context.keep_state(f"{context.layout.data}/previous-hostname", f"{name}\n")
            if context.name == "set_hostname":
                context.keep_state(f"{context.layout.data}/set-hostname", codec.dumps(asked) + "\n")


def _is_ours_to_set(name: str, asked: dict[str, str], context: Context) -> bool:
    host, data = context.host, context.layout.data
    current = stored_name(host)
    # cloud-init's semaphore says that it has named this instance; its record may differ from ours.
    is_named = context.cause == BOOT and context.ledger.is_finished(context.name)
    is_named = is_named and not context.session.given
    if current in ("", name) or context.name == "update_hostname" or is_named:
        return current in ("", name, host.text(f"{data}/previous-hostname").strip())
    if context.cause != BOOT or not host.exists(f"{data}/set-hostname"):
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


def _flush_if_apart(host: Host, state: str) -> None:
    """If a power cut kept our record but the old name, that would pass for an administrator's."""
    if len({info.st_dev for info in map(host.stat, ("/etc", state)) if info}) > 1:
        host.flush()


def _prefers_fqdn(settings: Settings, context: Context) -> bool:
    if settings.prefer_fqdn is not None:
        return settings.prefer_fqdn
    # A `hostname` that the user typed must not lose to the datasource's FQDN.
    is_own = settings.fqdn or "." in settings.hostname or not settings.hostname
    return context.family == "redhat" and bool(is_own)


def _is_name(name: str) -> bool:
    return name[:1].isalnum() and name.isascii() and all(c.isalnum() or c in "._-" for c in name)


def _name(value: Config, problems: Problems) -> str:
    name = value.text().strip().rstrip(".")
    if name and not _is_name(name):
        problems.error(value, f"is no host name; {RULE}")
        return ""
    return name
