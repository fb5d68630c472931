"""A VM with two root partitions and a data partition, which RAUC updates."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from pathlib import Path

from .tools import sh
from .vm import DISK_ID, MIB, VM

PACKAGES = ("rauc", "rauc-service", "squashfs-tools", "openssl")
PARTITIONS = {"A": 1, "B": 2, "data": 3}
DATA_MIB = 32
# Emulation would spend most of an update on hashing and copying these.
NEEDLESS = (
    "usr/share/doc", "usr/share/man", "usr/share/locale", "usr/share/i18n", "usr/share/info",
    "usr/share/perl", "usr/lib/x86_64-linux-gnu/gconv", "var/cache/apt", "var/lib/apt/lists",
)  # fmt: skip
SYSTEM_CONF = """\
[system]
compatible=lab
bootloader=custom
data-directory=/data/rauc
[handlers]
bootloader-custom-backend=/usr/local/lib/lab-boot-loader
[keyring]
path=/etc/rauc/cert.pem
[slot.rootfs.0]
device=/dev/nvme0n1p1
type=raw
bootname=A
[slot.rootfs.1]
device=/dev/nvme0n1p2
type=raw
bootname=B
"""
# The boot loader's variables are files. A slot is on trial until it is marked.
BOOT_LOADER = """\
#!/bin/sh
cd /data/loader
case $1 in
get-primary) cat primary ;;
set-primary) echo $2 > primary ;;
get-state) grep -x good $2 || echo bad ;;
set-state) echo $3 > $2 ;;
*) exit 1 ;;
esac
"""
MAKE_KEY = """\
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /O=lab/CN=lab \\
    -not_before 20200101000000Z -keyout /srv/key.pem -out /etc/rauc/cert.pem
"""
MANIFEST = "[update]\ncompatible=lab\n[bundle]\nformat=plain\n[image.rootfs]\nfilename=root.img\n"
MAKE_BUNDLE = """\
rauc bundle --cert=/etc/rauc/cert.pem --key=/srv/key.pem --mksquashfs-args='-comp lz4' \\
    /srv/content /srv/update.raucb
"""


class SlotsVM(VM):
    """Slot A has the machine's image, and /data its folder of that name. Slot B is blank."""

    options: tuple[str, ...] = ()  # more of QEMU's

    def prepare_image(self) -> None:
        machine = self.machine
        data = f"PARTUUID={DISK_ID}-0{PARTITIONS['data']}"
        machine.write("etc/fstab", f"/dev/root / ext4 defaults 0 0\n{data} /data ext4 defaults\n")
        super().prepare_image()
        machine.write("etc/rauc/system.conf", SYSTEM_CONF)
        machine.write("usr/local/lib/lab-boot-loader", BOOT_LOADER, 0o755)
        machine.write("data/loader/primary", "A\n")
        machine.out(MAKE_KEY)
        shutil.move(machine.path("data"), self.home / "data")
        machine.path("data").mkdir()
        for folder in NEEDLESS:
            shutil.rmtree(machine.path(folder), ignore_errors=True)

    def make_root_disk(self) -> None:
        disk, root = self.home / "root.img", self.machine.root
        self.mib = int(sh("du", "-sm", root).split()[0]) + 50
        sizes = (self.mib, self.mib + 16, DATA_MIB)
        sh("truncate", "-s", f"{2 + sum(sizes)}M", disk)
        lines = "".join(f"size={mib}MiB, type=83\n" for mib in sizes)
        sh("sfdisk", disk, stdin=f"label-id: 0x{DISK_ID}\n{lines}")
        self.data_offset = (1 + sum(sizes[:2])) * MIB
        make_ext4(root, disk, self.mib, MIB)
        make_ext4(self.home / "data", disk, DATA_MIB, self.data_offset)

    def add_update(self) -> None:
        """The machine's image as it is now, as update.raucb on /dev/disk/by-id/virtio-update."""
        machine, folder = self.machine, self.home / "update"
        make_ext4(machine.root, self.home / "new.img", self.mib)
        machine.write("srv/content/manifest.raucm", MANIFEST)
        sh("mv", self.home / "new.img", machine.path("srv/content/root.img"))
        machine.out(MAKE_BUNDLE, timeout=180)
        folder.mkdir()
        shutil.move(machine.path("srv/update.raucb"), folder)
        make_ext4(folder, self.add_disk("update", self.mib), self.mib)

    def loader(self, name: str) -> str:
        """One of the boot loader's variables: `primary`, or a slot's state."""
        image = f"{self.home}/root.img?offset={self.data_offset}"
        return sh("debugfs", "-R", f"cat /loader/{name}", image).strip()

    def command(self, cmdline: str, drives: Mapping[str, Path]) -> list[str]:
        slot = self.loader("primary")
        root = f"root=PARTUUID={DISK_ID}-0{PARTITIONS[slot]} rauc.slot={slot}"
        return [*super().command(f"{cmdline} {root}", drives), *self.options]


def make_ext4(folder: Path, image: Path, mib: int, offset: int = 0) -> None:
    options = f"offset={offset},lazy_itable_init=0,nodiscard"
    sh(
        "mkfs.ext4",
        "-qF",
        "-b",
        4096,
        "-N",
        mib * 100,
        "-d",
        folder,
        "-E",
        options,
        image,
        f"{mib}M",
    )
