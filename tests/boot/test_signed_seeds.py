"""Signed seeds on a real boot: from the boot partition, and from sticks on a USB bus."""

import shutil

import pytest

from tests.boot.harness.machine import SETTINGS
from tests.boot.harness.usb import UsbVM
from tests.support.signing import SIGNERS, new_key, public, run

FROM_BOOT = "datasource: {NoCloud: {seedfrom: 'file:///boot/firmware/'}}\n"
HOST_KEY = "/etc/ssh/ssh_host_ed25519_key.pub"
STICKS = """\
show() {
    while systemctl -q is-active tiny-ci-late-seed || systemctl list-jobs | grep -q service; do
        sleep 0.5
    done
    echo $(cat /var/lib/cloud/data/instance-id /srv/log) $(grep -c seed-disks /proc/mounts)
    pull
}
until [ -s /srv/log ]; do sleep 0.5; done
show
for name in unsigned second replayed disc; do
    plug $name; show
    [ $name != replayed ] || tiny-ci status --long > /srv/status
done
grep -e ^status -e 'passed over' /srv/status
cut -d' ' -f2 /srv/first-key
"""


def test_only_a_signed_seed_is_taken(make_machine, tmp_path):
    machine, key = make_machine(settings=SETTINGS + FROM_BOOT), new_key(tmp_path / "key")
    machine.write(SIGNERS, f"fleet {public(key)}")
    machine.write("boot/firmware/meta-data", "instance-id: dev-1\n")
    machine.write("boot/firmware/user-data", "#cloud-config\nruncmd: [touch /srv/unsigned]\n")
    machine.boot()
    status = machine.run("tiny-ci status --wait --long")
    assert (status.returncode, machine.read("srv/unsigned")) == (1, None)
    assert "/boot/firmware is passed over: it is not signed" in status.stdout

    machine.write("root/key", key.read_text(), 0o600)
    machine.write("root/user-data", "#cloud-config\nruncmd: [echo ran >> /srv/signed]\n")
    machine.out("tiny-ci make-seed /root/user-data /boot/firmware --sign /root/key")
    for _ in range(2):
        machine.poweroff()
        assert machine.boot() == "running"
        assert machine.out("tiny-ci status --wait; cat /srv/signed").endswith("done\nran\n")
        machine.out("rm -f /usr/bin/ssh-keygen")  # the reboot has no need of it


@pytest.mark.usefixtures("make_vm")
def test_signed_unsigned_and_replayed_sticks(machine, image, tmp_path):
    key, sticks = new_key(tmp_path / "key"), {}
    machine.write(SIGNERS, f"fleet {public(key)}")
    machine.add_unit("address", "ip address add 192.0.2.7/32 dev lo", "Before=cloud-final.service")
    for name in ("first", "unsigned", "second", "disc"):
        sticks[name] = tmp_path / (f"{name}.iso" if name == "disc" else f"{name}.img")
        commands = f"echo {name} >> /srv/log, ssh-keygen -lf {HOST_KEY} > /srv/{name}-key"
        (tmp_path / "user").write_text(f"#cloud-config\nhostname: {name}\nruncmd: [{commands}]\n")
        (tmp_path / "meta").write_text(f"instance-id: i-{name}\n")
        options = [
            "--meta-data",
            tmp_path / "meta",
            *([] if name == "unsigned" else ["--sign", key]),
        ]
        assert image.cli("make-seed", tmp_path / "user", sticks[name], *options).code == 0
    sticks["replayed"] = shutil.copy(sticks["first"], tmp_path / "replayed.img")
    sticks["disc"].chmod(0o400)

    with UsbVM(machine) as vm:
        vm.sticks, vm.plugged = sticks, "first"
        *lines, fingerprint = vm.out(STICKS).splitlines()

    assert lines == [
        "i-first first 0",
        "i-first first 0",
        "i-second first second 0",
        "i-second first second 0",
        "i-disc first second disc 0",
        "status: done",
        "\t- the seed in /dev/sda is passed over: it is older than the seed in use",
    ]
    receipts = {}
    for name in sticks.keys() - {"disc"}:
        run("fsck.vfat", "-n", sticks[name])  # it was unmounted before it was pulled
        receipts[name] = run("mtype", "-i", sticks[name], "::tiny-ci-receipts/*.txt")
    assert receipts["first"].startswith("result: done\ninstance: i-first\nhostname: first\n")
    assert "\naddress: 192.0.2.7\n" in receipts["first"]
    assert f"\nhost key: 256 {fingerprint} " in receipts["first"]
    assert receipts["second"].startswith("result: done\ninstance: i-second\nhostname: second\n")
    assert receipts["unsigned"].startswith("result: refused\nreason: it is not signed")
    assert receipts["replayed"] == "result: refused\nreason: it is older than the seed in use\n"
