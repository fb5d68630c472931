"""ssh: this instance's host keys, and the keys that may log in."""

from __future__ import annotations

from typing import NamedTuple

from tiny_ci.config.problems import Problems
from tiny_ci.config.stack import Layer, picked, stack
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.errors import Failure
from tiny_ci.host import Host, distro, services
from tiny_ci.support import user_entries
from tiny_ci.support.ssh import authorized_keys, host_keys, keygen, sshd
from tiny_ci.support.ssh.host_keys import DROPBEAR_KEYS, OPENSSH_KEYS


class Settings(NamedTuple):
    host_keys: host_keys.Wanted
    delete_old: bool
    keys: tuple[str, ...]
    with_datasource_keys: bool
    root_options: str
    default_user: str
    roots_own_keys: tuple[str, ...]
    enable: bool


def parse(config: Config, problems: Problems) -> Settings:
    users, default = user_entries.users_and_default(config)
    publish = config["ssh_publish_hostkeys"].only("enabled", "blacklist")
    if publish.given and publish["enabled"].flag(True):
        problems.notice(publish, "acts only on GCE; elsewhere, host keys go to the console alone")
    config["ssh_quiet_keygen"].flag()  # ssh-keygen is always quiet here
    options = config["disable_root_opts"].line(authorized_keys.REDIRECT)
    return Settings(
        host_keys.read(config),
        config["ssh_deletekeys"].flag(True),
        authorized_keys.read(config["ssh_authorized_keys"]),
        config["allow_public_ssh_keys"].flag(True),
        options if config["disable_root"].flag(True) else "",
        default,
        tuple(key for user in users if user.name == "root" for key in user.keys),
        config["enable_ssh"].flag(),
    )


def merge(given: Layer, stored: Layer) -> Layer:
    without_datasource = {"allow_public_ssh_keys": False}  # its keys are not in the file
    return stack(given, without_datasource, picked(stored, "disable_root disable_root_opts"))


def run(settings: Settings, context: Context) -> None:
    for entry in _servers(context.host) if context.mode.makes_host_keys else ():
        context.attempt(entry, _give_host_keys, (entry, settings.host_keys, settings.delete_old))
    _give_keys(settings, context)
    if settings.enable:
        context.attempt("enable_ssh", _enable, context.config["system_info"]["ssh_svcname"].word())
    if distro.is_raspberry_pi_os(context.host, context.distro):
        from tiny_ci.support import wizard

        wizard.dismiss(context)


def _enable(service: str, context: Context) -> None:
    """A socket and a service would compete for the port, so one that is enabled stays alone."""
    host = context.host
    names = (service.removesuffix(".service"), "ssh", "sshd", "dropbear")
    units = [f"{name}.{kind}" for name in names for kind in ("service", "socket")]
    units = [unit for unit in units if services.is_installed(host, unit)]
    if not units:
        raise Failure("no SSH server is installed, or it is masked", "add one to the image")
    enabled = [unit for unit in units if services.is_enabled(host, unit)]
    unit = min(enabled, key=lambda each: each.endswith(".service"), default=units[0])
    services.enable(host, unit)
    if services.is_booted(host):
        services.start(host, unit)


def _give_keys(settings: Settings, context: Context) -> None:
    given = context.record.public_keys if settings.with_datasource_keys else []
    offered = [line for text in given for line in text.splitlines() if line.strip()]
    keys = tuple(filter(authorized_keys.parse_line, (*offered, *settings.keys)))
    if len(keys) < len(offered) + len(settings.keys):
        context.warn("one of the datasource's public-keys is no SSH public key, and is left out")
    if not keys:
        return
    user = settings.default_user
    if user:
        _authorize(user, keys, "", context)
    elif settings.root_options:
        context.notice("'users' leaves out 'default', so no account takes the instance's keys")
    if user != "root":
        own = {key.blob for key in map(authorized_keys.parse_line, settings.roots_own_keys) if key}
        others = tuple(key for key in keys if not own.intersection(key.split()))
        options = authorized_keys.redirection(settings.root_options, user or "NONE", "root")
        if others:
            _authorize("root", others, options, context)


def _authorize(name: str, keys: tuple[str, ...], options: str, context: Context) -> None:
    authorized_keys.restore_added(name, context)
    wanted = (name, keys, options)
    context.attempt(f"keys of {name}", authorized_keys.install, wanted, authorized_keys.state)


def _servers(host: Host) -> list[str]:
    wanted = {OPENSSH_KEYS: host_keys.for_openssh, DROPBEAR_KEYS: host_keys.for_dropbear}
    return [entry for entry, is_wanted in wanted.items() if is_wanted(host)]


def _give_host_keys(wanted: tuple[str, host_keys.Wanted, bool], context: Context) -> None:
    entry, keys, delete_old = wanted
    replace, make_missing = keygen.replace, keygen.make_missing
    if entry == DROPBEAR_KEYS:
        from tiny_ci.support.ssh import dropbear_setup

        replace, make_missing = dropbear_setup.replace, dropbear_setup.make_missing
    if not context.mode.resumes:
        make_missing(keys, context)
        return
    # The module may run again, but an instance gets its keys only once.
    has_own = context.recall("host keys", entry) or context.is_closed
    if context.mode.new_root and not keys.given:
        has_own = keygen.restore(entry, context)
        if not has_own:
            context.notice(f"no {entry} were kept with the state, so this root has its own")
    if keys.given or (delete_old and not has_own):
        replace(keys, context, delete_old)
    else:
        make_missing(keys, context)
    context.remember("host keys", entry, "made")
    for path, kind in host_keys.paths(context.host, keys).items() if keys.given else ():
        if f"{kind}_certificate" in keys.given and entry == DROPBEAR_KEYS:
            context.warn(f"ssh_keys.{kind}_certificate is ignored by Dropbear, which takes none")
        elif f"{kind}_certificate" in keys.given and context.host.exists(f"{path}-cert.pub"):
            sshd.add_certificate(context, f"{path}-cert.pub")
