"""A new root under real systemd and sshd, and the manual's recipe with real RAUC."""

import hashlib
import re

from tests.boot.harness import slots
from tests.boot.harness.tools import sh
from tests.boot.test_accounts import BY_KEY, BY_PASSWORD, PASSWORD, WAIT_FOR_SERVER, give_client
from tests.support.image import PROJECT

NEW_ROOT = "this boot sets up a new root"
SEED_ON_DATA = "datasource: {NoCloud: {seedfrom: 'file:///data/seed/'}}\n"
LOOK = f"""{WAIT_FOR_SERVER}
{BY_KEY} owner@127.0.0.1 'hostname; id; sudo -n cat /etc/app.conf /data/runs'
ssh-keyscan -t ed25519 127.0.0.1 2> /dev/null | grep -v '^#'
"""
FACTS = "{{ device.id }} {{ device.mac }} {{ device.serial }}"
USER_DATA = """\
## template: jinja
#cloud-config
hostname: gw-{{ device.id }}
ssh_pwauth: true
users:
  - name: owner
    plain_text_passwd: first
    lock_passwd: false
    sudo: 'ALL=(ALL) NOPASSWD:ALL'
    ssh_authorized_keys: [KEY]
write_files:
  - {path: /etc/app.conf, content: "from the seed\\n"}
  - {path: /home/owner/notes, content: "from the seed\\n", owner: owner}
runcmd: [echo ran >> /data/runs]
rsyslog: {configs: ['# x'], service_reload_command: [sh, -c, 'echo reloaded >> /data/runs']}
"""


def follow_the_recipe(machine):
    manual = (PROJECT / "docs/devices.md").read_text().partition("### With RAUC")[2]
    settings, unit = re.findall(r"```(?:yaml|ini)\n(.*?)```", manual, re.S)[:2]
    machine.write("etc/cloud/cloud.cfg.d/50-device.cfg", settings + SEED_ON_DATA)
    machine.write("etc/systemd/system/mark-good.service", unit)
    wants = machine.path("etc/systemd/system/multi-user.target.wants")
    (wants / "mark-good.service").symlink_to("../mark-good.service")


def give_seed(machine, more=""):
    machine.write("data/seed/meta-data", "instance-id: dev-1\n")
    user_data = USER_DATA.replace("KEY", give_client(machine)) + more
    machine.write("data/seed/user-data", user_data, 0o600)


def container_slot(make_machine, old=None):
    machine = make_machine()
    follow_the_recipe(machine)
    machine.write("usr/bin/rauc", '#!/bin/sh\necho "$*" > /run/rauc-was-told\n', 0o755)
    if old:
        old.poweroff()
        for folder in ("data", "srv"):
            sh("cp", "-aT", old.path(folder), machine.path(folder))
    return machine


def change_etc_first(machine, command):
    order = "DefaultDependencies=no\nBefore=cloud-init-local.service"
    machine.add_unit("etc", command, order, "cloud-init.target")


def test_an_update_is_good_only_if_the_root_could_be_set_up(make_machine):
    old = container_slot(make_machine)
    give_seed(old)
    assert old.boot() == "running"
    before = old.out(LOOK)
    old.out(f"echo 'owner:{PASSWORD}' | chpasswd; rm -r /data/seed")

    new = container_slot(make_machine, old)
    new.add_unit("early", "cat /home/owner/.ssh/* > /run/seen", "Before=ssh.service")
    assert new.boot() == "running"
    assert new.out(LOOK) == before
    assert new.out(f"{BY_PASSWORD} owner@127.0.0.1 whoami") == "owner\n"
    assert new.read("run/seen") == new.read("srv/id.pub")
    assert NEW_ROOT in new.out("tiny-ci status --long")
    assert new.read("run/rauc-was-told") == "status mark-good\n"

    read_only = container_slot(make_machine, new)
    change_etc_first(read_only, "mount --bind /etc /etc; mount -o remount,bind,ro /etc")
    for _ in range(2):
        read_only.boot()
        assert read_only.run("tiny-ci status").returncode == 1
        assert read_only.read("run/rauc-was-told") is None
        read_only.poweroff()

    sh("cp", "-aT", read_only.path("data"), new.path("data"))
    assert new.boot() == "running"
    assert new.out(LOOK) == before


def test_an_etc_in_memory_is_set_up_at_every_boot(make_machine):
    machine = container_slot(make_machine)
    give_seed(machine)
    seed = machine.read("data/seed/user-data")
    machine.write("data/seed/user-data", seed.replace("/home/owner/notes", "/opt/notes"))
    change_etc_first(machine, "cp -a /etc /run/etc; mount --bind /run/etc /etc")
    seen, sizes = set(), []

    for _ in range(3):
        assert machine.boot() == "running"
        seen.add(machine.out(LOOK))
        machine.out("grep mine /opt/notes" if sizes else "echo mine > /opt/notes")
        sizes.append(machine.read("data/cloud/instance/ledger.jsonl").count("\n"))
        machine.poweroff()

    assert len(seen) == 1
    assert sizes[2] < sizes[1] + 10


def test_with_var_on_the_data_partition_a_lost_package_is_an_error(make_machine):
    old, new = container_slot(make_machine), container_slot(make_machine)
    give_seed(old, "packages: [sudo, util-linux]\n")
    new.path("usr/bin/lsblk").unlink()
    for folder in ("data", "var"):
        sh("cp", "-aT", old.path(folder), old.home / folder)
        for slot in (old, new):
            slot.options.append(f"--bind={old.home / folder}:/{folder}")
    assert old.boot() == "running"
    old.poweroff()

    new.boot()

    status = new.run("tiny-ci status --long")
    assert (status.returncode, new.read("run/rauc-was-told")) == (1, None)
    assert "this root lacks the files of util-linux, though" in status.stdout


def test_an_update_and_a_rollback_with_rauc(make_machine, make_vm):
    machine = make_machine(packages=slots.PACKAGES)
    follow_the_recipe(machine)
    give_seed(machine, "mounts: [[/data/home, /home, none, bind]]\ntiny_ci: {erase_seed: true}\n")
    machine.path("data/home").mkdir()
    look = f"set -e; {LOOK}tiny-ci status\n"
    listing = "find /etc -type f -printf '%i %C@ %p\\n' | sort | cksum\n"
    with slots.SlotsVM(machine) as vm:
        machine.out("useradd --uid 1000 app; install -o app -g app /dev/null /opt/app")
        vm.add_update()
        card = "virtio-net-pci,mac=00:11:22:33:44:55,romfile="  # it is connected to nothing
        vm.options = ("-smbios", "type=1,serial=SN 42,product=Box", "-device", card)
        name = f"gw-{hashlib.sha256(b'SN 42').hexdigest()[:8]}"

        first, facts, etc, _ = vm.out(
            f"""{look}echo ===
            ip link set $(ls /sys/class/net | grep -v lo) address 02:00:00:00:00:01
            su owner -c 'tiny-ci query -f "{FACTS}"'
            echo mine | tee /etc/app.conf > /home/owner/notes
            echo ===; {listing}echo ===
            mount -r /dev/disk/by-id/virtio-update /media
            rauc install /media/update.raucb"""
        ).split("===\n")

        assert first.startswith(f"{name}\nuid=1000(owner) gid=1000(owner)"), first
        assert first.count("ran\n") == first.count("reloaded\n") == 1
        assert facts == f"{name[3:]} 00:11:22:33:44:55 redacted for non-root user\n"
        assert [*map(vm.loader, ("primary", "A", "B"))] == ["B", "good", "bad"]

        second, more, status = vm.out(
            f"""{look}echo ===
            findmnt -no SOURCE /; stat -c %U /opt/app /home/owner/notes; cat /home/owner/notes
            echo ===; tiny-ci status --long
            rauc status mark-active other"""
        ).split("===\n")

        assert second == first
        assert more == "/dev/nvme0n1p2\napp\nowner\nmine\n"
        assert NEW_ROOT in status
        assert [*map(vm.loader, ("primary", "B"))] == ["A", "good"]

        third, etc_now, status = vm.out(
            f"{look}echo ===; {listing}echo ===; tiny-ci status --long"
        ).split("===\n")

        assert (third, etc_now) == (first.replace("from the seed", "mine"), etc)
        assert NEW_ROOT not in status
