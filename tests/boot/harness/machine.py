"""A throw-away machine that boots real systemd in a container with no way out."""

from __future__ import annotations

import fcntl
import os
import shutil
import signal
import struct
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from . import container, images
from .container import children
from .mock import Handler, Mock
from .network import new_namespace
from .tools import HarnessError, output, sh

SEED_DIR = "var/lib/cloud/seed/nocloud"
# Both agents get the same settings. No datasource in the list uses a network.
SETTINGS = """\
datasource_list: [NoCloud, None]
network: {config: disabled}
ssh_genkeytypes: [ed25519, ecdsa]
system_info:
  default_user:
    name: debian
    gecos: Debian
    lock_passwd: true
    groups: [adm, sudo]
    sudo: ["ALL=(ALL) NOPASSWD:ALL"]
    shell: /bin/bash
"""
# After `clean --machine-id` systemd enables these; they wait for a network and a keyboard.
WAIT_ONLINE = "systemd-networkd-wait-online.service"
FIRSTBOOT = "systemd-firstboot.service"
# ext4's EXT4_IOC_SHUTDOWN with EXT4_GOING_FLAGS_NOLOGFLUSH: write nothing more, from now on.
DROP_WRITES = (0x8004587D, struct.pack("I", 2))
SHOW_UNIT_TIMES = (
    "systemctl show --all 'cloud-*.service' 'tiny-ci*.service' -p Id -p Type "
    "-p InactiveExitTimestampMonotonic -p ActiveEnterTimestampMonotonic "
    "-p ExecMainExitTimestampMonotonic"
)


def is_booted_init(pid: int) -> bool:
    """Until it becomes systemd, a child of nspawn may still see this machine's /run."""
    with suppress(OSError):
        return (
            Path(f"/proc/{pid}/comm").read_text() == "systemd\n"
            and Path(f"/proc/{pid}/root/run/systemd/private").exists()
        )
    return False


def clean_up_when_terminated() -> None:
    """Make `timeout` and a closed terminal unwind `with` blocks, as Ctrl-C does."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)


def freeze(pid: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGSTOP)
    for child in children(pid):
        freeze(child)


def inside(root: Path, path: str) -> Path:
    """Where `path` leads for a process whose root is `root`: no link leaves the tree."""
    done: list[str] = []
    todo = path.split("/")[::-1]
    for _ in range(1000):
        if not todo:
            return root.joinpath(*done)
        name = todo.pop()
        if name == "..":
            del done[-1:]
        elif name not in ("", "."):
            step = root.joinpath(*done, name)
            if step.is_symlink():
                target = os.readlink(step)
                done = [] if target.startswith("/") else done
                todo += target.split("/")[::-1]
            else:
                done.append(name)
    raise OSError(f"too many links in {path}")


def busy_stretches(shown: str) -> list[tuple[float, float, str]]:
    """Start, end (seconds) and name of each stretch in which a unit of the agent was busy."""
    runs = []
    for block in filter(None, shown.strip().split("\n\n")):
        unit = dict(line.split("=", 1) for line in block.splitlines())
        start = int(unit["InactiveExitTimestampMonotonic"])
        end = int(unit["ActiveEnterTimestampMonotonic"])
        if unit["Type"] != "notify":  # a notify unit waits for the stage units to call it
            end = max(end, int(unit["ExecMainExitTimestampMonotonic"]))
        if start:
            runs.append((start / 1e6, max(start, end) / 1e6, unit["Id"]))
    merged: list[tuple[float, float, str]] = []
    for start, end, name in sorted(runs):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end), merged[-1][2])
        else:
            merged.append((start, end, name))
    return merged


class Machine:
    """Use in a `with` block. The disk survives `poweroff`, `kill` and `boot` until it ends.

    `packages` are installed in the image and `without` are purged from it. `settings` replaces
    SETTINGS (None: no file). `wait_online` leaves networkd's wait-online service unmasked. With
    `own_disk`, changes go to an ext4 image of their own, which `cut_power` needs.
    """

    def __init__(
        self,
        agent: str = "tiny-ci",
        project: Path = images.PROJECT,
        own_disk: bool = False,
        *,
        packages: Sequence[str] = (),
        without: Sequence[str] = (),
        settings: str | None = SETTINGS,
        wait_online: bool = False,
        suite: str = images.SUITE,
    ) -> None:
        self.agent = agent
        self.own_disk = own_disk
        self.settings = settings
        self.masked = [FIRSTBOOT] if wait_online else [FIRSTBOOT, WAIT_ONLINE]
        self.lowers = images.layers(agent, project, packages, without, suite)
        self.mocks: list[Mock] = []
        self.veths: list[tuple[str, str]] = []
        self.options: list[str] = []  # more of systemd-nspawn's, for the boots to come
        self.while_on = ExitStack()
        self.nspawn: subprocess.Popen[bytes] | None = None
        self.pid1 = 0

    def __enter__(self) -> Machine:
        with ExitStack() as undo:
            self.home = Path(tempfile.mkdtemp(dir=images.CACHE, prefix="machine-"))
            undo.callback(shutil.rmtree, self.home)
            self.mounts = undo.enter_context(ExitStack())
            undo.callback(self.kill)
            self.changes = self.home / "disk/changes"
            if self.own_disk:
                eager = "lazy_itable_init=0,lazy_journal_init=0"
                sh("mkfs.ext4", "-q", "-E", eager, self.home / "disk.img", "256M")
            self.mount()
            if self.settings is not None:
                self.write("etc/cloud/cloud.cfg.d/90-lab.cfg", self.settings)
            for unit in self.masked:
                (self.root / "etc/systemd/system" / unit).symlink_to("/dev/null")
            self.undo = undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.undo.close()

    def mount(self) -> None:
        disk = self.home / "disk"
        disk.mkdir(exist_ok=True)
        if self.own_disk:
            self.mounts.enter_context(container.mounted(disk, "-o", "loop", self.home / "disk.img"))
        self.root = self.mounts.enter_context(
            container.overlay(self.lowers, disk, self.home / "root")
        )

    def path(self, path: str) -> Path:
        """A path of the machine as seen from outside; it covers /run while the machine is on."""
        return inside(Path(f"/proc/{self.pid1}/root") if self.pid1 else self.root, path)

    def write(self, path: str, content: str | bytes, mode: int = 0o644) -> None:
        target = self.path(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content.encode() if isinstance(content, str) else content)
        target.chmod(mode)

    def read(self, path: str) -> str | None:
        target = self.path(path)
        return target.read_text(errors="replace") if target.is_file() else None

    def seed(self, user_data: str | bytes, instance_id: str = "i-lab-1") -> None:
        self.write(f"{SEED_DIR}/user-data", user_data, 0o600)
        self.write(f"{SEED_DIR}/meta-data", f"instance-id: {instance_id}\nlocal-hostname: lab\n")

    def seed_from(self, source: Path) -> None:
        """Seed from a user-data file, or from a folder of NoCloud files."""
        self.seed(b"" if source.is_dir() else source.read_bytes())
        for path in source.iterdir() if source.is_dir() else ():
            self.write(f"{SEED_DIR}/{path.name}", path.read_bytes(), 0o600)

    def add_unit(
        self, name: str, command: str, order: str = "", wanted_by: str = "multi-user.target"
    ) -> None:
        """A service that runs a shell command once. `order` goes in its [Unit] section."""
        self.write(f"opt/{name}", f"#!/bin/sh\n{command}\n", 0o755)
        service = f"Type=oneshot\nRemainAfterExit=yes\nExecStart=/opt/{name}"
        self.write(f"etc/systemd/system/{name}.service", f"[Unit]\n{order}\n[Service]\n{service}\n")
        if wanted_by:
            wants = self.path(f"etc/systemd/system/{wanted_by}.wants")
            wants.mkdir(exist_ok=True)
            (wants / f"{name}.service").symlink_to(f"../{name}.service")

    def add_jinja(self) -> None:
        """Jinja2, which only cloud-init's image has."""
        peer = images.layers("cloud-init")[0]
        for name in ("jinja2", "markupsafe"):
            folder = f"usr/lib/python3/dist-packages/{name}"
            shutil.copytree(peer / folder, self.path(folder), dirs_exist_ok=True)

    def serve(self, handler: Handler, port: int = 8000) -> Mock:
        """Answer HTTP on the machine's 127.0.0.1, from now on and from the start of each boot."""
        mock = Mock(handler, port)
        self.mocks.append(mock)
        if self.pid1:
            self.while_on.enter_context(mock.listening(self.network.socket()))
        return mock

    def add_veth(self, name: str, mac: str) -> None:
        """Later boots find this interface. Its other end, peer0 for the first, is inside too."""
        self.veths.append((name, mac))

    def start(self, cmdline: str = "") -> None:
        """Power on, and return as soon as systemd runs."""
        if self.nspawn:
            raise HarnessError("the machine is already on: power it off first")
        if self.own_disk:
            sh("sync", "--file-system", self.changes)
        self.network = self.while_on.enter_context(new_namespace())
        for index, (name, mac) in enumerate(self.veths):
            self.network.add_veth(name, mac, f"peer{index}")
        for mock in self.mocks:
            self.while_on.enter_context(mock.listening(self.network.socket()))
        cgroup = self.while_on.enter_context(container.own_cgroup())
        # nspawn mounts /sys before it joins the namespace, so it has to start in there.
        argv = ["nsenter", f"--net={self.network.path}", *container.nspawn(self.root, cgroup)]
        argv += ["--capability=CAP_NET_ADMIN"]  # over its own namespace, as --private-network gives
        argv += self.options
        argv += [f"--network-namespace-path={self.network.path}", "--boot", "--", *cmdline.split()]
        with open(self.home / "console", "wb") as console:
            self.nspawn = subprocess.Popen(
                argv, stdin=subprocess.DEVNULL, stdout=console, stderr=console
            )
        while not self.pid1:
            if self.nspawn.poll() is not None:
                raise HarnessError("the container did not start: " + self.console())
            self.pid1 = next(filter(is_booted_init, children(self.nspawn.pid)), 0)
            time.sleep(0.005)

    def wait(self, timeout: float = 60) -> str:
        """Wait for the end of the boot: `running`, `degraded`, or `down` if it stopped itself."""
        try:
            state = self.run("systemctl is-system-running --wait", timeout).stdout.strip()
        except subprocess.TimeoutExpired:
            jobs = self.run("systemctl list-jobs").stdout
            raise HarnessError(f"still booting after {timeout} s:\n{jobs}") from None
        if state in ("running", "degraded"):
            return state
        self.wait_until_off()
        return "down"

    def boot(self, cmdline: str = "", timeout: float = 60) -> str:
        self.start(cmdline)
        return self.wait(timeout)

    def run(self, script: str, timeout: float = 60) -> subprocess.CompletedProcess[str]:
        """Run a shell script as root inside the running machine."""
        if not self.pid1:
            raise HarnessError("the machine is off: boot it, or use run_offline")
        enter = ["nsenter", "--all", "--root", "--wd", f"--target={self.pid1}"]
        return container.capture([*enter, *container.shell(script)], timeout)

    def out(self, script: str, timeout: float = 60) -> str:
        """The output of a script that must succeed, whether the machine is on or off."""
        return output((self.run if self.pid1 else self.run_offline)(script, timeout))

    def run_offline(self, script: str, timeout: float = 60) -> subprocess.CompletedProcess[str]:
        """Run a shell script as root on the disk of a machine that is off, as a baker would."""
        if self.nspawn:
            raise HarnessError("the machine is on: power it off, or use run")
        return container.run_unbooted(self.root, script, timeout)

    def unit_runs(self) -> list[tuple[float, float, str]]:
        return busy_stretches(self.run(SHOW_UNIT_TIMES).stdout)

    def console(self) -> str:
        return (self.home / "console").read_text(errors="replace")

    def poweroff(self) -> None:
        self.stop(signal.SIGRTMIN + 4)

    def kill(self) -> None:
        """Stop every process at once, as a crash does. What was written stays."""
        if self.pid1:
            freeze(self.pid1)
        self.stop(signal.SIGKILL)

    def cut_power(self) -> None:
        """Like `kill`, but only what had reached the disk stays."""
        freeze(self.pid1)
        disk = os.open(self.home / "disk", os.O_RDONLY)
        fcntl.ioctl(disk, *DROP_WRITES)  # or a flush under way would go on during the copy
        os.close(disk)
        sh("cp", "--sparse=always", self.home / "disk.img", self.home / "cut.img")
        self.kill()
        self.mounts.close()
        (self.home / "cut.img").replace(self.home / "disk.img")
        self.mount()

    def stop(self, how: int) -> None:
        if self.nspawn and self.nspawn.poll() is None:
            for pid in [self.pid1] if self.pid1 else [*children(self.nspawn.pid), self.nspawn.pid]:
                with suppress(ProcessLookupError):
                    os.kill(pid, how)
        self.wait_until_off()

    def wait_until_off(self) -> None:
        if self.nspawn:
            self.nspawn.wait(timeout=120)
        self.nspawn, self.pid1 = None, 0
        self.while_on.close()
