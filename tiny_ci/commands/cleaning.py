"""What `clean` removes."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from tiny_ci import network
from tiny_ci.boot import identity
from tiny_ci.engine.context import Context
from tiny_ci.engine.session import RESULTS, Session
from tiny_ci.errors import Failure
from tiny_ci.host import Host, services
from tiny_ci.host.accounts import account_files, user_db
from tiny_ci.host.storage import fstab
from tiny_ci.state import cache, instances, lock, status, units
from tiny_ci.state.layout import LOG, OUTPUT_LOG, RUN
from tiny_ci.state.ledger import MADE, Entry, Ledger
from tiny_ci.support import secret_files, sudoers
from tiny_ci.support.ssh import authorized_keys, dropbear_setup, keygen, sshd
from tiny_ci.table import ALWAYS

Made = dict[tuple[str, str], str]

HOOKS = "/etc/cloud/clean.d"
KEPT = ("seed", "scripts", "handlers")  # an image's builder fills these
MEMORY = "made"  # the folder that tells a later `clean --all` what forgotten instances made
DROPBEAR = "dropbear passwords"
CLOUD_INIT = "cloud-init"  # which keeps no record of what it made
MACHINE_ID, DBUS_ID = "/etc/machine-id", "/var/lib/dbus/machine-id"
SYSTEMD = ("/usr/lib/systemd/systemd", "/lib/systemd/systemd")
SYSTEMD_SECRETS = (
    "/var/lib/systemd/random-seed",
    "/var/lib/systemd/credential.secret",
    *(f"{esp}/loader/random-seed" for esp in ("/boot", "/efi", "/boot/efi")),
)
BOOT_SEEDS = ("/boot", "/boot/firmware")  # where imaging tools put one
SEED_NAMED = re.compile(r"seed=([^\]]+)|\((.+)\)")


def made(session: Session) -> Made:
    """What every instance that this machine has been has made, and where its seed lay."""
    host, layout, found = session.host, session.layout, {}
    folders = [f"{layout.state}/instances/{n}" for n in host.names(f"{layout.state}/instances")]
    for folder in (f"{layout.state}/{MEMORY}", layout.no_instance, *folders):
        found.update(Ledger(host, folder, f"{folder}/sem").made)
        if instances.is_inherited(host, folder):
            found[CLOUD_INIT, "logins"] = ""
        record = cache.load(host, f"{folder}/{instances.RECORD}") or {}
        found.update({("seed", place): "" for place in _seeds(record, layout.cloud)})
    found.update({("seed", place): "" for place in BOOT_SEEDS if host.exists(f"{place}/user-data")})
    return found


def _seeds(record: dict[str, object], cloud: str) -> Iterator[str]:
    for named in SEED_NAMED.finditer(f"{record.get('description')}\n{record.get('subplatform')}"):
        for place in (named[1] or named[2]).split(","):
            path = place.removeprefix("file://").rstrip("/")
            if path.startswith("/") and not f"{path}/".startswith(f"{cloud}/"):
                yield path


def remember(session: Session, things: Made) -> None:
    folder = f"{session.layout.state}/{MEMORY}"
    ledger = Ledger(session.host, folder, f"{folder}/sem")
    for (kind, subject), detail in things.items():
        if kind in REMEMBERED and ledger.made.get((kind, subject)) != detail:
            ledger.set(kind, subject, Entry(MADE, detail=detail))
    if ledger.pending:
        with session.host.unreported():
            session.host.mkdir(folder)
        ledger.commit()


def state(session: Session) -> None:
    host, layout = session.host, session.layout
    host.remove(layout.link)  # first: with it goes the instance, whatever else is left
    host.remove(f"{layout.data}/instance-id")
    for name in host.names(layout.state):
        if name not in (*KEPT, MEMORY):
            host.remove(f"{layout.state}/{name}")
    stale = [f"{RUN}/{name}" for name in (status.STATUS, status.RESULT)]
    host.discard(identity.CONFIRMED, RESULTS, *stale, *(stage.marker for stage in units.STAGES))


def memory(session: Session) -> None:
    session.host.remove(f"{session.layout.state}/{MEMORY}")


def run_copies(session: Session) -> None:
    for name in session.host.names(RUN):
        if f"{RUN}/{name}" not in (lock.LOCK, lock.HOLDER):
            session.host.remove(f"{RUN}/{name}")


def hooks(host: Host) -> list[str]:
    return [path for name in host.names(HOOKS) if host.which(path := f"{HOOKS}/{name}")]


def logs(session: Session) -> None:
    for log in (LOG, OUTPUT_LOG):
        folder, _, name = log.rpartition("/")
        for rotated in session.host.names(folder, name):
            session.host.remove(f"{folder}/{rotated}")


def seed(session: Session) -> None:
    session.host.remove(f"{session.layout.cloud}/seed")


def machine_id(session: Session) -> None:
    """As cloud-init: systemd takes the next boot for the first, and may ask questions."""
    host = session.host
    if any(map(host.exists, SYSTEMD)):
        host.write(MACHINE_ID, "uninitialized\n", 0o444)
    else:
        host.remove(MACHINE_ID)
    _unlink_dbus_id(host)


def machine_id_quietly(session: Session) -> None:
    """An empty file gives a new id too, but no first boot: nothing is asked, no preset applied."""
    session.host.write(MACHINE_ID, "", 0o444)
    _unlink_dbus_id(session.host)


def _unlink_dbus_id(host: Host) -> None:
    """systemd would take the old id back from this copy."""
    if host.link(DBUS_ID) is None and host.exists(DBUS_ID):
        host.symlink(DBUS_ID, MACHINE_ID)


def systemd_secrets(session: Session) -> None:
    host, unit = session.host, "systemd-random-seed.service"
    if services.is_booted(host) and not host.query(["systemctl", "is-active", unit]).code:
        host.run(["systemctl", "stop", unit])  # or it saves a new seed at shutdown
    for path in SYSTEMD_SECRETS:
        host.remove(path)


def ssh_config(session: Session) -> None:
    session.host.remove(sshd.DROP_IN)


def network_config(session: Session) -> None:
    network.remove_generated(session.host)


def fstab_entries(session: Session) -> None:
    fstab.remove_ours(session.host)


def host_keys(session: Session) -> None:
    keygen.remove_all(session.host)


def dropbear_passwords(session: Session, things: Made) -> None:
    """Where they were switched both ways, the image's own choice is unknown, and off is safe."""
    switched = {subject for kind, subject in things if kind == DROPBEAR}
    if switched:
        dropbear_setup.allow_passwords("on" not in switched, Context(session, "clean", ALWAYS))


def _undo_file(host: Host, path: str, _: str) -> None:
    host.remove(path)


def _undo_line(host: Host, subject: str, _: str) -> None:
    path, _, mark = subject.rpartition(" ")
    lines = host.text(path).splitlines(keepends=True)
    _keep(host, path, "".join(line for line in lines if secret_files.mark(line) != mark))


def _undo_key(host: Host, subject: str, _: str) -> None:
    path, _, blob = subject.rpartition(" ")
    lines = host.text(path).splitlines(keepends=True)
    keys = map(authorized_keys.parse_line, lines)
    _keep(host, path, "".join(line for line, k in zip(lines, keys) if not k or k.blob != blob))


def _undo_sudo(host: Host, subject: str, path: str) -> None:
    text = sudoers.with_block(host.text(path), subject.partition(" ")[0], [])
    _keep(host, path, "" if text.strip() == sudoers.HEADER.strip() else text)


def _undo_sshd(host: Host, subject: str, _: str) -> None:
    """The certificate goes with its key. Any other setting replaced one that is not known."""
    path, _, keyword = subject.rpartition(" ")
    if keyword == "HostCertificate":
        ours = rf"(?m)^{keyword} /etc/ssh/ssh_host_\w+-cert\.pub\n"
        _keep(host, path, re.sub(ours, "", host.text(path)))


def _undo_password(host: Host, name: str, _: str) -> None:
    """`*` leaves keys working. The tools' backup files hold hashes too."""
    for path in (user_db.SHADOW, f"{user_db.SHADOW}-", user_db.PASSWD, f"{user_db.PASSWD}-"):
        row = user_db.row(host, path, name)
        if row and row[1] not in ("*", "x"):
            account_files.set_field(host, path, name, 1, "*")
            host.changed("account", f"user {name}", f"password removed from {path}")
        if row and "shadow" in path and row[2:3] == ["0"]:  # no one could now change it
            account_files.set_field(host, path, name, 2, "")


def _keep(host: Host, path: str, text: str) -> None:
    if not text.strip():
        host.remove(path)
    elif text != host.text(path):
        host.write(path, text)


Step = Callable[[Session], None]
UNDO = {
    "script": _undo_file,
    "secret": _undo_file,
    "secret line": _undo_line,
    "key": _undo_key,
    "sudo": _undo_sudo,
    "sshd": _undo_sshd,
    "password": _undo_password,
}
ONLY_NAMED = ("account", "snap user", "seed", "holds secret", CLOUD_INIT)
REMEMBERED = {*UNDO, DROPBEAR, *ONLY_NAMED} - {"script"}
CONFIGS: dict[str, tuple[Step, ...]] = {
    "network": (network_config,),
    "ssh_config": (ssh_config,),
    "fstab": (fstab_entries,),
    "datasource": (),  # no datasource keeps anything outside the state
}
EXTRAS = {"logs": logs, "seed": seed, "machine_id": machine_id}
ALL = (seed, logs, host_keys, network_config, ssh_config, systemd_secrets, machine_id_quietly)


def still_there(session: Session, things: Made) -> Iterator[str]:
    host = session.host
    for (kind, subject), detail in sorted(things.items()):
        if kind == "account" and user_db.find(host, subject):
            yield f"account {subject}"
        elif kind == "snap user":
            yield f"account of {subject}"
        elif kind == "holds secret" and host.exists(subject):
            yield f"private file {subject}"
        elif kind == CLOUD_INIT:
            yield from (f"{login}, which cloud-init may have set" for login in _logins(host))
        elif kind == "seed":
            yield f"seed {subject}"
        elif kind == "sshd" and subject == f"{sshd.MAIN} PasswordAuthentication":
            yield f"setting PasswordAuthentication {detail} in {sshd.MAIN}"


def _logins(host: Host) -> Iterator[str]:
    for name, *fields in user_db.rows(host, user_db.SHADOW):
        if fields and fields[0].strip("!*"):
            yield f"password of user {name}"
    for home in sorted({row[5] for row in user_db.rows(host, user_db.PASSWD) if row[5:]}):
        path = f"{home}/.ssh/authorized_keys"
        try:
            has_keys = bool(host.read(path))
        except (OSError, Failure):  # such as a user's link, which sshd does follow
            has_keys = True
        if has_keys:
            yield f"keys in {path}"
    if host.exists(sudoers.FILE):
        yield f"rules in {sudoers.FILE}"
