"""How each file and account was before an instance changed it, for `reset`.

A record is a symbolic link whose target is its text, and an original is a hard link to the file
that is being replaced. Neither has any data to flush, and a journaling filesystem stores them in
order, before the rename that they describe.
"""

from __future__ import annotations

import stat
from collections.abc import Callable

from tiny_ci.host import Host
from tiny_ci.host.fs.disk import Recorder
from tiny_ci.host.fs.tree import is_within
from tiny_ci.state import codec, instances, resets, roots
from tiny_ci.state.layout import CONFIG_CACHE, LOG, Layout
from tiny_ci.state.ledger import digest

ON_ROOT = "/etc/.tiny-ci-originals"  # where the state may outlast the root
DROPPED = "~"  # ends the name of a folder of records that is being removed
# Topics. A PATH's value is [whether it is off the root filesystem, mode, uid, gid]; mode 0: absent.
PATH, ACCOUNTS, BY_HAND, CLEANED, RESETS = "path", "accounts", "by hand", "cleaned", "resets"
HOME = "home"  # its value says whether a tool made it
BAKED_PATH = "baked path"  # a path that `apply` made, and `clean` gave to the image
KEY_FILES = ("/.ssh/authorized_keys", "/.ssh/authorized_keys2")
CREDENTIALS = (
    ".netrc", ".git-credentials", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".pgpass",
    ".my.cnf", ".rhosts", ".shosts", ".k5login",
)  # fmt: skip
ACCOUNT_FILES = tuple(
    f"/etc/{name}" for name in ("subuid", "subgid", "gshadow", "group", "shadow", "passwd")
)
ACCOUNTS_LOCK = "/etc/.pwd.lock"
# No original is kept for a path that starts with one of these.
PASSING = ("/run/", "/proc/", "/sys/", "/dev/", LOG.removesuffix(".log"), ON_ROOT)
# An update may replace these with the root, and the earlier version would not start it.
STARTS_A_ROOT = ("/boot/", "/efi/")
FIRST_UID, LAST_UID = 1000, 59999  # of people's accounts


def in_state(layout: Layout) -> str:
    return f"{layout.state}/originals"


def folders(host: Host, layout: Layout) -> list[str]:
    """The folders that hold records, the one with the older records first."""
    both = (in_state(layout), ON_ROOT)
    return [host.resolve(folder) for folder in both if instances.is_marked(host, folder)]


def place(folder: str, topic: str, name: str = "") -> str:
    """The record's path. What it saves has `.old` added."""
    return f"{folder}/{digest(f'{topic} {name}')}"


def last_reset(host: Host, folder: str) -> object:
    """The number of the reset that came before the records in this folder."""
    return (codec.loads(host.link(place(folder, RESETS)) or "") or [None])[-1]


def has_missed(host: Host, number: int) -> bool:
    """Whether this root has records from before that reset."""
    return instances.is_marked(host, ON_ROOT) and last_reset(host, ON_ROOT) != number


def awaits_hand_over(host: Host, layout: Layout) -> bool:
    """Whether `clean` has run, or `apply` without an instance."""
    notes = (place(f, topic) for f in folders(host, layout) for topic in (CLEANED, BY_HAND))
    return any(map(host.disk.stat, notes)) or instances.is_marked(host, layout.memory)


def root_devices(host: Host) -> set[int]:
    return {info.st_dev for info in map(host.stat, ("/", "/etc")) if info}


def device(host: Host, path: str) -> int:
    """The filesystem of the nearest folder above `path`."""
    while not (info := host.disk.stat(path := path.rpartition("/")[0] or "/")):
        pass
    return info.st_dev


def is_persons(uid: int) -> bool:
    return uid == 0 or FIRST_UID <= uid <= LAST_UID


def private_files(host: Host, home: str) -> list[str]:
    """The histories and credentials in a home whose path holds no link."""
    found = []
    for name in host.names(home, "."):
        info = host.disk.stat(f"{home}/.ssh") if name == ".ssh" else None
        if info and stat.S_ISDIR(info.st_mode):
            found += [f"{home}/.ssh/{each}" for each in host.names(f"{home}/.ssh")]
        elif name in CREDENTIALS or name.endswith("history"):
            found.append(f"{home}/{name}")
    return found


class Originals(Recorder):
    """Only the first record of a thing counts. One that cannot be stored stops no work."""

    def __init__(
        self, host: Host, layout: Layout, on_failure: Callable[[str], None], by_hand: bool = False
    ) -> None:
        self.host, self.on_failure, self.by_hand = host, on_failure, by_hand
        try:  # the paths that come here hold no link
            self.layout = Layout(host.resolve(layout.cloud), host.resolve(layout.state))
        except OSError:
            self.layout = layout
        self.passing: tuple[str, ...] = (*PASSING, f"{self.layout.state}/", f"{self.layout.cloud}/")
        self.scripts = f"{self.layout.cloud}/scripts/"
        self.folders: dict[bool, str] = {}
        self.devices: set[int] = set()

    def keep(self, path: str, stays: bool = False) -> None:
        if path.removesuffix("-") in ACCOUNT_FILES:
            self.keep_accounts()
        elif self._is_recorded(path):
            try:
                self._keep(path, stays)
            except OSError:
                self.on_failure(path)

    def note(self, topic: str, name: str, value: object = None) -> None:
        try:  # a home may outlast the root
            self._add(self._folder(topic == HOME), topic, name, value)
            if topic == HOME:
                self._add(self._folder(False), topic, name, value)
        except OSError:
            self.on_failure(name)

    def keep_accounts(self) -> None:
        try:
            self._keep_accounts()
        except OSError:
            self.on_failure("the accounts")

    def _is_recorded(self, path: str) -> bool:
        if path.startswith(self.passing):  # of the state, only the scripts that a boot runs
            return path.startswith(self.scripts) and "/" in path.removeprefix(self.scripts)
        return not any(is_within(own, path) for own in (self.layout.state, CONFIG_CACHE))

    def _keep(self, path: str, stays: bool) -> None:
        disk, info, is_away = self.host.disk, self.host.disk.stat(path), self._is_away(path)
        is_shared = is_away or roots.is_beside(self.layout.state, path)
        folder = self._folder(is_shared and not (info and path.startswith(STARTS_A_ROOT)))
        record = place(folder, PATH, path)
        if info and path.startswith("/usr/") and disk.stat(record):
            self._follow_upgrade(path, record)
        is_due = info and not stat.S_ISDIR(info.st_mode) and not disk.stat(record)
        # Whatever can still be written in place would take a linked original along.
        may_link = info and info.st_nlink == 1 and not stays
        if is_due and not (may_link and disk.add_name(path, f"{record}.old")):
            disk.clone(path, f"{record}.old")
        access = [info.st_mode, info.st_uid, info.st_gid] if info else [0, 0, 0]
        is_new = self._add(folder, PATH, path, [is_away, *access])
        if is_new and is_away and device(self.host, path) != device(self.host, record):
            disk.fsync(folder)  # two filesystems keep no order between them

    def _follow_upgrade(self, path: str, record: str) -> None:
        """The earlier version of a package's file would not fit the rest of the package."""
        from tiny_ci.host.packages import package_db

        host, original = self.host, f"{record}.old"
        is_shipped = package_db.as_shipped(host, {path})
        if is_shipped and host.read(path) != instances.read(host, original):
            host.discard(record, original)

    def _keep_accounts(self) -> None:
        host, folder = self.host, self._folder(False)
        record = place(folder, ACCOUNTS)
        if host.privileged and not host.disk.stat(record):
            texts = save_accounts(host, folder)
            for fields in (line.split(":") for line in texts.get("/etc/passwd", "").split("\n")):
                is_whole = len(fields) == 7 and fields[2].isdigit()
                if is_whole and (is_persons(int(fields[2])) or fields[6].endswith("sh")):
                    self._keep_home(fields[5])
            if not host.disk.stat(ACCOUNTS_LOCK):
                self.keep(ACCOUNTS_LOCK)
        if host.privileged:
            self._add(folder, ACCOUNTS, "", None)

    def _keep_home(self, home: str) -> None:
        """Record a home's keys and secrets, so that a reset removes any that are added by hand."""
        host, by_hand, self.by_hand = self.host, self.by_hand, False
        try:
            for path in private_files(host, host.resolve(home)):
                self.keep(path, stays=True)
            for name in KEY_FILES:
                self.keep(host.resolve(home + name), stays=True)
        except OSError:
            self.on_failure(home)
        self.by_hand = by_hand

    def _add(self, folder: str, topic: str, name: str, value: object) -> bool:
        if self.by_hand:
            add(self.host, folder, BY_HAND, "")
            add(self.host, folder, BY_HAND, place("", topic, name))
        return add(self.host, folder, topic, name, value)

    def _is_away(self, path: str) -> bool:
        self.devices = self.devices or root_devices(self.host)
        return device(self.host, path) not in self.devices

    def _folder(self, is_shared: bool) -> str:
        """What lies on the root is recorded there, so that it goes and comes back with it."""
        host, layout = self.host, self.layout
        if not (is_shared in self.folders and host.disk.stat(self.folders[is_shared])):
            is_apart = layout.state != Layout().state or self._is_away(in_state(layout))
            folder = host.resolve(ON_ROOT if is_apart and not is_shared else in_state(layout))
            self.passing += (folder,)
            if not host.disk.stat(folder):
                with host.unreported():
                    host.mkdir(folder, 0o700)
                add(host, folder, RESETS, "", resets.read(host, layout).number)
            self.folders[is_shared] = folder
        return self.folders[is_shared]


def add(host: Host, folder: str, topic: str, name: str, value: object = None) -> bool:
    return host.disk.add_link(place(folder, topic, name), codec.dumps([topic, name, value]))


def save_accounts(host: Host, folder: str) -> dict[str, str]:
    """The tools rewrite some of these in place, so they are copied, with one flush for all."""
    paths = (path + end for path in ACCOUNT_FILES for end in ("", "-"))
    texts = {
        p: raw.decode(errors="surrogateescape") for p in paths if (raw := host.read(p)) is not None
    }
    copy = f"{place(folder, ACCOUNTS)}.old"
    with host.unreported():
        host.write(copy, codec.dumps(texts), 0o600)
    host.flush_names(copy)  # which flushes a file as well
    return texts
