"""An image, a seed that uses many modules, and a picture of a tree to compare a reset with."""

import os
import stat
import subprocess
from contextlib import contextmanager

from tests.support.accounts import HASHES
from tests.support.image import KEY

OTHER_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl image"
FROM_CARD = "datasource: {NoCloud: {seedfrom: 'file:///boot/firmware/'}}\n"
ON_DATA = "system_info: {paths: {cloud_dir: /data/cloud}}\n"
OWNER = f"users: [{{name: owner, sudo: 'ALL=(ALL) ALL', ssh_authorized_keys: ['{KEY}']}}]\n"
MANY = f"""\
hostname: gw1
manage_etc_hosts: true
timezone: Asia/Tokyo
locale: C.UTF-8
ssh_pwauth: true
disable_root: false
ssh_genkeytypes: [ed25519]
ssh_authorized_keys: ['{KEY}']
groups: [{{team: [root, pi]}}]
users:
  - default
  - {{name: owner, groups: [sudo, team], ssh_authorized_keys: ['{KEY}'], homedir: /srv/a/owner}}
  - {{name: pi, shell: /bin/bash, groups: [adm], ssh_authorized_keys: ['{KEY}']}}
chpasswd: {{expire: false, users: [{{name: root, password: '{HASHES[0]}', type: hash}}]}}
mounts: [[/dev/sdz1, /mnt/disk, ext4]]
rsyslog: {{remotes: {{log: "192.0.2.1"}}}}
write_files:
  - {{path: /etc/app/deep/token, content: s3cret, permissions: '0600'}}
  - {{path: /etc/motd, content: s3cret, owner: 'root:adm'}}
  - {{path: /etc/issue, content: s3cret, append: true}}
  - {{path: /usr/bin/tool, content: tool, permissions: '0700'}}
  - {{path: /srv/a/owner/note, content: s3cret, owner: owner, defer: true}}
  - {{path: /srv/a/owner/.profile, content: s3cret, owner: owner, defer: true}}
  - {{path: /var/lib/cloud/scripts/per-boot/x, content: s3cret}}
"""
WIFI = "version: 2\nwifis: {wlan0: {dhcp4: true, access-points: {net: {password: s3cretwifi}}}}\n"


def furnish(image):
    """Give the image files and an account of its own, which MANY changes."""
    image.add("/usr/share/zoneinfo/Asia/Tokyo", "TZif")
    image.path("/etc/localtime").symlink_to("/usr/share/zoneinfo/UTC")
    image.add("/etc/motd", "welcome\n", 0o664)
    os.chown(image.path("/etc/motd"), 7, 8)
    os.setxattr(image.path("/etc/motd"), "trusted.origin", b"image")
    image.add("/etc/issue", "Debian\n")
    image.add("/usr/bin/tool", "tool", 0o4755)
    for program in ("/bin/bash", "/usr/sbin/sshd", "/usr/sbin/wpa_supplicant"):
        image.add(program, mode=0o755)
    image.add("/usr/lib/systemd/system/systemd-networkd.service", "[Service]\n")
    image.add("/etc/ssh/ssh_host_rsa_key", "the image's", 0o600)
    image.add("/etc/fstab", "/dev/root / ext4 defaults 0 1\n")
    add_account(image, "pi", 1000, HASHES[2])
    image.add("/home/pi/.ssh/authorized_keys", f"{OTHER_KEY}\n", 0o600)
    subprocess.run(["chown", "-R", "1000:1000", image.path("/home/pi")], check=True)
    image.add("/etc/subuid", "pi:100000:65536\n")


def add_account(image, name, uid, password="*"):
    rows = {
        "passwd": f"x:{uid}:{uid}::/home/{name}:/bin/sh",
        "shadow": f"{password}:20000:0:99999:7:::",
        "group": f"x:{uid}:",
        "gshadow": "!::",
    }
    for file, row in rows.items():
        with image.path(f"/etc/{file}").open("a") as end:
            end.write(f"{name}:{row}\n")


def card(image, user_data, instance_id="dev-1"):
    image.add("/boot/firmware/meta-data", f"instance-id: {instance_id}\n")
    image.add("/boot/firmware/user-data", f"#cloud-config\n{user_data}")


def picture(image):
    """Each path's kind, mode, owner, extended attributes and content."""
    found = {}
    for path in image.root.rglob("*"):
        name, info = f"/{path.relative_to(image.root)}", path.lstat()
        is_state = name.startswith(("/run", "/var/log", "/var/lib/cloud", "/data", "/boot"))
        if not is_state and name not in ("/var", "/var/lib"):
            marks = {n: os.getxattr(path, n) for n in os.listxattr(path, follow_symlinks=False)}
            content = path.read_bytes() if stat.S_ISREG(info.st_mode) else None
            link = os.readlink(path) if path.is_symlink() else None
            found[name] = oct(info.st_mode), info.st_uid, info.st_gid, marks, content, link
    return found


def holding(image, text):
    """The files that hold this text, as it is or as the state stores it, except the seed."""
    files = (p for p in image.root.rglob("*") if p.is_file() and not p.is_symlink())
    forms = text.encode(), text.encode().hex().encode()
    found = (
        f"/{p.relative_to(image.root)}" for p in files if any(f in p.read_bytes() for f in forms)
    )
    return [name for name in found if not name.startswith(("/boot/", "/var/lib/cloud/seed/"))]


def users(image):
    return [line.partition(":")[0] for line in image.read("/etc/passwd").splitlines()]


def reset(image, *words):
    run = image.cli("reset", "--yes", *words)
    assert (run.code, run.err) == (0, "")
    return run.out


@contextmanager
def mounted(image, point, *how):
    image.path(point).mkdir(parents=True, exist_ok=True)
    subprocess.run(
        ["mount", *(how or ("-t", "tmpfs", "-o", "mode=755", "disk")), image.path(point)],
        check=True,
    )
    try:
        yield
    finally:
        subprocess.run(["umount", image.path(point)], check=True)
