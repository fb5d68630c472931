"""Who gave what an instance made: its seed, the image's config, or `apply`.

Neither cloud-init nor format 1 recorded that, so it is learnt from dry runs of the stored config.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from tiny_ci import table
from tiny_ci.config.problems import Problems
from tiny_ci.engine.machine import Instance, Machine
from tiny_ci.engine.run import Mode, Run, new_run, reader_for
from tiny_ci.errors import Failure
from tiny_ci.host import Host
from tiny_ci.host.accounts import user_db
from tiny_ci.record import Record
from tiny_ci.state import instances
from tiny_ci.state.ledger import BAKED, UPGRADE, Key, digest
from tiny_ci.support import file_entries, logins, secret_files, sudoers, user_entries
from tiny_ci.support.kinds import KINDS, Made
from tiny_ci.support.ssh import authorized_keys
from tiny_ci.upgrade import takeover
from tiny_ci.upgrade.rehearsal import rehearse

GIVEN_BY = "given by"  # the topic of a note with the id of the instance whose seed gave a login
ROWS = [row for row in table.ROWS if {table.LOGINS, table.IMPORTS_KEYS} & {*row.traits}]
# A seed may replace these, but no image works without them.
ESSENTIAL = (
    "/etc/sudoers", "/etc/doas.conf", "/etc/ssh/sshd_config", "/etc/fstab", "/etc/crypttab",
    "/etc/hosts", "/etc/cloud/cloud.cfg", user_db.PASSWD, user_db.SHADOW, user_db.GROUP,
    user_db.GSHADOW,
)  # fmt: skip
FIRST_UID = 1000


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
    reader = reader_for(new_run(machine, instance, Mode()))
    reader.folder = ""  # so that nothing is downloaded
    return instance._replace(user_data=reader.read_record(instance.record, machine.system.config))


def given(machine: Machine, instance: Instance) -> Made:
    """The logins and private files that the instance's whole config gives."""
    return _found(rehearse(machine, instance, ROWS)[0])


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
    host, ledger, found = machine.host, instance.ledger, given(machine, instance)
    is_exact = (UPGRADE, "") not in ledger.notes
    own = {
        key: detail
        for key, detail in ledger.made.items()
        if key in found or (is_exact and (BAKED, " ".join(key)) not in ledger.notes)
    }
    users = user_entries.read(new_run(machine, instance, Mode()).settings()).users
    if instances.is_inherited(host, instance.folder):
        own.update({**found, **dict(_from_pickle(host, instance.folder))})
        people = (user_db.find(host, user.name) for user in users)
        own.update({(logins.ACCOUNT.name, a.name): "" for a in people if a and a.uid >= FIRST_UID})
        own.update({(sudoers.RULES.name, name): sudoers.FILE for name in sudoers.named(host)})
    for (kind, subject), detail in list(own.items()):
        if kind == logins.ACCOUNT.name:
            del own[kind, subject]
            if is_exact or any(user.name == subject for user in users):
                own[authorized_keys.OPEN_ACCOUNT.name, subject] = ""
        elif kind == secret_files.SHARED.name:
            is_whole = secret_files.NEW in (detail, found.get((kind, subject)))
            if is_whole and subject not in ESSENTIAL:
                own[secret_files.OURS.name, subject] = ""
    return {**{key: "" for key, _ in _written_logins(machine, instance)}, **own}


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


def _files(run: Run) -> list[file_entries.File]:
    config = run.settings()
    return [f for late in (False, True) for f in file_entries.read(config, Problems(), late)]


def _found(run: Run) -> Made:
    host, found = run.machine.host, dict(run.instance.ledger.made)
    for file in _files(run):
        with suppress(OSError, Failure):
            if (info := host.stat(file.path)) and not info.st_mode & 0o004:
                text = b"".join(piece.content or b"" for piece in file.pieces)
                is_whole = not file.append or host.read(file.path) == text
                found[secret_files.SHARED.name, file.path] = secret_files.NEW if is_whole else ""
    return {**found, **dict(_written_logins(run.machine, run.instance))}


def _written_logins(machine: Machine, instance: Instance) -> Iterator[tuple[Key, str]]:
    """The keys and sudo rules that the config gives as plain files."""
    for file in _files(new_run(machine, instance, Mode())):
        text = b"".join(piece.content or b"" for piece in file.pieces).decode(errors="replace")
        if "authorized_keys" in file.path:
            for key in filter(None, map(authorized_keys.parse_line, text.splitlines())):
                yield (authorized_keys.KEY.name, f"{file.path} {key.blob}"), ""
        elif os.path.dirname(file.path) == sudoers.FOLDER and not file.append:
            yield (sudoers.RULES_FILE.name, file.path), ""
