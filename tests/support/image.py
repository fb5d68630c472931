"""A scratch root that looks like a small Debian image, and ways to run tiny-ci on it."""

import json
import os
import re
import shutil
import stat
import subprocess
import sys
import tempfile
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from tiny_ci import cli
from tiny_ci.engine.machine import open_machine
from tiny_ci.engine.run import Mode, new_run
from tiny_ci.host import Host

PROJECT = Path(__file__).parents[2]
SEED = "/var/lib/cloud/seed/nocloud"
STAGES = (("init", "--local"), ("init",), ("modules", "--mode=config"), ("modules", "--mode=final"))
KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIFIatWblieCh8k66HevZ8f76IsD6kuXW5tPy4yBk8znA owner"
FILES = {
    "/etc/os-release": 'ID=debian\nVERSION_ID="13"\nVERSION_CODENAME=trixie\n',
    "/etc/passwd": "root:x:0:0:root:/root:/bin/sh\n",
    "/etc/group": "root:x:0:\nadm:x:4:\nsudo:x:27:\nusers:x:100:\n",
    "/etc/login.defs": "USERGROUPS_ENAB yes\nHOME_MODE 0700\nUID_MIN 1000\nGID_MIN 1000\n",
    "/etc/skel/.profile": "# profile\n",
    "/etc/hostname": "localhost\n",
    "/etc/hosts": "127.0.0.1 localhost\n",
    "/etc/ssh/sshd_config": "Include /etc/ssh/sshd_config.d/*.conf\nUsePAM yes\n",
    "/etc/cloud/cloud.cfg.d/00-test.cfg": (
        "system_info: {default_user: {name: debian, groups: [adm], sudo: 'ALL=(ALL) ALL'}}\n"
    ),
}
PRIVATE_FILES = {
    "/etc/shadow": "root:*:20000:0:99999:7:::\n",
    "/etc/gshadow": "root:*::\nadm:*::\nsudo:*::\nusers:*::\n",
}
LEVELS = ("error", "warning", "notice")
STATES = {"change": "changed", "unchange": "unchanged", "skippe": "skipped", "fail": "failed"}

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="accounts and owners need root")


@dataclass
class Run:
    code: int
    out: str
    err: str


@dataclass
class Result:
    """What a boot or an `apply` reported."""

    errors: list
    warnings: list
    notices: list
    out: str
    states: dict = field(default_factory=dict)  # module name: changed, unchanged, skipped, failed
    changes: list = field(default_factory=list)  # only `apply` fills this and the next
    skipped: list = field(default_factory=list)

    @property
    def problems(self):
        return self.errors + self.warnings


class Image:
    def __init__(self, root, capfd):
        self.root, self.capfd = root, capfd
        for path, text in FILES.items():
            self.add(path, text)
        for path, text in PRIVATE_FILES.items():
            self.add(path, text, 0o600)
        self.add("/usr/bin/sudo", "", 0o755)
        for folder in ("/root", "/home"):
            self.path(folder).mkdir()

    def path(self, path):
        return self.root / path.lstrip("/")

    def add(self, path, content="", mode=0o644):
        target = self.path(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content.encode() if isinstance(content, str) else content)
        target.chmod(mode)

    def read(self, path):
        """A file's text, or None. Links resolve inside the image."""
        raw = Host(str(self.root)).read(path)
        return None if raw is None else raw.decode()

    def link(self, path):
        return os.readlink(self.path(path))

    def mode(self, path):
        return stat.S_IMODE(self.path(path).stat().st_mode)

    def owner(self, path):
        return self.path(path).stat().st_uid, self.path(path).stat().st_gid

    def configure(self, text, name="50-test.cfg"):
        self.add(f"/etc/cloud/cloud.cfg.d/{name}", textwrap.dedent(text))

    def seed(self, user_data="", instance_id="i-1", meta_data="local-hostname: seeded\n"):
        """Text that starts with no marker is taken as cloud-config."""
        self.add(f"{SEED}/user-data", with_marker(user_data), 0o600)
        self.add(f"{SEED}/meta-data", f"instance-id: {instance_id}\n{meta_data}")

    def snapshot(self, ignore=("run", "var/log", "var/lib/cloud")):
        """Equal snapshots mean that no file was touched, not even to write the same bytes."""
        found = {}
        for path in self.root.rglob("*"):
            name, info = str(path.relative_to(self.root)), path.lstat()
            if not name.startswith(ignore) and not stat.S_ISDIR(info.st_mode):
                found[name] = (info.st_ino, info.st_ctime_ns, info.st_size)
        return found

    def cli(self, *words, called="tiny-ci"):
        """Run a command in this process, with --root."""
        self.capfd.readouterr()
        try:
            code = cli.main([called, "--root", str(self.root), *map(str, words)])
        except SystemExit as leaving:
            code = leaving.code
        return Run(code, *self.capfd.readouterr())

    def process(self, *words, before="", wrapper=(), **options):
        """Run a command in a guarded process of its own, after the Python code `before`."""
        code = (
            f"import sys, tests.support.guard, tiny_ci.cli\n{before}\nsys.exit(tiny_ci.cli.main())"
        )
        argv = [*wrapper, sys.executable, "-c", code, "--root", str(self.root), *map(str, words)]
        done = subprocess.run(argv, cwd=PROJECT, capture_output=True, text=True, **options)
        return Run(done.returncode, done.stdout, done.stderr)

    def boot(self, user_data=None, **seed):
        """Run all four stages, as after a restart, on this user-data or on the seed as it is."""
        if user_data is not None:
            self.seed(user_data, **seed)
        shutil.rmtree(self.path("/run"), ignore_errors=True)
        runs = [self.cli(*stage) for stage in STAGES]
        status = self.status()
        results = (self.read("/run/cloud-init/module-results") or "").splitlines()
        states = dict(line.split() for line in results)
        warnings = status["recoverable_errors"].get("WARNING", [])
        out = "".join(run.out + run.err for run in runs)
        return Result(status["errors"], warnings, status["notices"], out, states)

    def status(self):
        return json.loads(self.cli("status", "--format=json").out)

    def apply(self, config, dry=False):
        """Run `apply`, or `plan`, on a file named user-data that holds this cloud-config."""
        before = os.getcwd()
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "user-data").write_bytes(with_marker(config))
            os.chdir(folder)
            try:
                run = self.cli("plan" if dry else "apply", "user-data")
            finally:
                os.chdir(before)
        problems = [re.findall(rf"(?m)^{level}: (.*)", run.err) for level in LEVELS]
        assert run.code == bool(problems[0]), run.err
        states = re.findall(r"(?m)^(\w+): (?:would )?(change|unchange|skippe|fail)", run.out)
        lines = re.findall(r"(?m)^  (not run: |skipped: )?(\S.*)", run.out)
        return Result(
            *problems,
            out=run.out + run.err,
            states={name: STATES[word] for name, word in states},
            changes=[change for left_out, change in lines if not left_out],
            skipped=[change for left_out, change in lines if left_out],
        )

    def run(self, record=None, host=None, mode=None):
        """For what no command can reach in a tree: the engine's view of it, with this record."""
        machine = open_machine(host or Host(str(self.root)))
        return new_run(
            machine, machine.instance(record) if record else machine.known, mode or Mode()
        )


def with_marker(user_data):
    if isinstance(user_data, bytes):
        return user_data
    text = textwrap.dedent(user_data).lstrip("\n")
    return (text if not text or text.startswith("#") else f"#cloud-config\n{text}").encode()
