import json
import time

import pytest

from tests.boot.harness import typical
from tests.boot.harness.machine import SEED_DIR, SETTINGS
from tests.boot.harness.mock import Reply
from tests.boot.harness.vm import VM
from tests.sources import test_reboots
from tests.sources.test_services import OVF
from tests.support import clouds
from tests.support.accounts import new_key
from tests.support.platforms import b64, ovf_env

DATA = "#cloud-config\nusers: [default, {name: extra}]\nruncmd: [echo ran >> /srv/log]\n"
HOST_KEY = "etc/ssh/ssh_host_ed25519_key.pub"


def launch(machine, cloud, **options):
    """Every datasource's every address is the mock's, and the container has no route out."""
    mock = machine.serve(cloud)
    settings = clouds.settings(mock.url, cloud.name, **options)
    machine.write("etc/cloud/cloud.cfg.d/95-cloud.cfg", settings)
    return mock


def boot(machine):
    machine.poweroff()
    machine.boot()
    done = machine.run("cloud-init status --format=json")
    return done.returncode, json.loads(done.stdout)


@pytest.mark.parametrize("kind", clouds.ALL)
def test_a_cloud_boots_through_faults_and_an_outage_changes_nothing(machine, kind):
    cloud = kind(DATA)
    cloud.faults[kind.meta_path] = [503, Reply(body="cut short", cut=True), lambda: time.sleep(1)]
    cloud.faults[kind.meta_path] += [401] * (kind is clouds.Ec2)
    launch(machine, cloud, timeout=0.7, max_wait=15)
    code, status = boot(machine)
    assert code == 0, status
    user = "ops" if kind is clouds.Azure else "debian"
    assert clouds.KEY in machine.read(f"home/{user}/.ssh/authorized_keys")
    assert machine.out("cat /var/lib/cloud/data/instance-id /etc/hostname /srv/log").split() == [
        kind.instance_id, "node", "ran",
    ]  # fmt: skip
    host_key = machine.read(HOST_KEY)
    if kind is clouds.GCE:
        assert cloud.written["instance/guest-attributes/hostkeys/ssh-ed25519"] in host_key

    cloud.files[kind.meta_path] = '{"bad": ' if kind in (clouds.OpenStack, clouds.GCE) else 503
    quick = clouds.settings(machine.mocks[0].url, kind.name, max_wait=0.3)
    machine.write("etc/cloud/cloud.cfg.d/95-cloud.cfg", quick)
    code, status = boot(machine)
    assert code == 2, status
    assert machine.read("var/lib/cloud/data/instance-id") == f"{kind.instance_id}\n"
    assert (machine.read(HOST_KEY), machine.read("srv/log")) == (host_key, "ran\n")


def test_user_data_that_failed_to_download_runs_on_the_next_boot(make_machine):
    machine = make_machine(settings=SETTINGS.replace("network: {config: disabled}\n", ""))
    machine.add_veth("eth0", clouds.MAC)
    cloud = clouds.Ec2()
    cloud.files[f"{cloud.top}network/interfaces/macs/{clouds.MAC}/local-ipv4s"] += "\n10.1.2.4"
    machine.add_veth("eth1", second := "02:00:00:00:00:02")
    card = {
        "device-number": "1",
        "ipv6s": "2001:db8::5",
        "subnet-ipv6-cidr-blocks": "2001:db8::/64",
    }
    for name, text in card.items():
        cloud.files[f"{cloud.top}network/interfaces/macs/{second}/{name}"] = text
    cloud.files[cloud.user_data_path] = 500
    launch(machine, cloud)
    code, status = boot(machine)
    assert (code, "user-data" in status["errors"][0]) == (1, True)
    assert clouds.KEY in machine.read("home/debian/.ssh/authorized_keys")
    machine.out("until ip address show eth0 | grep -q 10.1.2.4/24; do sleep 0.1; done", 20)
    machine.out("until ip -6 route show table 101 | grep -q fe80:ec2::1; do sleep 0.1; done", 20)
    assert "from 2001:db8::5 lookup 101" in machine.out("ip -6 rule")
    host_key = machine.read(HOST_KEY)

    cloud.files[cloud.user_data_path] = DATA
    code, status = boot(machine)
    assert code == 0, status
    assert machine.out("cat /srv/log; id -un extra") == "ran\nextra\n"
    assert machine.read(HOST_KEY) == host_key

    edited = DATA.replace("echo ran", "echo again") + "bootcmd: [echo edited >> /srv/log]\n"
    cloud.files[cloud.user_data_path] = edited
    assert (boot(machine)[0], machine.read("srv/log")) == (0, "ran\nedited\n")


def test_azure_hears_ready_once_despite_broken_user_data_and_a_refusal(machine):
    cloud = clouds.Azure("#cloud-config\na: [\n")
    cloud.faults[cloud.health_path] = [403, 403]
    mock = launch(machine, cloud)
    machine.write("etc/cloud/cloud.cfg.d/96-trust.cfg", "manual_cache_clean: true\n")
    assert (boot(machine)[0], cloud.written) == (1, {})

    mock.requests.clear()
    boot(machine)
    assert mock.paths == ["/machine/?comp=goalstate", cloud.health_path]
    assert "<State>Ready</State>" in cloud.written["health"]
    boot(machine)
    assert len(mock.requests) == 2


LOG_IN = (
    "ssh -i /srv/key -oBatchMode=yes -oStrictHostKeyChecking=no -oUserKnownHostsFile=/dev/null "
    "alice@127.0.0.1 sudo -n id -un"
)


def test_a_clouds_new_address_is_in_use_on_that_boot(make_machine):
    machine = make_machine(settings=SETTINGS.replace("network: {config: disabled}\n", ""))
    machine.add_veth("eth0", "96:00:00:00:00:01")
    cloud = clouds.Hetzner()
    launch(machine, cloud)
    for address in (test_reboots.OLD, test_reboots.NEW):
        test_reboots.with_address(cloud, address)
        assert boot(machine)[0] == 0
        machine.out(f"until ip address show eth0 | grep -q {address}; do sleep 0.1; done", 20)
    assert test_reboots.OLD not in machine.out("ip address")


def test_a_gce_users_key_logs_in_with_sudo_until_it_is_removed(machine):
    (private, public), cloud = new_key("ed25519"), clouds.GCE()
    machine.write("srv/key", private, 0o600)
    cloud.files[cloud.project_path] = json.dumps({"ssh-keys": f"alice:{public}"})
    launch(machine, cloud)
    assert boot(machine)[0] == 0
    assert machine.out(f"visudo -cq && {LOG_IN}") == "root\n"

    cloud.files[cloud.project_path] = "{}"
    assert boot(machine)[0] == 0
    assert machine.run(LOG_IN).returncode == 255
    assert "not allowed" in machine.run("sudo -l -U alice").stdout


AGAIN = r"""
again() {
    rm -r /var/lib/cloud/* && echo "$1" > /etc/cloud/cloud.cfg.d/99-next.cfg
    echo 'cloud_init_modules: []' >> /etc/cloud/cloud.cfg.d/99-next.cfg
    cloud-init init --local > /dev/null 2>&1
    [ -z "$2" ] || cloud-init $2 > /dev/null 2>&1
    cat /var/lib/cloud/data/instance-id
}
"""
DISKS = r"""
cloud-init status; cat /var/lib/cloud/data/instance-id /srv/log
grep -c seed-disks /proc/mounts
grep -ho 'erase_seed: .*' /var/log/cloud-init.log

again 'datasource: {NoCloud: {fs_label: bootfs}}'
cloud-init modules --mode=final > /dev/null 2>&1
mkdir -p /boot/firmware && mount -r -L BOOTFS /boot/firmware
stat -c %s /boot/firmware/user-data /boot/firmware/network-config
again 'datasource: {NoCloud: {fs_label: BOOTFS}}'
umount /boot/firmware

echo 'LABEL=BOOTFS /boot/firmware vfat nofail' >> /etc/fstab && systemctl daemon-reload
again 'datasource: {NoCloud: {fs_label: null, seedfrom: "file:///boot/firmware/"}}'
findmnt -no FSTYPE /boot/firmware
again 'datasource_list: [ConfigDrive, Hetzner]'

(cd /srv/imds && exec python3 -m http.server -b 127.0.0.1 8000 > /dev/null 2>&1) &
until ss -ltn | grep -q :8000; do sleep 0.1; done
again 'datasource_list: [Azure]' init
cat /var/lib/cloud/instance/user-data.txt

systemctl stop 'systemd-udevd*.socket' && systemctl stop systemd-udevd && rm -r /dev/disk
again 'datasource_list: [NoCloud, Hetzner]'

rm -r /var/lib/cloud/* /var/log/cloud-init.log
echo 'datasource: {NoCloud: {seedfrom: /boot/firmware, fs_label: null}}' \
    > /etc/cloud/cloud.cfg.d/99-next.cfg
"""
MOUNTED_EARLY = """
cat /var/lib/cloud/data/instance-id; systemctl is-active boot-firmware.mount
findmnt -no OPTIONS /boot/firmware | cut -d, -f1
"""
SMBIOS_AND_OVF = """
again 'datasource: {NoCloud: {fs_label: null}}'
cd /var/lib/cloud/instance && cat user-data.txt vendor-data.txt; echo; cd /
again 'datasource_list: [OVF, Hetzner]'
"""
# The kernel learns of the disks only after the search has begun and udev has fallen idle.
LATE_DISKS = """\
[Unit]
DefaultDependencies=no
[Service]
ExecStart=sh -c 'until grep -qs search-NoCloud /var/log/cloud-init.log; do sleep 0.2; done; \\
    udevadm settle; sleep 1; modprobe virtio_blk'
[Install]
WantedBy=sysinit.target
"""


class WithDisc(VM):
    """The drive called `disc` is an optical one."""

    smbios = ()

    def command(self, cmdline, drives):
        argv = super().command(cmdline, drives)
        at = argv.index("virtio-blk-pci,drive=disc,serial=disc")
        argv[at : at + 1] = ["virtio-scsi-pci", "-device", "scsi-cd,drive=disc"]
        argv += [word for text in self.smbios for word in ("-smbios", f"type=11,value={text}")]
        return [*argv, "-uuid", clouds.UUID]


@pytest.mark.usefixtures("make_vm")
def test_late_seed_disks_are_read_and_a_writable_one_is_erased(make_machine):
    machine = make_machine(settings=SETTINGS + "tiny_ci: {erase_seed: true}\n")
    machine.write(
        "etc/cloud/cloud.cfg.d/80-mock.cfg", clouds.settings("http://127.0.0.1:8000", max_wait=0.1)
    )
    machine.write("srv/imds/metadata/instance", clouds.Azure().files[clouds.Azure.meta_path])
    machine.write("etc/modprobe.d/late.conf", "blacklist virtio_blk\n")
    machine.write("etc/systemd/system/late-disks.service", LATE_DISKS)
    machine.out("systemctl enable late-disks")
    machine.seed("#cloud-config\nruncmd: [echo ran > /srv/log]\n", "i-cd")
    with WithDisc(machine) as vm:
        assert not machine.path(SEED_DIR).exists()
        fat = {"meta-data": "instance-id: i-fat\n", "user-data": "#cloud-config\r\n{}\r\n"}
        vm.add_files("boot", {**fat, "network-config": "version: 2\n"}, "BOOTFS", fat=True)
        drive = {"openstack/latest/meta_data.json": json.dumps({"uuid": clouds.UUID})}
        vm.add_files("drive", drive, "config-2")
        vm.add_files("disc", {"ovf-env.xml": OVF}, "rd_rdfe_stable")
        assert vm.out(AGAIN + DISKS).splitlines() == [
            "status: done", "i-cd", "ran", "0",
            "erase_seed: nothing is erased: /dev/vda is read-only",
            "i-fat", "0", "0", "i-fat", "i-fat", "vfat", clouds.UUID,
            clouds.UUID, "#!/bin/sh",
            "i-cd",
        ]  # fmt: skip
        vm.add_files("ovf", {"ovf-env.xml": ovf_env(instance_id="i-ovf")}, "OVF ENV")
        vm.smbios = (
            f"io.systemd.credential.binary:cloud-init.user-data={b64(DATA)}",
            "io.systemd.credential:cloud-init.vendor-data=#cloud-config",
        )
        assert vm.out(MOUNTED_EARLY + AGAIN + SMBIOS_AND_OVF).split() == [
            "i-fat", "active", "rw", clouds.UUID, *DATA.split(), "#cloud-config", "i-ovf",
        ]  # fmt: skip


def test_a_seed_disk_that_comes_after_the_boot_is_picked_up(make_machine, make_vm):
    machine = make_machine(settings=SETTINGS.replace("datasource_list: [NoCloud, None]\n", ""))
    machine.seed_from(typical.SEED)
    machine.write("etc/modprobe.d/late.conf", "blacklist virtio_blk\n")
    plug = "cloud-init status > /srv/before; modprobe virtio_blk; udevadm settle"
    machine.add_unit("plug", plug, "After=cloud-final.service ssh.service")
    wait = "for i in $(seq 120); do test -s /etc/typical.done && break; sleep 1; done"
    checks = "".join(
        f"({test}) >/dev/null || echo {name}\n" for name, test in typical.CHECKS.items()
    )

    out = make_vm(machine).out(
        f"{wait}\n{checks}cat /srv/before; cloud-init status --wait | tail -1"
    )

    assert out == "status: disabled\nstatus: done\n"
