"""A VM with a USB bus. Debian's cloud kernel has no USB, so this one boots the full kernel."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from . import images
from .container import run_unbooted
from .tools import output
from .vm import VM

FOR_ROOT = "nvme crc32c_generic ext4"
FOR_LATER = "virtio_blk xhci_pci usb_storage sd_mod vfat nls_cp437 nls_ascii nls_utf8 isofs"
# Debian's initrd, and unpacking compressed modules, would take most of an emulated boot.
TRIM = f"""\
set -e
version=$(ls /usr/lib/modules)
files() {{ modprobe -S $version -aD "$@" | awk '/^insmod/ && !seen[$2]++ {{print $2}}'; }}
mkdir -p /out/boot /out/usr/lib/modules/$version /initrd/dev /initrd/root
cp /boot/vmlinuz-$version /out/boot
cp /usr/lib/modules/$version/modules.[bo]* /out/usr/lib/modules/$version
for file in $(files {FOR_LATER}); do
    busybox xzcat $file > /out/usr/lib/modules/$version/$(basename $file .xz)
done
depmod -b /out/usr $version
cd /initrd
cp /usr/bin/busybox .
echo '#!/busybox sh' > init
for file in $(files {FOR_ROOT}); do
    busybox xzcat $file > $(basename $file .xz)
    echo "/busybox insmod /$(basename $file .xz)" >> init
done
cat >> init <<END
/busybox mount -t devtmpfs dev /dev
until [ -e /dev/nvme0n1p1 ]; do /busybox sleep 0.1; done
/busybox mount -t ext4 /dev/nvme0n1p1 /root
exec /busybox switch_root /root /sbin/init
END
chmod +x init
find . | busybox cpio -o -H newc > /out/boot/initrd
"""
# The guest's third serial port leads to QEMU's monitor.
FUNCTIONS = """\
ask() { echo "$1" | tee /dev/console > /dev/ttyS2; }
plug() { ask "device_add usb-storage,id=stick,drive=$1"
    until [ -e /dev/disk/by-label/CIDATA ]; do sleep 0.2; done; udevadm settle; }
pull() { ask "device_del stick"
    while [ -e /dev/disk/by-label/CIDATA ]; do sleep 0.2; done; }
"""


def kernel_tree() -> Path:
    """The kernel, an initrd that only mounts the root, and the modules for a USB stick."""

    def build(scratch: Path) -> Path:
        base = images.layers("none")
        with images.overlay(base, scratch, scratch / "root") as root:
            tool = "/usr/sbin/update-initramfs"
            output(
                run_unbooted(root, f"dpkg-divert --no-rename {tool}; ln -s /bin/true {tool}", 60)
            )
            images.apt_install(root, ["linux-image-amd64", "busybox-static"])
            output(run_unbooted(root, TRIM, 300))
        return scratch / "changes/out"

    return images.cached(f"kernel-usb-{images.digest(TRIM)}", build)


class UsbVM(VM):
    """Its scripts have `plug NAME` and `pull`, for one stick labelled CIDATA at a time."""

    sticks: Mapping[str, Path] = {}  # images, by name; one without write permission is read-only
    plugged = ""  # the one that is in at power-on

    def kernel_tree(self) -> Path:
        return kernel_tree()

    def prepare_image(self) -> None:
        super().prepare_image()
        self.machine.write("etc/modules-load.d/usb.conf", "xhci_pci\nusb_storage\nsd_mod\n")

    def command(self, cmdline: str, drives: Mapping[str, Path]) -> list[str]:
        argv = super().command(cmdline, drives)
        argv += ["-initrd", str(self.kernel_tree() / "boot/initrd"), "-device", "qemu-xhci"]
        # One way only: the guest's terminal would echo the monitor's answers back to it.
        commands = self.home / "monitor.in"
        commands.unlink(missing_ok=True)
        os.mkfifo(commands)
        (self.home / "monitor.out").write_text("")
        argv += ["-chardev", f"pipe,id=monitor,path={self.home}/monitor", "-mon", "monitor"]
        argv += ["-serial", f"file:{commands}"]
        for name, image in self.sticks.items():
            access = "off" if image.stat().st_mode & 0o200 else "on"
            argv += ["-blockdev", f"file,node-name={name},filename={image},read-only={access}"]
        if self.plugged:
            argv += ["-device", f"usb-storage,id=stick,drive={self.plugged}"]
        return argv

    def out(self, script: str, cmdline: str = "", timeout: float = 300) -> str:
        return super().out(FUNCTIONS + script, cmdline, timeout)
