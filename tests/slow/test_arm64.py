"""An arm64 image is built without running any arm64 program, and then boots in QEMU."""

import os
import shutil
import socket
import subprocess
import sys
import time

from tests.boot.harness import images
from tests.boot.harness.tools import sh
from tests.boot.harness.vm import NEEDLESS_UNITS
from tests.support.builders import program
from tests.support.image import PROJECT, SEED, needs_root

PACKAGES = """base-files base-passwd bash coreutils dash grep sed util-linux mount login libc-bin
systemd-sysv udev kmod passwd python3 python3-yaml openssh-server linux-image-cloud-arm64"""
PYTHON = "3.13"  # Debian 13's
SECONDS_TO_BOOT = 900
# What the packages' own scripts, which are not run, would have done.
CONFIGURE = """
cd "$1"
cp usr/share/base-passwd/passwd.master etc/passwd
cp usr/share/base-passwd/group.master etc/group
cut -d: -f1 etc/passwd | sed 's/$/:*:20000::::::/' | install -m 600 /dev/stdin etc/shadow
sed -i 's/:[*]:/:x:/' etc/passwd
sed 's/^UsePAM yes/UsePAM no/' usr/share/openssh/sshd_config > etc/ssh/sshd_config
: > etc/machine-id
: > etc/resolv.conf
echo localhost > etc/hostname
SYSTEMCTL_SKIP_SYSV=1 systemctl --root=. enable ssh.service systemd-networkd.service
"""


def extracted():
    def build(scratch):
        scratch.chmod(0o755)
        options = ["--variant=extract", "--arch=arm64", "--include=" + ",".join(PACKAGES.split())]
        sh("mmdebstrap", *options, images.SUITE, scratch / "root")
        return scratch / "root"

    return images.cached(f"arm64-{images.digest(PACKAGES)}", build)


def native_python():
    def build(scratch):
        create = [program("micromamba"), "create", "--yes", "--override-channels"]
        sh(*create, "-c", "conda-forge", "--prefix", scratch / "python", f"python={PYTHON}")
        return scratch / "python"

    return images.cached(f"python-{PYTHON}", build) / f"bin/python{PYTHON}"


def build_image(root, key):
    python = native_python()
    sh("cp", "-a", extracted(), root)
    sh("sh", "-ec", CONFIGURE, "sh", root)
    sh(program("depmod"), "-b", root / "usr", *os.listdir(root / "usr/lib/modules"))
    libraries = [root / f"usr/lib/python{version}" for version in ("3", PYTHON)]
    sh(python, "-m", "compileall", "-q", "-s", root, "-p", "/", *libraries)
    for unit in NEEDLESS_UNITS:
        (root / "etc/systemd/system" / unit).symlink_to("/dev/null")
    baked = root.with_name("baked")
    baked.write_text("#cloud-config\nusers: [{name: sshd, system: true, homedir: /run/sshd}]\n")
    env = {**os.environ, "PATH": str(python.parent), "SOURCE_DATE_EPOCH": "1700000000"}
    for words in (["install"], ["apply", baked]):
        argv = [sys.executable, "-m", "tiny_ci", *words, "--root", root]
        done = subprocess.run(argv, cwd=PROJECT, env=env, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
    (root / "usr/lib/tiny-ci/source.zip").unlink()  # so only the byte-code can run
    (root / "etc/cloud/cloud.cfg.d/lab.cfg").write_text("datasource_list: [NoCloud]\n")
    seed = root / SEED.lstrip("/")
    seed.mkdir(parents=True)
    (seed / "meta-data").write_text("instance-id: i-1\nlocal-hostname: board\n")
    (seed / "user-data").write_text(
        "#cloud-config\nssh_genkeytypes: [ed25519]\n"
        f"users: [{{name: owner, ssh_authorized_keys: ['{key}']}}]\n"
    )


@needs_root
def test_an_arm64_tree_boots_to_a_key_login(tmp_path):
    root, disk, key, console = (tmp_path / name for name in ("root", "disk", "key", "console"))
    sh("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "owner", "-f", key)
    build_image(root, key.with_suffix(".pub").read_text().strip())
    sh("mkfs.ext4", "-q", "-d", root, disk, "1G")
    kernel = shutil.copy(next(root.glob("boot/vmlinuz-*")), tmp_path)
    shutil.rmtree(root)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    qemu = [
        *(program("qemu-system-aarch64"), "-M", "virt", "-cpu", "cortex-a53", "-m", "512"),
        *("-nodefaults", "-no-reboot", "-display", "none", "-serial", f"file:{console}"),
        *("-kernel", kernel, "-append", "root=/dev/nvme0n1 rootwait rw panic=-1 norandmaps"),
        *("-drive", f"if=none,id=root,format=raw,cache=unsafe,file={disk}"),
        *("-device", "nvme,drive=root,serial=root", "-device", "virtio-rng-pci"),
        # `restrict` leaves the guest no way out.
        *("-netdev", f"user,id=net,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:22"),
        *("-device", "virtio-net-pci,netdev=net,romfile="),
    ]
    ssh = ["ssh", "-F", "none", "-i", key, "-p", str(port), "-oBatchMode=yes"]
    ssh += ["-oConnectTimeout=20", "-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null"]
    ssh += ["owner@127.0.0.1", "id -un; uname -nm; tiny-ci status --wait"]

    with subprocess.Popen(qemu) as vm:
        try:
            deadline = time.monotonic() + SECONDS_TO_BOOT
            while (done := subprocess.run(ssh, capture_output=True, text=True)).returncode == 255:
                assert vm.poll() is None and time.monotonic() < deadline, done.stderr
                time.sleep(2)
        finally:
            vm.kill()
            print(console.read_text(errors="replace")[-6000:])

    assert (done.returncode, done.stdout) == (0, "owner\nboard aarch64\nstatus: done\n")
