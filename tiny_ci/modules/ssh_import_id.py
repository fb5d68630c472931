"""ssh_import_id: authorize the keys that people have published on GitHub or Launchpad."""

from __future__ import annotations

from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.errors import Failure, Transient
from tiny_ci.host import distro
from tiny_ci.host.accounts import user_db
from tiny_ci.support import logins, user_entries
from tiny_ci.support.ssh import authorized_keys

PROGRAM = "ssh-import-id"
SECONDS, TRIES = 60, 2


def parse(config: Config, problems: Problems) -> list[tuple[str, str]] | None:
    """Each user's name with each of their ids."""
    users, default = user_entries.users_and_default(config)
    wanted = [(user.name, one) for user in users for one in user.import_ids]
    shared = config["ssh_import_id"]
    ids = shared.words()
    if default:
        wanted += [(default, one) for one in ids]
    elif ids:
        problems.warn(shared, "is for the default user, and 'users' leaves that one out")
    return list(dict.fromkeys(wanted)) or None


def waits(wanted: list[tuple[str, str]], context: Context) -> bool:
    return bool(context.host.which(PROGRAM))


def run(wanted: list[tuple[str, str]], context: Context) -> None:
    if context.host.dry:
        _claim_imported(wanted, context)
    if not waits(wanted, context):
        context.warn(f"no key is imported, because {PROGRAM} is not installed; add it to the image")
        return
    for name, identity in wanted:
        entry = f"{identity} for {name}"
        if context.mode.keeps_edits and context.recall(logins.TOPIC, entry):
            why = "there is no record of which were revoked"
            context.notice(f"only `apply --restore` imports the keys of {entry} again: {why}")
        else:
            context.attempt(entry, _import, (name, identity))
    if distro.is_raspberry_pi_os(context.host, context.distro):
        from tiny_ci.support import wizard

        wizard.dismiss(context)


def _claim_imported(wanted: list[tuple[str, str]], context: Context) -> None:
    """A dry run fetches nothing, but knows the keys of an earlier import by their comment."""
    for name, identity in wanted:
        if account := user_db.find(context.host, name):
            path = authorized_keys.path_for(context.host, account)
            tags = (f"# {PROGRAM} {identity}", f"# {PROGRAM} lp:{identity}")
            keys = authorized_keys.keys_in(context.host, path)
            imported = [f"{path} {key.blob}" for key in keys if key.comment.endswith(tags)]
            with context.making(authorized_keys.KEY, imported):
                pass


def _import(wanted: tuple[str, str], context: Context) -> None:
    (name, identity), host = wanted, context.host
    host.require_running()
    if logins.was_removed(context, name):
        return
    if context.has_survived(authorized_keys.path_for(host, user_db.require(host, name))):
        return
    argv = [PROGRAM, "-o", "-", identity]  # it only prints, so that we write what differs
    if host.dry:
        host.run(argv)
        return
    for _ in range(TRIES):
        if not (result := host.query(argv, SECONDS)).code:
            break
    else:
        is_unknown = "not found" in result.err.lower() or "=404" in result.err
        raise (Failure if is_unknown else Transient)(str(result.failure(PROGRAM)))
    keys = tuple(line for line in result.out.splitlines() if authorized_keys.parse_line(line))
    if not keys:
        raise Failure("no key is published under that id", "check its spelling")
    authorized_keys.install((name, keys, ""), context)
    context.remember(logins.TOPIC, f"{identity} for {name}", None)
