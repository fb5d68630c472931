"""The users whose keys a platform manages: their accounts, sudo and keys follow it at each boot.

What we put in place is noted in the machine's ledger, so a copy of the disk follows its own
platform too. Anything without such a note is the owner's, or the user-data's.
"""

from __future__ import annotations

import time

from tiny_ci.engine.context import Context
from tiny_ci.engine.run import Run
from tiny_ci.host import Host
from tiny_ci.host.accounts import account_files, accounts, user_db
from tiny_ci.host.accounts.account_tools import NewUser
from tiny_ci.record import Record
from tiny_ci.state import roots
from tiny_ci.state.ledger import BAKED, MADE, NOTE, Key, Ledger
from tiny_ci.support import logins, same_ids, secret_files, sudoers, user_entries
from tiny_ci.support.ssh import authorized_keys
from tiny_ci.support.ssh.authorized_keys import KEY
from tiny_ci.upgrade import origins
from tiny_ci.upgrade.origins import FOLLOWED

SUDO_FILE, SUDO_RULE = f"{sudoers.FOLDER}/91-platform-users", "ALL=(ALL:ALL) NOPASSWD:ALL"
LONGEST_NAME, NOBODY = 32, 65534


def follow(run: Run) -> None:
    context = Context(run, "ssh-keys")
    listed = {user.name: user for user in user_entries.read(run.settings()).users}
    lines: dict[str, dict[str, str]] = {}  # by user and key
    for name, keys in _offered(context).items():
        if refusal := _refusal(name, name in listed, context):
            context.notice(f"the keys of {name!r} are left out: {refusal}")
        elif context.attempt(f"user {name}", lambda who, _: _make_account(who, run, context), name):
            lines[name] = keys
    files = {_path(context.host, name): name for name in lines}
    wanted = {
        f"{at} {key}": line for at, name in files.items() for key, line in lines[name].items()
    }
    for subject, note in _noted(run, KEY.name).items():
        if wanted.get(subject) != note.partition("\n")[0]:
            context.attempt("a removed key", lambda old, _: _withdraw(old, run), subject)
    for name, keys in lines.items():
        context.attempt(f"keys of {name}", lambda new, _: _add(*new, run, context), (name, keys))
    # A config that speaks of a user's sudo has the last word.
    settled = {name for name, user in listed.items() if user.is_default or "sudo" in user.stated}
    admins = sorted(lines.keys() - settled - {"root"})
    context.attempt("sudo rules", lambda names, _: _grant(names, run, context), admins)


def _offered(context: Context) -> dict[str, dict[str, str]]:
    config = context.config
    if not config["allow_public_ssh_keys"].flag(True):
        return {}
    default = user_entries.default_name(config)
    aliases = ("", context.image_config["system_info"]["default_user"]["name"].line())
    found: dict[str, dict[str, str]] = {}
    for user, line, expiry in context.record.user_keys or ():
        name = default if default and user in aliases else user
        if not (key := authorized_keys.parse_line(line)):
            context.notice(f"a key of {name!r} is no SSH public key, and is left out")
        elif name and (expiry is None or expiry > time.time()):
            found.setdefault(name, {}).setdefault(key.blob, str(key))
    return found


def _refusal(name: str, is_listed: bool, context: Context) -> str:
    if not user_entries.NAME.fullmatch(name) or len(name) > LONGEST_NAME:
        return "that is no account name"
    account = user_db.find(context.host, name)
    if name == "root":
        return "set disable_root: false" if context.config["disable_root"].flag(True) else ""
    if is_listed:
        return "" if account else "the config's account of that name is not there"
    is_system = account and (account.uid < _first_uid(context.host) or account.uid == NOBODY)
    return "that is a system account" if is_system else ""


def _first_uid(host: Host) -> int:
    given = user_db.login_defs(host).get("UID_MIN", "")
    return int(given) if given.isdecimal() else origins.FIRST_UID


def _make_account(name: str, run: Run, context: Context) -> None:
    host = context.host
    account_files.require_privilege(host)
    if not logins.is_unfinished(context, name):
        return
    user = NewUser(name, shell="/bin/bash" if host.exists("/bin/bash") else "/bin/sh")
    user = same_ids.for_user(user, context) if roots.NEW in run.instance.ledger.notes else user
    make = accounts.finish_user if context.recall(logins.MAKING, name) else accounts.add_user
    context.remember_now(logins.MAKING, name, "started")
    try:
        with context.making(logins.ACCOUNT, [name]):
            make(host, user)
    except Exception:
        if not user_db.find(host, name):  # so an account made by hand later is not ours
            context.remember(logins.MAKING, name, None)
        raise
    context.remember(logins.MAKING, name, None)
    _note(run, (logins.ACCOUNT.name, name), "")


def _add(name: str, keys: dict[str, str], run: Run, context: Context) -> None:
    host, path, ledger = context.host, _path(context.host, name), run.instance.ledger
    there, noted = _lines(host, path), _noted(run, KEY.name)
    memory = Ledger(host, context.layout.memory)
    new, ours = [], []
    for blob, line in keys.items():
        thing = KEY.name, f"{path} {blob}"
        is_made, is_baked = thing in ledger.made, (BAKED, " ".join(thing)) in ledger.notes
        is_earlier_seeds = not is_made and memory.notes.get((origins.GIVEN_BY, " ".join(thing)))
        if blob not in there or (is_earlier_seeds and thing[1] not in noted):
            new.append(blob)
        elif thing[1] in noted or (is_made and not is_baked and there[blob] == line):
            ours.append(blob)  # the ssh module installs the default user's first keys
    if new:
        authorized_keys.install((name, tuple(keys[blob] for blob in new), ""), context)
        there = _lines(host, path)
    with context.making(KEY, [f"{path} {blob}" for blob in ours]):
        for blob in (*new, *ours):
            if blob in there and (blob in new or f"{path} {blob}" not in noted):
                _note(run, (KEY.name, f"{path} {blob}"), f"{keys[blob]}\n{there[blob]}")


def _withdraw(subject: str, run: Run) -> None:
    """Remove the line that we wrote, unless the config gives that key too."""
    host, instance, (path, _, blob) = run.machine.host, run.instance, subject.rpartition(" ")
    written = _noted(run, KEY.name)[subject].partition("\n")[2]
    without_keys = Record.restore({**vars(instance.record), "public_keys": []})
    given = origins.given(run.machine, instance._replace(record=without_keys))
    of_root = _path(host, "root")
    places = {path: written}
    is_copy = (KEY.name, f"{of_root} {blob}") in instance.ledger.made  # the ssh module made it
    if is_copy and f"{of_root} {blob}" not in _noted(run, KEY.name) and not _is_offered(blob, run):
        places[of_root] = _lines(host, of_root).get(blob, "")
    for place, line in places.items():
        thing = KEY.name, f"{place} {blob}"
        if thing not in given and (BAKED, " ".join(thing)) not in instance.ledger.notes:
            rows = host.text(place).splitlines(keepends=True)
            if old := next((r for r in rows if str(authorized_keys.parse_line(r)) == line), ""):
                rows.remove(old)
                secret_files.keep_text(host, place, "".join(rows))
            instance.ledger.set(MADE, thing, None)
    _note(run, (KEY.name, subject), None)


def _is_offered(blob: str, run: Run) -> bool:
    keys = _offered(Context(run, "ssh-keys"))
    return blob in keys.get(user_entries.default_name(run.settings()), ())


def _grant(names: list[str], run: Run, context: Context) -> None:
    host, kind = context.host, sudoers.RULES
    subjects = {f"{name} {SUDO_FILE}" for name in names}
    for name in sudoers.named(host, SUDO_FILE):
        if (subject := f"{name} {SUDO_FILE}") not in subjects and kind.undo:
            kind.undo(host, subject, SUDO_FILE)
            run.instance.ledger.set(MADE, (kind.name, subject), None)
            _note(run, (kind.name, subject), None)
    if names:
        sudoers.write(dict.fromkeys(names, (SUDO_RULE,)), context, SUDO_FILE)
        for subject in sorted(subjects):
            _note(run, (kind.name, subject), "")
        if not host.which("sudo"):
            context.notice("sudo is not installed, so these users cannot become root")


def _path(host: Host, name: str) -> str:
    return authorized_keys.path_for(host, user_db.require(host, name))


def _lines(host: Host, path: str) -> dict[str, str]:
    return {key.blob: str(key) for key in reversed(authorized_keys.keys_in(host, path))}


def _note(run: Run, thing: Key, value: str | None) -> None:
    run.instance.once_ledger.set(NOTE, (FOLLOWED, " ".join(thing)), value)


def _noted(run: Run, kind: str) -> dict[str, str]:
    """By subject. A key's note has the platform's line, and then the line that was written."""
    notes = run.instance.once_ledger.notes.items()
    found = ((name.partition(" "), value) for (topic, name), value in notes if topic == FOLLOWED)
    return {subject: value for (each, _, subject), value in found if each == kind}
