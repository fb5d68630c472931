"""Who gave what an instance made: its seed, the image's config, or `apply`.

Neither cloud-init nor format 1 recorded that, so it is learnt from dry runs of the stored config.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from tiny_ci import limits, table
from tiny_ci.engine.machine import Instance, Machine
from tiny_ci.engine.run import Mode, Run, new_run
from tiny_ci.errors import Failure
from tiny_ci.host import Host, placing
from tiny_ci.host.accounts import user_db
from tiny_ci.host.packages import package_db
from tiny_ci.record import Record
from tiny_ci.state import instances
from tiny_ci.state.ledger import BAKED, FOLLOWED, UPGRADE, Key, about, digest
from tiny_ci.state.originals import FIRST_UID
from tiny_ci.support import file_entries, logins, secret_files, sudoers, user_entries
from tiny_ci.support.kinds import KINDS, Made
from tiny_ci.support.secret_files import NEW, SHARED
from tiny_ci.support.ssh import authorized_keys
from tiny_ci.upgrade import takeover
from tiny_ci.upgrade.rehearsal import offline_reader, rehearse

GIVEN_BY = "given by"  # the topic of a note with the id of the instance whose seed gave a login
ROWS = [row for row in table.ROWS if {table.LOGINS, table.IMPORTS_KEYS} & {*row.traits}]
# A seed may replace these, but no image works without them.
ESSENTIAL = (
    "/etc/sudoers", "/etc/doas.conf", "/etc/ssh/sshd_config", "/etc/fstab", "/etc/crypttab",
    "/etc/hosts", "/etc/cloud/cloud.cfg", user_db.PASSWD, user_db.SHADOW, user_db.GROUP,
    user_db.GSHADOW,
)  # fmt: skip
CONFIG_FOLDER = "/etc/cloud/"


def stored(machine: Machine, folder: str) -> Instance | None:
    """The instance in this folder with its config, if that can still be read."""
    host = machine.host
    record, is_inherited = instances.load_record(host, folder), instances.is_inherited(host, folder)
    if not record and not is_inherited:
        return None
    instance = machine.instance(record or Record("None", os.path.basename(folder)))
    if instance.user_data:
        return instance
    if is_inherited:
        return instance._replace(user_data=takeover.as_cloud_init_read_it(host, folder))
    reader = offline_reader(machine, instance)
    return instance._replace(user_data=reader.read_record(instance.record, machine.system.config))


def given(machine: Machine, instance: Instance) -> Made:
    """The logins that the instance's whole config gives."""
    return _found(rehearse(machine, instance, ROWS)[0])


def followed(instance: Instance) -> set[Key]:
    """The logins that the platform gives now, which no config names."""
    notes = instance.once_ledger.notes
    return {key for key in instance.ledger.made if about(FOLLOWED, key) in notes}


def of_image(machine: Machine) -> set[Key]:
    """The logins that are as the image's own config alone would leave them."""
    run, _ = rehearse(machine, machine.instance(None)._replace(user_data=None), ROWS)
    return {
        key
        for key, detail in _found(run).items()
        if state(machine.host, key, detail) == state(run.machine.host, key, detail)
    }


def of_boots(machine: Machine, instance: Instance) -> Made:
    """What the instance's own config made, as opposed to a file given to `apply`."""
    host, ledger = machine.host, instance.ledger
    found = {**given(machine, instance), **dict(_written_secrets(machine, instance))}
    is_exact = (UPGRADE, "") not in ledger.notes  # the ledger has noted all that `apply` gave
    managed = followed(instance)
    own = {
        key: detail
        for key, detail in ledger.made.items()
        if key in found or key in managed or (is_exact and about(BAKED, key) not in ledger.notes)
    }
    users = user_entries.read(new_run(machine, instance, Mode()).settings()).users
    if instances.is_inherited(host, instance.folder):
        own.update({**found, **dict(_from_pickle(host, instance.folder))})
        own.update({(logins.ACCOUNT.name, u.name): "" for u in users if _is_new(host, u)})
        own.update(_modules_secrets(machine, instance))
        own.update({(sudoers.RULES.name, name): sudoers.FILE for name in sudoers.named(host)})
    for name in [name for kind, name in own if kind == logins.ACCOUNT.name]:
        del own[logins.ACCOUNT.name, name]
        is_named = any(user.name == name for user in users)
        if is_exact or is_named or (logins.ACCOUNT.name, name) in managed:
            own[authorized_keys.OPEN_ACCOUNT.name, name] = ""
    both = {**own, **found}
    new = {path for (kind, path), was in both.items() if (kind, was) == (SHARED.name, NEW)}
    for path in removable(host, new):
        own[secret_files.OURS.name, path] = ""
    written = {key: "" for key, _ in written_logins(machine, instance)}
    secrets = {key: "" for key in found if key[0] == SHARED.name}
    return {**written, **secrets, **own}


def removable(host: Host, paths: set[str]) -> set[str]:
    return paths - package_db.owned(host, paths) - {*ESSENTIAL}


def _is_new(host: Host, user: user_entries.User) -> bool:
    """Whether cloud-init can have made the account: the image's own have low ids."""
    account = user_db.find(host, user.name)
    uid = account.uid if account else 0
    return uid > 0 and (uid >= FIRST_UID or user.new.system or user.new.uid == str(uid))


def _modules_secrets(machine: Machine, instance: Instance) -> Made:
    """cloud-init keeps a module's keys and passwords in the same files as we do."""
    rows = [row for row in table.having(table.SECRETS) if instance.ledger.is_closed(row.name)]
    made = rehearse(machine, instance, rows, table.SECRETS)[0].instance.ledger.made
    return {key: detail for key, detail in made.items() if key[0] != logins.ACCOUNT.name}


def state(host: Host, key: Key, detail: str) -> str:
    """A digest of a login as it is now; empty for any other thing."""
    login = KINDS[key[0]].login if key[0] in KINDS else None
    try:
        return digest(login(host, key[1], detail)) if login else ""
    except (OSError, Failure):
        return "unreadable"


def _from_pickle(host: Host, folder: str) -> Iterator[tuple[Key, str]]:
    strings = takeover.pickled_strings(host, folder)
    blobs = {blob for text in strings for blob in re.findall(r"AAAA[\w+/]+=*", text)}
    for path, _ in authorized_keys.files_in_use(host):
        with suppress(OSError, Failure):
            for key in authorized_keys.keys_in(host, path):
                if key.blob in blobs:
                    yield (authorized_keys.KEY.name, f"{path} {key.blob}"), ""
    for name, *fields in user_db.rows(host, user_db.SHADOW):
        if fields and fields[0].startswith("$") and fields[0] in strings:  # as Azure's is
            yield (logins.PASSWORD.name, name), ""


def files(machine: Machine, instance: Instance) -> Iterator[tuple[file_entries.File, str]]:
    """Each file of `write_files`, with the text that the config gives it."""
    config = new_run(machine, instance, Mode()).settings()
    for file in file_entries.read_all(config):
        raw = b"".join(piece.content or b"" for piece in file.pieces)
        if file.pieces[0].source and not file.append:
            with suppress(OSError, Failure), machine.host.open(file.path) as download:
                raw = download.read(limits.BYTES)
        yield file, raw.decode(errors="surrogateescape")


def _found(run: Run) -> Made:
    return {**run.instance.ledger.made, **dict(written_logins(run.machine, run.instance))}


def _written_secrets(machine: Machine, instance: Instance) -> Iterator[tuple[Key, str]]:
    """The secret files of `write_files`. Those that are NEW may be removed."""
    host, made = machine.host, instance.ledger.made
    for file, text in files(machine, instance):
        with suppress(OSError, Failure):
            real, info = host.find(path := file.path)
            if not info or not host.is_file(path):
                continue
            before = made.get((secret_files.OPEN.name, path)) or made.get((SHARED.name, path))
            # Without a record, a file may go only if it holds nothing but the config's text.
            before = before or (NEW if host.text(path) == text else "")
            if not info.st_mode & 0o004:
                yield (SHARED.name, path), before
            elif path.startswith(CONFIG_FOLDER) and secret_files.looks_secret(text):
                yield (SHARED.name, path), ""  # its other settings are the image's by now
            elif (
                placing.closed_by_folders(host.stat, real)
                and secret_files.seems_secret(path, text)
                and not authorized_keys.is_read_by_sshd(host, path)
            ):
                yield (SHARED.name, path), before


def written_logins(machine: Machine, instance: Instance) -> Iterator[tuple[Key, str]]:
    """The keys, and the sudo and doas rules, that the config gives as plain files."""
    for file, text in files(machine, instance):
        if authorized_keys.is_read_by_sshd(machine.host, file.path):
            for key in filter(None, map(authorized_keys.parse_line, text.splitlines())):
                yield (authorized_keys.KEY.name, f"{file.path} {key.blob}"), ""
        for subject in sudoers.granted(file.path, text):
            yield (sudoers.WRITTEN_RULE.name, subject), ""
