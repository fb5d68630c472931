"""The seed that the benchmark and the crash sweep use, and the checks that its work was done."""

from __future__ import annotations

from pathlib import Path

from .machine import Machine

SEED = Path(__file__).with_name("typical.yaml")
CHECKS = {
    "user": "id -nG deploy | grep -qw adm && test $(stat -c %U /home/deploy) = deploy",
    "home": "cmp /etc/skel/.profile /home/deploy/.profile",
    "default-user": "runuser -u debian -- sudo -n true",
    "key": "runuser -u deploy -- grep -q lab@example.org /home/deploy/.ssh/authorized_keys",
    "sudo": "runuser -u deploy -- sudo -n true",
    "host-keys": "for t in ed25519 ecdsa; do k=/etc/ssh/ssh_host_${t}_key; "
    "ssh-keygen -yf $k && test -s $k.pub || exit 1; done",
    "sshd": "systemctl is-active ssh && sshd -T | grep -qx 'passwordauthentication no'",
    "file": "grep -q 8080 /etc/app/app.conf && test $(stat -c %a /etc/app/app.conf) = 640",
    "deferred-file": "f=/home/deploy/.profile.local; grep -q EDITOR $f "
    "&& test $(stat -c %U $f) = deploy",
    "timezone": "test $(date +%Z) = JST",
    "hostname": "test $(hostname) = web1 && grep -q web1 /etc/hostname && grep -q web1 /etc/hosts",
}


def missing(machine: Machine, checks: dict[str, str] = CHECKS) -> list[str]:
    """The names of the checks that fail on the running machine."""
    lines = [f"( {test} ) >/dev/null 2>&1 || echo {name}" for name, test in checks.items()]
    return machine.run("\n".join(lines)).stdout.split()


def runcmd_runs(machine: Machine) -> int:
    return (machine.read("etc/typical.done") or "").count("ran")
