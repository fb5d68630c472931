"""What differs between distros, as data."""

from __future__ import annotations

from typing import Any

from tiny_ci.host import Host, env_file

RASPBERRY_PI_OS = "raspberry-pi-os"
RPI_ISSUE = "/etc/rpi-issue"  # its os-release says only debian or raspbian
FAMILIES = {
    "debian": ("debian", "ubuntu", "raspbian", RASPBERRY_PI_OS),
    "redhat": ("fedora", "rhel", "centos", "amazon", "rocky", "almalinux", "ol"),
    "suse": ("suse", "sles", "opensuse", "opensuse-leap", "opensuse-tumbleweed", "sle-micro"),
    "arch": ("arch", "archarm"),
}
# By distro or family: the default user's name, GECOS field and groups.
DEFAULT_USERS = {
    "debian": ("debian", "Debian", "adm audio cdrom dialout dip floppy netdev plugdev sudo video"),
    RASPBERRY_PI_OS: (
        "pi",
        "",
        "adm audio cdrom dialout games gpio i2c input netdev plugdev render spi sudo users video",
    ),
    "ubuntu": ("ubuntu", "Ubuntu", "adm cdrom dip lxd sudo"),
    "fedora": ("fedora", "fedora Cloud User", "wheel adm systemd-journal"),
    "amazon": ("ec2-user", "EC2 Default User", "wheel adm systemd-journal"),
    "rocky": ("rocky", "rocky Cloud User", "adm systemd-journal"),
    "almalinux": ("almalinux", "almalinux Cloud User", "adm systemd-journal"),
    "redhat": ("cloud-user", "Cloud User", "adm systemd-journal"),
    "suse": ("suse", "suse Cloud User", "cdrom users"),
    "arch": ("arch", "arch Cloud User", "wheel users"),
    "other": ("cloud-user", "Cloud User", ""),
}


def os_release(host: Host) -> dict[str, str]:
    found = env_file.parse(host.text("/etc/os-release") or host.text("/usr/lib/os-release"))
    return {key: value for key, value in found.items() if value}


def is_raspberry_pi_os(host: Host, name: str) -> bool:
    return name == RASPBERRY_PI_OS or (name in ("debian", "raspbian") and host.exists(RPI_ISSUE))


def archive(host: Host, name: str) -> str:
    """The distro whose packages this one uses."""
    return os_release(host).get("ID", "debian") if name == RASPBERRY_PI_OS else name


def system_info(host: Host, named: str = "") -> dict[str, Any]:
    """The `system_info` that the image has when its config says nothing more than `named`."""
    release = os_release(host)
    name = named or release.get("ID", "linux").replace("amzn", "amazon")
    if not named and is_raspberry_pi_os(host, name):
        name = RASPBERRY_PI_OS
    likes = [name, release.get("ID", ""), *release.get("ID_LIKE", "").split()]
    family = next((f for like in likes for f, ids in FAMILIES.items() if like in ids), "other")
    user, gecos, groups = DEFAULT_USERS.get(name) or DEFAULT_USERS[family]
    return {
        "distro": name,
        "family": family,
        "ssh_svcname": "ssh" if family == "debian" else "sshd",
        "default_user": {
            "name": user,
            "gecos": gecos,
            "groups": groups.split(),
            "lock_passwd": True,
            "sudo": ["ALL=(ALL) NOPASSWD:ALL"],
            "shell": "/bin/bash" if host.which("/bin/bash") else "/bin/sh",
        },
    }
