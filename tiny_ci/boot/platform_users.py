"""The users whose keys a platform manages: their accounts, sudo and keys follow it at each boot.

What we put in place is noted in the machine's ledger, so a copy of the disk follows its own
platform too. Anything without such a note is the owner's, or the user-data's.
"""

from __future__ import annotations

import time
from typing import NamedTuple

from tiny_ci.engine.context import Context
from tiny_ci.engine.run import Run
from tiny_ci.host import Host
from tiny_ci.host.accounts import account_files, accounts, user_db
from tiny_ci.host.accounts.account_tools import NewUser
from tiny_ci.state import roots
from tiny_ci.state.ledger import BAKED, FOLLOWED, MADE, NOTE, Key, Ledger
from tiny_ci.state.originals import FIRST_UID
from tiny_ci.support import access, logins, same_ids, secret_files, sudoers, user_entries
from tiny_ci.support.ssh import authorized_keys
from tiny_ci.support.ssh.authorized_keys import KEY
from tiny_ci.upgrade import origins

SUDO_FILE, SUDO_RULE = f"{sudoers.FOLDER}/91-platform-users", "ALL=(ALL:ALL) NOPASSWD:ALL"
LONGEST_NAME, NOBODY = 32, 65534


class Note(NamedTuple):
    """What the ledger holds about a key that we put in place."""

    offered: str  # the platform's line
    written: str = ""  # the line in authorized_keys
    user: str = ""
    for_root: str = ""  # the ssh module's copy of the default user's key


def follow(run: Run) -> None:
    """A disk that has left the platform loses these logins, once it has another that works."""
    context, instance = Context(run, "ssh-keys"), run.instance
    own = instance.ledger.made.keys() - origins.followed(instance)
    if instance.record.user_keys is not None:
        _follow(run, context)
    elif instance.record.whole and access.any_works(context.host, own):
        _follow(run, context)
        for key in [] if context.has_failed else list(instance.once_ledger.notes):
            if key[0] == FOLLOWED:
                instance.once_ledger.set(NOTE, key, None)


def _follow(run: Run, context: Context) -> None:
    host, memory = context.host, Ledger(context.host, context.layout.memory)
    context.attempt("earlier keys", lambda *_: _find_earlier(memory, run, context), "")
    listed = {user.name: user for user in user_entries.read(run.settings()).users}
    lines: dict[str, dict[str, str]] = {}  # by user and key
    for name, keys in _offered(context).items():
        if refusal := _refusal(name, name in listed, context):
            context.notice(f"the keys of {name!r} are left out: {refusal}")
        elif context.attempt(f"user {name}", lambda who, _: _make_account(who, run, context), name):
            lines[name] = keys
    files = {_path(host, name): name for name in lines}
    wanted = {
        f"{at} {key}": line for at, name in files.items() for key, line in lines[name].items()
    }
    for subject, note in _noted(run).items():
        path, _, blob = subject.rpartition(" ")
        is_renewed = subject in wanted and wanted[subject] != note.offered
        # A renewal must not undo an edit, such as a `from=` option.
        if subject not in wanted or (is_renewed and _lines(host, path).get(blob) == note.written):
            context.attempt("a removed key", lambda old, _: _withdraw(old, run), subject)
    for name, keys in lines.items():
        context.attempt(
            f"keys of {name}", lambda new, _: _add(*new, memory, run, context), (name, keys)
        )
    # Where the config gives a user's sudo rules, the platform's rule is not added.
    settled = {name for name, user in listed.items() if user.is_default or "sudo" in user.stated}
    admins = sorted(lines.keys() - settled - {"root"})
    context.attempt("sudo rules", lambda names, _: _grant(names, run, context), admins)


def _find_earlier(memory: Ledger, run: Run, context: Context) -> None:
    """Note the keys from before a `clean` or an upgrade, and those whose home has moved."""
    host, instance, known = context.host, run.instance, run.machine.known
    if inherited := [key for key in memory.notes if key[0] == FOLLOWED]:
        for each in inherited:
            instance.once_ledger.set_now(NOTE, each, memory.notes[each])
            memory.set(NOTE, each, None)
        memory.commit()
    name = user_entries.default_name(context.config)
    is_older = known and known.record.user_keys is None and known.folder == instance.folder
    if known and is_older and instance.record.user_keys is not None and user_db.find(host, name):
        path = _path(host, name)
        for key in filter(None, map(authorized_keys.parse_line, known.record.public_keys)):
            if _lines(host, path).get(key.blob) == str(key):
                _note_key(name, key.blob, str(key), run)
    for subject, note in _noted(run).items():
        if user_db.find(host, note.user):
            path, blob = _path(host, note.user), subject.rpartition(" ")[2]
            if f"{path} {blob}" != subject and _lines(host, path).get(blob) == note.written:
                _note(run, (KEY.name, f"{path} {blob}"), "\n".join(note))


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
    return int(given) if given.isdecimal() else FIRST_UID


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


def _add(name: str, keys: dict[str, str], memory: Ledger, run: Run, context: Context) -> None:
    host, path, ledger = context.host, _path(context.host, name), run.instance.ledger
    there, noted = _lines(host, path), _noted(run)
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
                _note_key(name, blob, keys[blob], run)


def _note_key(name: str, blob: str, offered: str, run: Run) -> None:
    host = run.machine.host
    path, of_root = _path(host, name), _path(host, "root")
    is_copy = (KEY.name, f"{of_root} {blob}") in run.instance.ledger.made
    for_root = _lines(host, of_root).get(blob, "") if is_copy else ""
    note = Note(offered, _lines(host, path)[blob], name, for_root)
    _note(run, (KEY.name, f"{path} {blob}"), "\n".join(note))


def _withdraw(subject: str, run: Run) -> None:
    """Remove the line that we wrote, edited or not, unless the config gives that key too."""
    host, instance, (path, _, blob) = run.machine.host, run.instance, subject.rpartition(" ")
    noted = _noted(run)
    without_keys = instance.record.but(public_keys=[])
    given = origins.given(run.machine, instance._replace(record=without_keys))
    of_root = _path(host, "root")
    places = {path: noted[subject].written}
    is_copy = noted[subject].for_root or (KEY.name, f"{of_root} {blob}") in instance.ledger.made
    if is_copy and f"{of_root} {blob}" not in noted and not _is_offered(blob, run):
        places[of_root] = noted[subject].for_root
    for place, line in places.items():
        thing = KEY.name, f"{place} {blob}"
        if thing not in given and (BAKED, " ".join(thing)) not in instance.ledger.notes:
            rows = host.text(place).splitlines(keepends=True)
            keys = ((authorized_keys.parse_line(row), row) for row in rows)
            if same := {str(key): row for key, row in keys if key and key.blob == blob}:
                rows.remove(same.get(line) or next(iter(same.values())))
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


def _noted(run: Run) -> dict[str, Note]:
    """The keys, by subject."""
    notes = run.instance.once_ledger.notes.items()
    found = ((name.partition(" "), value) for (topic, name), value in notes if topic == FOLLOWED)
    return {at: Note(*value.split("\n")) for (kind, _, at), value in found if kind == KEY.name}
