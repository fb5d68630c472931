"""package_update_upgrade_install: refresh, upgrade, install, and reboot if that calls for it."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.errors import ConfigError, Failure, ShuttingDown, Skip, Transient
from tiny_ci.host.fs.change import Change
from tiny_ci.host.packages import package_db
from tiny_ci.host.packages.managers import Packages, find_manager
from tiny_ci.modules import snap
from tiny_ci.state.ledger import RETRY
from tiny_ci.support import provision

REBOOT_FLAGS = ("/run/reboot-required", "/run/reboot-needed")
Names = list[tuple[str, str]]  # each with its version, or a snap's flags


class Settings(NamedTuple):
    update: bool
    upgrade: bool
    reboot: bool
    plain: Names
    apt: Names
    snaps: Names


def parse(config: Config, problems: Problems) -> Settings | None:
    update, upgrade = _flag(config, "update"), _flag(config, "upgrade")
    settings = Settings(update, upgrade, _flag(config, "reboot_if_required"), [], [], [])
    for item in config["packages"].items():
        if item.is_mapping and ("apt" in item or "snap" in item):
            item.only("apt", "snap")
            settings.apt.extend(name for one in item["apt"].items() for name in _names(one))
            settings.snaps.extend(name for one in item["snap"].items() for name in _snap(one))
        else:
            settings.plain.extend(_names(item))
    has_work = update or upgrade or settings.plain or settings.apt or settings.snaps
    return settings if has_work else None


def _flag(config: Config, name: str) -> bool:
    old = config[f"apt_{name}"]
    if old.given:
        config.problems.notice(old, f"is an old spelling of package_{name}")
    return old.flag() | config[f"package_{name}"].flag()


def _names(item: Config) -> Names:
    if item.is_mapping or (item.is_list and len(item.value) not in (1, 2)):
        item.problems.error(item, "must be a package's name, or [name, version]")
        return []
    if item.is_list:
        name, version = [*(part.word() for part in item.items()), ""][:2]
        return [(name, version)] if name and item.ok else []
    # A dnf group or an apt pattern may hold blanks: `@Development Tools`, `?section(x) !~nfoo`.
    if item.line().startswith(("@", "?", "~", "!", "(")):
        return [(item.line(), "")]
    return [(name, "") for name in item.words()] if item.ok else []


def _snap(item: Config) -> Names:
    words = " ".join(item.lines()).split()
    if words and words[0].startswith("-"):
        item.problems.error(item, "must be a snap's name, or [name, flag]")
    return [(words[0], " ".join(words[1:]))] if words and item.ok else []


def run(settings: Settings, context: Context) -> None:
    names = settings.plain + settings.apt
    if settings.apt and context.family != "debian":
        names = settings.plain
        context.fail("apt", ConfigError("this image does not use apt", "list the names directly"))
    if not names and not settings.snaps and not find_manager(context.host, context.family):
        raise Skip("this image has no package manager")
    with context.host.watching() as changes:
        if names or settings.update or settings.upgrade:
            _use_manager(settings, names, context)
        for name, flags in settings.snaps:
            action = partial(snap.install, context, name, flags)
            provision.attempt(context, f"snap {name}", action, flags)
    if names and "mounts" in context.config:
        from tiny_ci.support import mounting

        mounting.mount_waiting(context)
    if settings.reboot and (settings.upgrade or names or settings.snaps):
        _reboot_if_required(context, changes)


def _use_manager(settings: Settings, names: Names, context: Context) -> None:
    manager = provision.manager(context)
    if settings.update:
        provision.attempt(context, "update", manager.refresh, True)
    if settings.upgrade:
        provision.attempt(context, "upgrade", partial(_upgrade, manager, context), True)
    if names:
        action = partial(_install, manager, names, settings.apt, context)
        provision.attempt(context, "install", action, names)
        if context.state("install") == RETRY:
            context.lacks(manager.missing(names))
        if context.mode.new_root and context.is_off_root("/var/lib"):
            context.attempt("files", _check_files, [name for name, _ in names])


def _upgrade(manager: Packages, context: Context) -> None:
    verb = context.config["system_info"]["apt_get_upgrade_subcommand"].word()
    manager.upgrade(verb if context.family == "debian" else "")
    if context.distro == "ubuntu":
        snap.refresh(context)
    if manager.refresh_failure and not context.has_failed:  # old indexes hide upgrades
        raise manager.refresh_failure


def _check_files(names: list[str], context: Context) -> None:
    """With /var on the data partition, the list of packages describes an earlier root."""
    if lacking := package_db.without_files(context.host, names):
        text = f"this root lacks the files of {', '.join(lacking)}, though /var/lib lists them"
        raise Failure(text, "keep the package database on the root, or put them in the image")


def _install(manager: Packages, names: Names, only_apt: Names, context: Context) -> None:
    try:
        manager.install(names)
    except Failure as failure:
        host = context.host
        if isinstance(failure, Transient) or context.distro != "ubuntu" or not host.which("snap"):
            raise
        # On Ubuntu, a plain name that apt does not know may be a snap's.
        left = manager.missing(names)
        plain = [name for name in left if (name, "") in names and (name, "") not in only_apt]
        unknown = [name for name in plain if host.query(["apt-cache", "show", name]).code]
        for name in unknown:
            action = partial(snap.install, context, name)
            provision.attempt(context, f"snap {name}", action, "")
        if unknown != left:
            raise


def _reboot_if_required(context: Context, changes: list[Change]) -> None:
    host = context.host
    if not host.live or not any(host.exists(flag) for flag in REBOOT_FLAGS):
        return
    reboot = partial(host.run, ["systemctl", "reboot", "--no-block"])
    if context.mode.new_root:
        context.notice("a reboot is required, but left out: the update is not marked good yet")
    elif not context.mode.resumes:
        if changes:
            context.at_end(reboot)
    elif context.state_is_lost_at_reboot:
        context.warn("a reboot is required, but left out: with no lasting state it could loop")
    elif context.recall("package reboot"):
        context.notice("a reboot is required, but packages reboot an instance only once")
    else:
        for change in changes:  # the runner never gets to log them
            context.log(f"  {change!r}")
        context.remember("package reboot", "", "done")
        context.commit()
        context.say("Rebooting, as the packages require; the rest runs on the next boot")
        reboot()
        raise ShuttingDown
