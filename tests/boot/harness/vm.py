"""A machine's image in QEMU, with no network: a real kernel and real disks."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

from . import images
from .machine import SEED_DIR, Machine
from .tools import HarnessError, sh

MIB = 1 << 20
DISK_ID = "1ab01ab0"
ROOT = f"PARTUUID={DISK_ID}-01"
# After `quiet`, each of these saves emulation time. Most of all norandmaps: QEMU translates a
# library anew for each address at which it is loaded.
KERNEL_LINE = (
    f"root={ROOT} rootwait rw console=ttyS0 panic=-1 quiet norandmaps "
    "mitigations=off cryptomgr.notests no_timer_check tsc=reliable audit=0 init_on_alloc=0 "
    "lsm=capability initcall_blacklist=tracer_init_tracefs"
)
NEEDLESS_UNITS = (
    "serial-getty@.service", "getty@.service", "getty-static.service", "ldconfig.service",
    "e2scrub_reap.service", "timers.target", "systemd-journal-catalog-update.service",
    "dev-hugepages.mount", "dev-mqueue.mount", "sys-kernel-debug.mount",
    "sys-kernel-tracing.mount", "sys-kernel-config.mount", "sys-fs-fuse-connections.mount",
    "modprobe@.service", "systemd-binfmt.service", "proc-sys-fs-binfmt_misc.automount",
    "systemd-update-done.service", "systemd-pstore.service",
    "systemd-udev-load-credentials.service",
)  # fmt: skip
NEEDLESS_GENERATORS = ("ssh", "getty", "gpt-auto", "hibernate-resume", "sysv", "tpm2", "rc-local")
# Disks and interfaces only: most of a full coldplug goes on terminals and memory blocks.
COLDPLUG = """\
[Service]
ExecStart=
ExecStart=udevadm trigger --action=add -s block -s net -s virtio
"""
CHECK_UNIT = """\
[Unit]
ConditionKernelCommandLine=lab.check
SuccessAction=poweroff
FailureAction=poweroff
[Service]
ExecStart=/usr/local/lib/lab-check
Environment=HOME=/root
"""
CHECK_SCRIPT = """\
#!/bin/sh
systemctl is-system-running --wait > /dev/null
udevadm settle
cat /dev/disk/by-id/virtio-lab-check > /run/lab-check
sh /run/lab-check > /run/lab-check.out 2>&1
echo "lab-check exit $?" | cat /run/lab-check.out - > /dev/ttyS1
"""


def accelerator() -> list[str]:
    """Some nested hosts have a /dev/kvm, no hardware behind it, and crash a stock kernel."""
    hardware = re.search(r"\b(vmx|svm)\b", Path("/proc/cpuinfo").read_text())
    if hardware and os.access("/dev/kvm", os.R_OK | os.W_OK):
        return ["-accel", "kvm", "-cpu", "host"]
    return ["-accel", "tcg", "-cpu", "qemu64,+rdrand,-svm"]


class VM:
    """Use in a `with` block. It starts as a copy of `machine`, and its disks last until it ends.

    The root is /dev/nvme0n1p1, which leaves 1 GiB of its disk free; the kernel needs no initrd
    for it. Other drives are /dev/vda, vdb and so on, in the order added. If `machine` has a
    seed, it moves to a `cidata` CD, which is the first of them.
    """

    def __init__(self, machine: Machine, memory: int = 512) -> None:
        self.machine = machine
        self.memory = memory
        self.drives: dict[str, Path] = {}
        self.output = ""
        self.returncode: int | None = None

    def __enter__(self) -> VM:
        self.home = Path(tempfile.mkdtemp(dir=self.machine.home, prefix="vm-"))
        seed = self.machine.path(SEED_DIR)
        if seed.is_dir():
            self.add_files("seed", {file.name: file.read_bytes() for file in seed.iterdir()})
            shutil.rmtree(seed)
        self.prepare_image()
        self.make_root_disk()
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.home)

    def kernel_tree(self) -> Path:
        return images.kernel_tree()

    def prepare_image(self) -> None:
        machine = self.machine
        sh("cp", "-a", self.kernel_tree() / "usr/lib/modules", machine.path("usr/lib"))
        fstab = machine.read("etc/fstab") or ""
        if not re.search(r"^[^#\s]+\s+/\s", fstab, re.M):
            machine.write("etc/fstab", f"{ROOT} / ext4 defaults 0 0\n{fstab}")
        machine.write("usr/local/lib/lab-check", CHECK_SCRIPT, 0o755)
        machine.write("etc/systemd/system/lab-check.service", CHECK_UNIT)
        units = machine.path("etc/systemd/system")
        sh("ln", "-sf", "../lab-check.service", units / "multi-user.target.wants")
        for unit in NEEDLESS_UNITS:
            sh("ln", "-sf", "/dev/null", units / unit)
        for name in NEEDLESS_GENERATORS:  # an empty file masks one
            machine.write(f"etc/systemd/system-generators/systemd-{name}-generator", "")
        machine.write("etc/systemd/system/systemd-udev-trigger.service.d/lab.conf", COLDPLUG)

    def make_root_disk(self) -> None:
        disk, root = self.home / "root.img", self.machine.root
        mib = int(sh("du", "-sm", root).split()[0]) + 300
        sh("truncate", "-s", f"{1 + mib + 1024}M", disk)
        sh("sfdisk", disk, stdin=f"label-id: 0x{DISK_ID}\nstart=2048, size={mib}MiB, type=83\n")
        options = f"offset={MIB},lazy_itable_init=0"
        sh("mkfs.ext4", "-q", "-d", root, "-E", options, disk, f"{mib}M")

    def add_disk(self, name: str, mib: int = 256) -> Path:
        """A blank drive, also /dev/disk/by-id/virtio-NAME. It replaces one of the same name."""
        self.drives[name] = image = self.home / f"drive-{name}.img"
        with open(image, "wb") as file:
            file.truncate(mib * MIB)
        return image

    def add_files(
        self, name: str, files: Mapping[str, str | bytes], label: str = "cidata", fat: bool = False
    ) -> Path:
        """A drive that holds `files`, as ISO 9660 or FAT."""
        image = self.add_disk(name, 32 if fat else 0)
        folder = Path(tempfile.mkdtemp(dir=self.home))
        for path, content in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(content.encode() if isinstance(content, str) else content)
        if fat:
            sh("mkfs.vfat", "-n", label, image)
            sh("mcopy", "-s", "-i", image, *folder.iterdir(), "::")
        else:
            sh("xorriso", "-as", "mkisofs", "-V", label, "-J", "-r", "-o", image, folder)
        return image

    def seed(self, user_data: str | bytes, instance_id: str = "i-lab-1", fat: bool = False) -> None:
        meta_data = f"instance-id: {instance_id}\nlocal-hostname: lab\n"
        self.add_files("seed", {"user-data": user_data, "meta-data": meta_data}, fat=fat)

    def command(self, cmdline: str, drives: Mapping[str, Path]) -> list[str]:
        boot = self.kernel_tree() / "boot"
        argv = ["qemu-system-x86_64", *accelerator(), "-m", str(self.memory), "-no-reboot"]
        # With two emulated processors, the kernel's patching of its own code can crash it.
        argv += ["-smp", "1", "-nodefaults", "-nic", "none", "-display", "none"]
        argv += ["-serial", f"file:{self.home}/console", "-serial", f"file:{self.home}/output"]
        argv += ["-kernel", str(next(boot.glob("vmlinuz-*")))]
        argv += ["-append", f"{KERNEL_LINE} {cmdline}"]
        for name, image in {"root": self.home / "root.img", **drives}.items():
            device = "nvme" if name == "root" else "virtio-blk-pci"
            argv += ["-drive", f"if=none,id={name},format=raw,cache=unsafe,file={image}"]
            argv += ["-device", f"{device},drive={name},serial={name}"]
        return argv

    def boot(self, run: str | None = "true", cmdline: str = "", timeout: float = 300) -> str:
        """Boot, run the shell script `run`, power off, and return the console's text.

        The script leaves `output` (both streams) and `returncode`, which is None if it did not
        finish. With `run=None` the machine has to power off, or reboot, by itself.
        """
        drives = dict(self.drives)
        if run is not None:
            drives["lab-check"] = self.home / "check.img"
            script = run.encode()
            drives["lab-check"].write_bytes(script + b"\n" * (512 - len(script) % 512))
            cmdline = f"lab.check {cmdline}"
        try:
            sh(*self.command(cmdline, drives), timeout=timeout)
        except subprocess.TimeoutExpired:
            raise HarnessError(f"still on after {timeout} s:\n{self.console()[-3000:]}") from None
        text = (self.home / "output").read_text(errors="replace")
        ended = re.fullmatch(r"(.*)lab-check exit (\d+)\n", text, re.S)
        self.output, self.returncode = (ended[1], int(ended[2])) if ended else (text, None)
        return self.console()

    def out(self, script: str, cmdline: str = "", timeout: float = 300) -> str:
        """Boot, and return the output of a script that must succeed."""
        console = self.boot(script, cmdline, timeout)
        if self.returncode != 0:
            raise HarnessError(f"exit {self.returncode}: {self.output}\n{console[-3000:]}")
        return self.output

    def console(self) -> str:
        return (self.home / "console").read_text(errors="replace")
