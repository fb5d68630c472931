"""Login shells. No SSH server lets in a user whose shell is missing."""

from __future__ import annotations

from tiny_ci.engine.context import Context
from tiny_ci.host.accounts import accounts, user_db
from tiny_ci.host.accounts.account_tools import NewUser
from tiny_ci.support import logins
from tiny_ci.support.ssh import host_keys

FALLBACK, LIST = "/bin/sh", "/etc/shells"
NO_LOGIN = ("nologin", "false", "true")
RESTRICTED = (*NO_LOGIN, "git-shell", "rbash", "rksh", "rzsh", "rssh", "rush", "lshell", "scponly")
TOPIC = "shell"  # this note names a shell that was missing when its user was made


def is_restricted(shell: str) -> bool:
    """Whether /bin/sh in its place would let the user do more than was meant."""
    return shell.rpartition("/")[2] in RESTRICTED


def for_now(user: NewUser, context: Context) -> str:
    """The shell to give the user. A package or a command of this run may still bring it."""
    host, program = context.host, user.shell.rpartition("/")[2]
    if program in ("", *NO_LOGIN) or not host.which(FALLBACK):
        return user.shell
    if host.which(user.shell):
        _list_for_dropbear(user.shell, context)
    elif is_restricted(user.shell):
        if program.partition("-")[0] not in str(context.config["packages"].value):
            context.warn(f"{user.name} cannot log in until {user.shell} is installed")
    elif context.mode.resumes or program in str(context.config["packages"].value):
        context.remember(TOPIC, user.name, user.shell)
    else:
        _tell(user.name, user.shell, context)
        return FALLBACK
    return user.shell


def settle(context: Context, name: str, may_still_come: bool) -> None:
    """At the end of a boot, give the user the wanted shell if it has come, and else /bin/sh."""
    host, wanted = context.host, context.recall(TOPIC, name)
    account, has_come = user_db.find(host, name), host.which(wanted)
    if account and account.shell in (wanted, FALLBACK):
        shell = wanted if has_come else FALLBACK
        _list_for_dropbear(shell, context)
        accounts.change_user(host, NewUser(name, shell=shell))
        logins.note(context, f"account {name}", (account.gecos, shell))
        if not has_come:
            _tell(name, wanted, context)
    if has_come or not may_still_come:
        context.remember(TOPIC, name, None)


def _tell(name: str, shell: str, context: Context) -> None:
    context.notice(f"{shell} is not in this image, so {name} gets {FALLBACK}")


def _list_for_dropbear(shell: str, context: Context) -> None:
    """Dropbear refuses a user whose shell is not listed."""
    text = context.host.text(LIST) or f"{FALLBACK}\n"
    if shell not in text.split() and not host_keys.for_openssh(context.host):
        context.host.write(LIST, f"{text.rstrip()}\n{shell}\n")
