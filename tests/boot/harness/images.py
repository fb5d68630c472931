"""Cached root filesystems: a Debian base, with layers on it for packages and for tiny-ci."""

from __future__ import annotations

import atexit
import fcntl
import functools
import hashlib
import os
import shlex
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from .container import overlay, run_unbooted
from .tools import HarnessError, output, sh

CACHE = Path(os.environ.get("LAB_CACHE", "/var/cache/tiny-ci-lab")).resolve()
PROJECT = Path(__file__).resolve().parents[3]
AGENTS = ("tiny-ci", "cloud-init", "none")
SUITE, OLDER_SUITE = "trixie", "bookworm"  # Debian 13 and 12
KEEP_LAYER_SECONDS = 24 * 3600
INSTALL_READS = ("tiny_ci", "units", "conf", "setup.cfg")
BASE_PACKAGES = (
    "systemd", "systemd-sysv", "udev", "dbus", "kmod", "python3", "python3-yaml",
    "python3-urllib3", "openssh-server", "sudo", "iproute2", "passwd", "tzdata",
    "ca-certificates", "locales", "cloud-guest-utils", "fdisk", "e2fsprogs", "procps",
)  # fmt: skip
# The programs that read what tiny-ci writes. Their services are disabled.
CONSUMERS = (
    "chrony", "rsyslog", "dnf", "puppet-agent", "network-manager", "netplan.io", "wpasupplicant",
    "xfsprogs", "btrfs-progs", "dosfstools", "gdisk", "gnupg", "openssl", "wireguard-tools",
    "busybox", "acl", "attr", "apt-utils", "dpkg-dev", "git", "keyboard-configuration",
)  # fmt: skip
APT_SCRIPT = """\
set -e
export DEBIAN_FRONTEND=noninteractive {proxies}
printf '#!/bin/sh\\nexit 101\\n' > /usr/sbin/policy-rc.d
chmod +x /usr/sbin/policy-rc.d
apt-get update --error-on=any -o Acquire::Languages=none
apt-get install -y --purge --no-install-recommends -o Dpkg::Options::=--force-unsafe-io {changes}
rm /usr/sbin/policy-rc.d
"""
# For `PACKAGE/PATH`: one file of a package that would take long to install.
ONE_FILE_SCRIPT = """\
cd /var/cache/apt
apt-get download {package}
dpkg-deb --fsys-tarfile {package}_*.deb | tar -xC / ./{path}
"""


def cached(name: str, build: Callable[[Path], Path]) -> Path:
    """The tree `name`; `build` makes it in a scratch folder. Only its own users wait for it."""
    tree = CACHE / name
    (CACHE / "locks").mkdir(parents=True, exist_ok=True)
    with open(CACHE / "locks" / name, "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not tree.exists():
            print(f"building the image {name}", file=sys.stderr, flush=True)
            with tempfile.TemporaryDirectory(dir=CACHE, prefix="draft-") as scratch:
                build(Path(scratch)).rename(tree)
    return tree


def cached_layer(name: str, lowers: list[Path], change: Callable[[Path], object]) -> Path:
    """What `change` does to the root that `lowers` make."""

    def build(scratch: Path) -> Path:
        with overlay(lowers, scratch, scratch / "root") as root:
            change(root)
        return scratch / "changes"

    return cached(name, build)


def digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]


def forget_identity(root: Path) -> None:
    """An image, once baked, has no host keys and no machine id."""
    for key in [*root.glob("etc/ssh/ssh_host_*"), *root.glob("etc/dropbear/*_host_key*")]:
        key.unlink()
    (root / "etc/machine-id").write_text("")


def bootstrap(name: str, packages: Sequence[str], suite: str = SUITE) -> Path:
    def build(scratch: Path) -> Path:
        root = scratch / "root"
        scratch.chmod(0o755)  # apt downloads as its own user
        sh("mmdebstrap", "--variant=minbase", "--include=" + ",".join(packages), suite, root)
        forget_identity(root)
        (root / "etc/hostname").write_text("localhost\n")
        (root / "etc/hosts").write_text("127.0.0.1 localhost\n::1 localhost\n")
        (root / "etc/resolv.conf").write_text("")
        root.chmod(0o755)
        return root

    return cached(name if suite == SUITE else f"{name}-{suite}", build)


def apt_install(root: Path, changes: list[str]) -> None:
    """Reach the mirror as mmdebstrap does: by this computer's resolver and proxy."""
    names = ("http_proxy", "https_proxy", "no_proxy")
    proxies = [f"{name}={os.environ[name]}" for name in names if name in os.environ]
    whole = [change for change in changes if "/" not in change]
    script = APT_SCRIPT.format(proxies=shlex.join(proxies), changes=shlex.join(whole))
    for package, _, path in (change.partition("/") for change in changes if "/" in change):
        script += ONE_FILE_SCRIPT.format(package=package, path=path)
    options = [
        "--bind-ro=/etc/resolv.conf",
        "--bind-ro=/etc/hosts",
        "--tmpfs=/var/lib/apt/lists",
        "--tmpfs=/var/cache/apt",
    ]
    output(run_unbooted(root, script, 1200, options, online=True))
    forget_identity(root)


def enabled_units(root: Path) -> set[str]:
    return {link.name for link in root.glob("etc/systemd/system/*.wants/*")}


def install_consumers(root: Path) -> None:
    before = enabled_units(root)
    apt_install(root, list(CONSUMERS))
    units = sorted(enabled_units(root) - before)
    output(run_unbooted(root, shlex.join(["systemctl", "disable", *units]), 60))
    # A boot after `clean --machine-id` applies presets, which would enable them again.
    preset = root / "usr/lib/systemd/system-preset/10-lab.preset"
    preset.write_text("".join(f"disable {unit}\n" for unit in units))


def with_packages(base: Path, packages: Sequence[str], without: Sequence[str]) -> list[Path]:
    lowers, wanted = [base], set(packages)
    if wanted >= set(CONSUMERS):
        name = f"consumers-{digest(base.name, CONSUMERS)}"
        lowers = [cached_layer(name, lowers, install_consumers), base]
        wanted -= set(CONSUMERS)
    if changes := sorted(wanted | {f"{package}-" for package in without}):
        name = f"packages-{digest(lowers[0].name, changes)}"
        lowers = [cached_layer(name, lowers, lambda root: apt_install(root, changes)), *lowers]
    return lowers


@functools.cache
def snapshot(project: Path) -> tuple[Path, str]:
    """A copy of what `install` reads, and its digest: edits during a run reach no machine."""
    if not (project / "tiny_ci").is_dir():
        raise HarnessError(f"no tiny_ci package in {project}")
    copy = Path(tempfile.mkdtemp(prefix="tiny-ci-source-"))
    atexit.register(shutil.rmtree, copy)
    for source in (project / name for name in INSTALL_READS):
        if source.is_dir():
            ignore = shutil.ignore_patterns("__pycache__")
            shutil.copytree(source, copy / source.name, symlinks=True, ignore=ignore)
        elif source.exists():
            shutil.copy(source, copy)
    files = sorted(filter(Path.is_file, copy.rglob("*")))
    listing = [(str(f.relative_to(copy)), f.stat().st_mode, f.read_bytes()) for f in files]
    return copy, digest(listing)


def tiny_ci_layer(project: Path, lowers: list[Path]) -> Path:
    """What `python3 -m tiny_ci install`, run inside the image, adds to it."""
    source, version = snapshot(project.resolve())

    def install(root: Path) -> None:
        script = "cd /mnt && python3 -m tiny_ci install"
        output(run_unbooted(root, script, 120, [f"--bind-ro={source}:/mnt"]))
        for old in CACHE.glob("tiny-ci-*"):
            if old.stat().st_mtime < time.time() - KEEP_LAYER_SECONDS:
                shutil.rmtree(old, ignore_errors=True)

    layer = cached_layer(f"tiny-ci-{digest(version, lowers[0].name)}", lowers, install)
    os.utime(layer)
    return layer


def layers(
    agent: str,
    project: Path = PROJECT,
    packages: Sequence[str] = (),
    without: Sequence[str] = (),
    suite: str = SUITE,
) -> list[Path]:
    """The image of one of AGENTS, topmost layer first."""
    if agent not in AGENTS:
        raise HarnessError(f"the agent {agent!r} is not one of {', '.join(AGENTS)}")
    if agent == "cloud-init":
        base = bootstrap("cloud-init", [*BASE_PACKAGES, "cloud-init"], suite)
    else:
        base = bootstrap("base", BASE_PACKAGES, suite)
    lowers = with_packages(base, packages, without)
    return [tiny_ci_layer(project, lowers), *lowers] if agent == "tiny-ci" else lowers


def kernel_tree() -> Path:
    """A tree that holds Debian's cloud kernel and its modules."""
    return bootstrap("kernel", ["linux-image-cloud-amd64", "e2fsprogs"])
