"""Credentials, and the platforms of tests/support/platforms.py, under real systemd."""

import time

import pytest

from tests.boot.harness import images
from tests.boot.harness.machine import SETTINGS
from tests.boot.harness.mock import Reply
from tests.boot.test_clients import with_clients
from tests.support import platforms
from tests.support.clouds import KEY, MAC, UUID
from tests.support.platforms import LXD, Akamai, Guestinfo, Oracle, b64, ovf_env
from tiny_ci.host.accounts import passwords

UNLISTED = SETTINGS.replace("datasource_list: [NoCloud, None]\n", "")
MOCKS = "etc/cloud/cloud.cfg.d/95-mocks.cfg"
DATA = f"#cloud-config\nssh_authorized_keys: [{KEY}]\nruncmd: [echo ran >> /srv/log] # s3cret\n"
FACTS = "cloud-init status; cat /var/lib/cloud/data/instance-id /etc/hostname /srv/log"
HOST_KEY = "etc/ssh/ssh_host_ed25519_key.pub"
LEAKS = "runuser -u nobody -- grep -rls -D skip s3cret /run /var/lib/cloud /var/log /etc || true"


@pytest.mark.parametrize("suite", [images.SUITE, images.OLDER_SUITE])
def test_nspawns_credentials_are_a_private_seed_that_later_boots_can_do_without(
    make_machine, suite
):
    machine = make_machine(suite=suite)
    (machine.home / "user-data").write_text(DATA)
    machine.options = [
        f"--load-credential=cloud-init.user-data:{machine.home}/user-data",
        "--set-credential=cloud-init.meta-data:instance-id: i-1\\nlocal-hostname: node",
    ]
    machine.boot()
    assert machine.out(FACTS).split() == ["status:", "done", "i-1", "node", "ran"]
    assert KEY in machine.read("home/debian/.ssh/authorized_keys")
    assert machine.out(LEAKS) == ""
    machine.out("runuser -u nobody -- tiny-ci detect")
    machine.out("cloud-init clean && cloud-init init --local && cloud-init init")
    machine.out("cloud-init modules --mode=config && cloud-init modules --mode=final")
    assert machine.read("srv/log") == "ran\nran\n"
    host_key = machine.read(HOST_KEY)

    machine.poweroff()
    machine.options = []
    machine.boot()
    assert machine.out(FACTS).split() == ["status:", "done", "i-1", "node", "ran", "ran"]
    assert machine.read(HOST_KEY) == host_key


def boot(machine):
    machine.poweroff()
    machine.boot()
    return machine.run("cloud-init status").returncode, machine.out(FACTS).split()[2:]


@pytest.mark.parametrize("kind", [LXD, Oracle, Akamai])
def test_a_platform_boots_through_faults_and_an_outage_changes_nothing(make_machine, kind):
    machine, cloud = make_machine(settings=UNLISTED), kind(DATA)
    cut = Reply(body="cut short", cut=True)
    cloud.faults[kind.meta_path] = [503, cut, lambda: time.sleep(1), ""]
    url, names = machine.serve(cloud).url, [] if kind is LXD else [kind.name]
    machine.write(MOCKS, platforms.settings(url, *names, timeout=0.7, max_wait=20))
    with platforms.on_socket(cloud, machine.home / "lxd/sock"):
        machine.options = [f"--bind={machine.home}/lxd:/dev/lxd"] if kind is LXD else []
        assert boot(machine) == (0, [kind.instance_id, "node", "ran"])
        assert KEY in machine.read("home/debian/.ssh/authorized_keys")
        assert machine.out(LEAKS) == ""
        host_key = machine.read(HOST_KEY)

        cloud.files[kind.meta_path] = 403
        assert boot(machine) == (2, [kind.instance_id, "node", "ran"])
    machine.mocks.clear()  # connections are refused from now on
    machine.write(MOCKS, platforms.settings(url, *names, max_wait=0.3))
    assert boot(machine) == (2, [kind.instance_id, "node", "ran"])
    assert machine.read(HOST_KEY) == host_key


def on_vmware(machine, tool):
    """A container's DMI does not count, so this one is not known for a container."""
    machine.write(MOCKS, platforms.settings(timeout=1, retries=3))
    machine.write("srv/dmi/dmi/id/sys_vendor", "VMware, Inc.\n")
    machine.write("srv/dmi/dmi/id/product_uuid", f"{UUID}\n")
    script = "rm /run/systemd/container; mount --bind /srv/dmi /sys/class"
    machine.add_unit("dmi", script, "DefaultDependencies=no\nBefore=cloud-init-local.service")
    folder = machine.root / "root/guestinfo"
    return Guestinfo(folder, machine.root / "usr/bin" / tool, "/root/guestinfo")


def test_vmware_boots_through_faults_and_redacts(make_machine):
    machine = make_machine(settings=UNLISTED)
    guestinfo = on_vmware(machine, "vmtoolsd")
    meta = "instance-id: vm-1\nlocal-hostname: node\nredact: [userdata]"
    guestinfo.set(metadata=meta, userdata=b64(DATA), userdata_encoding="base64")
    guestinfo.set(metadata_faults="slow\ncut\nrefused\n")
    assert boot(machine) == (0, ["vm-1", "node", "ran"])
    assert KEY in machine.read("home/debian/.ssh/authorized_keys")
    assert (guestinfo.get("userdata"), machine.out(LEAKS)) == ("---", "")

    guestinfo.set(userdata=b64(DATA), metadata_faults="empty\n" * 9)
    assert boot(machine) == (0, ["vm-1", "node", "ran"])
    assert guestinfo.get("userdata") == "---"
    guestinfo.set(metadata_faults="refused\n" * 9)
    assert boot(machine) == (2, ["vm-1", "node", "ran"])


def test_ovf_boots_through_faults_and_its_password_is_only_a_hash(make_machine):
    machine = make_machine(settings=UNLISTED)
    guestinfo = on_vmware(machine, "vmware-rpctool")
    text = ovf_env(hostname="node", password="Clear-Text", user_data=b64(DATA))
    guestinfo.set(ovfEnv=text, ovfEnv_faults="slow\ncut\nrefused\n")
    assert boot(machine) == (0, [UUID, "node", "ran"])
    assert passwords.matches("Clear-Text", machine.out("getent shadow debian").split(":")[1])
    assert machine.out("grep -rls -D skip Clear-Text /run /var /etc || true") == ""

    guestinfo.set(ovfEnv=text[:400])
    assert boot(machine) == (2, [UUID, "node", "ran"])
    guestinfo.set(ovfEnv="")
    assert boot(machine) == (0, [UUID, "node", "ran"])


# The container shares the machine's /usr. Nothing is downloaded: it starts as an empty one.
INCUS = """set -e
systemctl set-environment INCUS_SKIP_INSTANCE_TYPES=true
systemctl unmask incus && systemctl start incus.socket incus
incus storage create pool dir
incus create --empty node -s pool -c security.privileged=true -c security.nesting=true
incus config device add node usr disk source=/usr path=/usr readonly=true
incus config device add node eth0 nic nictype=physical parent=spare name=eth0
systemctl enable systemd-networkd
cd /var/lib/incus/containers/node && mkdir -p rootfs && cd rootfs
mkdir dev home proc root run srv sys tmp usr var && cp -a /etc /bin /sbin /lib* .
rm etc/cloud/cloud-init.disabled && : > etc/machine-id
systemctl --root=. mask lxcfs incus incus.socket incus-user.socket
incus config set node cloud-init.user-data=- < /srv/user-data
incus config set node user.network-config='ethernets: {eth0: {addresses: [192.0.2.7/24]}}'
"""
RESTART = f"""set -e
incus stop --force node || true
incus start node
incus exec node -- sh -c 'until systemctl is-system-running --wait | grep -qE "running|degraded"
    do sleep 0.1; done 2> /dev/null; {FACTS}; ip -4 -o address show eth0 | grep -o 192.0.2.7'
"""


def test_a_real_incus_gives_a_container_its_config_and_an_edit_is_a_new_instance(make_machine):
    machine = with_clients(make_machine, settings=platforms.settings())
    machine.write("etc/cloud/cloud-init.disabled", "")
    machine.write("srv/user-data", DATA)
    machine.add_veth("spare", MAC)
    machine.boot()
    machine.out(INCUS, 180)

    def restart():
        seen = machine.out(RESTART, 120).split()
        assert (
            seen.pop(2)
            == machine.out("incus config get node volatile.cloud-init.instance-id").strip()
        )
        return seen

    assert restart() == restart() == ["status:", "done", "node", "ran", "192.0.2.7"]
    assert KEY in machine.out("incus exec node -- cat /home/debian/.ssh/authorized_keys")
    machine.out("sed s/ran/again/ /srv/user-data | incus config set node cloud-init.user-data=-")
    assert restart() == ["status:", "done", "node", "ran", "again", "192.0.2.7"]
    assert "linuxcontainers.org" not in machine.read("var/log/incus/incus.log")
    machine.out("incus stop --force node")
