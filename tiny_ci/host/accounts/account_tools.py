"""The programs that make accounts, and their options."""

from __future__ import annotations

from typing import NamedTuple

from tiny_ci.host import Host


class NewUser(NamedTuple):
    name: str
    gecos: str = ""
    homedir: str = ""
    shell: str = ""
    uid: str = ""
    primary_group: str = ""
    groups: tuple[str, ...] = ()
    expiredate: str = ""
    inactive: str = ""
    selinux_user: str = ""
    system: bool = False
    no_create_home: bool = False
    no_user_group: bool = False
    no_log_init: bool = False

    @property
    def home(self) -> str:
        return self.homedir or f"/home/{self.name}"

    @property
    def has_home(self) -> bool:
        return not (self.system or self.no_create_home)


class Tools(NamedTuple):
    add_user: tuple[str, ...]
    options: dict[str, str]  # by field of NewUser
    add_group: tuple[str, ...]
    add_member: tuple[str, ...]
    set_password: tuple[str, ...]
    lock_suffix: str  # added to an account file's name to get its lock file
    # False for BusyBox: it needs chroot in a tree, and we set the home, groups and shadow fields.
    complete: bool
    cannot: tuple[str, ...] = ()


SHADOW_UTILS = Tools(
    add_user=("useradd", "--password=*"),
    options={
        "gecos": "--comment",
        "homedir": "--home-dir",
        "shell": "--shell",
        "uid": "--uid",
        "primary_group": "--gid",
        "groups": "--groups",
        "expiredate": "--expiredate",
        "inactive": "--inactive",
        "selinux_user": "--selinux-user",
        "system": "--system",
        "no_user_group": "--no-user-group",
        "no_log_init": "--no-log-init",
    },
    add_group=("groupadd", "--"),
    add_member=("usermod", "--append", "--groups={group}", "--", "{user}"),
    set_password=("chpasswd",),
    lock_suffix=".lock",
    complete=True,
)
BUSYBOX = Tools(
    add_user=("adduser", "-D", "-H", "-g", "", "-s", "/bin/sh"),
    options={
        "gecos": "-g",
        "homedir": "-h",
        "shell": "-s",
        "uid": "-u",
        "primary_group": "-G",
        "system": "-S",
    },
    add_group=("addgroup", "--"),
    add_member=("addgroup", "--", "{user}", "{group}"),
    set_password=("chpasswd", "-c", "sha512"),  # its default may be DES
    lock_suffix="+",
    complete=False,
    cannot=("selinux_user",),
)


def of(host: Host) -> Tools:
    """Prefer useradd, which works on any tree. Debian's adduser is a script that needs it."""
    if host.has_tool("useradd"):
        return SHADOW_UTILS
    path = host.which("adduser")
    if not path:
        return SHADOW_UTILS
    with host.open(path) as file:
        is_script = file.read(2) == b"#!" and b"busybox" not in file.readline(100)
    return SHADOW_UTILS if is_script else BUSYBOX
