"""The system modules, judged by the programs that read what they write."""

import json
from urllib.parse import parse_qs

from tests.boot.harness import images
from tests.support.image import KEY

MAKE_CERTIFICATES = """
cd /srv; new='openssl req -x509 -newkey ed25519 -nodes'
for name in a b; do
  $new -subj /CN=$name -keyout $name.key -out $name.crt
  $new -subj /CN=leaf -keyout /dev/null -out $name.leaf -CA $name.crt -CAkey $name.key
done
"""
WIREGUARD_KEY = "A" * 42 + "E="
# Every address that a daemon is given is the machine's own.
SYSTEM = """#cloud-config
ca_certs: {trusted: [CERTIFICATE], remove_defaults: true}
locale: de_DE.UTF-8
keyboard: {layout: de, variant: nodeadkeys}
ntp: {servers: [127.0.0.2], pools: [127.0.0.3], peers: [127.0.0.4], allow: [127.0.0.0/8]}
rsyslog:
  configs: ['local3.* /var/log/local3']
  remotes: {udp: 'local4.* 127.0.0.1:5514', tcp: 'local4.* @@[::1]:5514'}
manage_resolv_conf: true
resolv_conf: {nameservers: [127.0.0.1], options: {timeout: 1}}
random_seed: {data: seed, command: [sh, -c, 'echo $RANDOM_SEED_FILE >> /srv/seeded']}
ssh_import_id: ['gh:owner']
selinux: {mode: enforcing}
phone_home: {url: 'http://127.0.0.1:8000/$INSTANCE_ID', post: [pub_key_ed25519, hostname]}
wireguard:
  interfaces: [{name: wg0, content: "[Interface]\\nPrivateKey = WIREGUARD_KEY\\n"}]
  readinessprobe: ['systemctl is-active wg-quick@wg0 > /srv/probed']
""".replace("WIREGUARD_KEY", WIREGUARD_KEY)
FAKES = {
    "/usr/bin/ssh-import-id": f'[ "$*" = "-o - gh:owner" ] && echo "{KEY}"',
    "/usr/sbin/setenforce": 'echo "setenforce $*" > /srv/setenforce',
    "/usr/sbin/grubby": """case $1 in
        --info=ALL) grep -qs remove /srv/grubby || echo 'args="quiet enforcing=0"';;
        *) echo "$*" >> /srv/grubby;; esac""",
}
# The kernel that runs the tests need not have WireGuard.
NO_TUNNEL = "[Service]\nExecStart=\nExecStart=/usr/bin/wg-quick strip %i\nExecStop=\n"
RIVAL = "[Service]\nExecStart=sleep 999\n[Install]\nWantedBy=multi-user.target\n"
# The kernel's switch is a stand-in, in a mount namespace of its own.
WITH_SELINUX = """unshare --mount sh -ec 'mount -t tmpfs none /sys/fs; mkdir /sys/fs/selinux
echo 0 > /sys/fs/selinux/enforce; tiny-ci single --name selinux; cat /srv/setenforce'"""
RSCT = {
    "/opt/rsct/bin/rmcctrl": "echo $1 >> /srv/rmc",
    "/opt/rsct/install/bin/recfgct": "echo $$ > /etc/ct_node_id",
}
IFCFG = "/etc/sysconfig/network-scripts/ifcfg-"
OWNERS_INTERFACES = {
    "eth0": "BOOTPROTO=dhcp\n",
    "eth1": "BOOTPROTO=DHCP # the office\n",
    "eth2": "IPADDR0=192.0.2.1\n",
    "eth3": "MASTER=bond0\n",
    "eth4": "BRIDGE=br0\n",
}
FAKE_SHUTDOWN = """#!/bin/sh
test -e /run/cloud-init/result.json -a -e /var/lib/cloud/instance/boot-finished &&
  echo "$*" >> /srv/shutdown
"""


def status(machine):
    return json.loads(machine.run("cloud-init status --format=json").stdout)


def fake(machine, programs):
    for path, script in programs.items():
        machine.write(path, f"#!/bin/sh\n{script}\n", 0o755)


def run_again(machine, names):
    said = machine.out(f"for name in {names}; do tiny-ci single --name $name; done")
    assert [name for name in names.split() if f"{name}: unchanged" not in said] == [], said


def test_real_programs_accept_what_the_system_modules_write(make_machine):
    machine = make_machine(packages=images.CONSUMERS)
    machine.out(MAKE_CERTIFICATES)
    fake(machine, FAKES)
    machine.write("/etc/systemd/system/wg-quick@.service.d/test.conf", NO_TUNNEL)
    # A container cannot set the clock, and with -x chronyd does not try.
    machine.write("/etc/default/chrony", 'DAEMON_OPTS="-x"\n')
    machine.write("/etc/systemd/system/chrony.service.d/x.conf", "[Unit]\nConditionCapability=\n")
    machine.write("/etc/selinux/config", "SELINUX=permissive\n")
    machine.write("/etc/systemd/system/openntpd.service", RIVAL)
    machine.out("systemctl enable openntpd rsyslog")
    home = machine.serve(lambda request: "")
    machine.seed(SYSTEM.replace("CERTIFICATE", json.dumps(machine.read("/srv/a.crt"))))

    machine.boot()

    assert machine.run("cloud-init status --long").returncode == 0, status(machine)
    assert machine.out("openssl verify /srv/a.leaf") == "/srv/a.leaf: OK\n"
    assert machine.read("/etc/ssl/certs/ca-certificates.crt") == machine.read("/srv/a.crt")
    assert "de_DE.utf8" in machine.out("locale -a").split()
    assert machine.out(". /etc/default/locale; LANG=$LANG date -d 2030-03-01 +%B") == "März\n"
    assert "X11 Variant: nodeadkeys" in machine.out("localectl")
    chrony = machine.out("chronyd -p").splitlines()
    assert {"server 127.0.0.2 iburst", "pool 127.0.0.3 iburst", "allow 127.0.0.0/8"} <= {*chrony}
    assert not any("pool.ntp.org" in line for line in chrony)
    assert "127.0.0.4" in machine.out("systemctl is-enabled chrony && chronyc -n sources")
    rival = machine.run("systemctl is-enabled openntpd; systemctl is-active openntpd")
    assert rival.stdout.split() == ["disabled", "inactive"]
    assert "rc-manager=unmanaged" in machine.out("NetworkManager --print-config").splitlines()
    assert "error" not in machine.out("rsyslogd -N1 2>&1")
    assert machine.read("/srv/probed") == "active\n"
    assert machine.out("stat -c %a /etc/wireguard/wg0.conf") == "600\n"
    # wg reads the whole file before it looks for the interface.
    refusal = machine.run("wg-quick strip wg0 | wg setconf wg0 /dev/stdin").stderr
    assert refusal.startswith("Unable to modify interface")
    assert machine.read("/srv/seeded") == "/dev/urandom\n"
    assert machine.read("/home/debian/.ssh/authorized_keys") == f"{KEY}\n"
    assert "ci-info: | ssh-ed25519 |" in machine.read("/var/log/cloud-init-output.log")
    assert machine.read("/srv/grubby") == "--update-kernel=ALL --remove-args=enforcing=0\n"
    assert machine.read("/run/cloud-init-selinux-reboot") == ""
    ((path, form),) = [(one.path, parse_qs(one.body.decode())) for one in home.requests]
    host_key = machine.read("/etc/ssh/ssh_host_ed25519_key.pub")
    assert (path, form) == ("/i-lab-1", {"pub_key_ed25519": [host_key], "hostname": ["lab"]})

    run_again(machine, "ca_certs locale keyboard ntp rsyslog resolv_conf ssh_import_id selinux")

    machine.write("/srv/log.yaml", "#cloud-config\nrsyslog: {configs: ['local5.* /var/log/new']}")
    machine.out("tiny-ci apply /srv/log.yaml")
    machine.out("until [ -s /var/log/new ]; do logger -p local5.info hi; sleep 0.1; done", 20)
    assert machine.out(WITH_SELINUX).endswith("setenforce 1\n")

    machine.write(
        "/srv/b.yaml",
        f"#cloud-config\nca_certs: {{trusted: [{json.dumps(machine.read('/srv/b.crt'))}]}}",
    )
    machine.out("tiny-ci single --name ca_certs --file /srv/b.yaml")
    verify = "openssl verify -no-CAfile -no-CAstore -CApath /etc/ssl/certs /srv/{}.leaf".format
    assert [machine.run(verify(name)).returncode for name in "ab"] == [2, 0]


def test_metadata_routes_outlast_networkd_and_rmc_takes_only_its_own_interface(machine):
    fake(machine, RSCT)
    machine.write(f"{IFCFG}peer0", "DEVICE=peer0\nIPV6INIT=yes\n")
    for number, (name, text) in enumerate(OWNERS_INTERFACES.items(), 1):
        machine.write(f"{IFCFG}{name}", text)
        machine.add_veth(name, f"02:00:00:00:00:0{number}")
    machine.write("/etc/systemd/network/eth0.network", "[Match]\nName=eth0\n")
    machine.out("systemctl enable systemd-networkd")
    machine.seed("#cloud-config\ndisable_ec2_metadata: true\n")

    machine.boot()

    assert status(machine)["errors"] == []
    machine.out("systemctl restart systemd-networkd; networkctl reconfigure eth0; sleep 0.3")
    assert "169.254.169.254" in machine.out("ip route show type prohibit")
    assert "fd00:ec2::254" in machine.out("ip -6 route show type prohibit")
    assert machine.read("/srv/rmc").split() == ["-z", "-z", "-s"]
    assert machine.read(f"{IFCFG}peer0") == "DEVICE=peer0\nNM_CONTROLLED=no\n"
    assert {name: machine.read(f"{IFCFG}{name}") for name in OWNERS_INTERFACES} == OWNERS_INTERFACES
    run_again(machine, "disable_ec2_metadata reset_rmc refresh_rmc_and_interface")


def test_power_state_fires_once_after_the_boot_is_recorded(machine):
    machine.seed("#cloud-config\npower_state: {mode: poweroff, message: -bye}\n")

    machine.start()
    machine.wait_until_off()

    assert machine.read("/var/lib/cloud/instance/boot-finished")
    assert json.loads(machine.read("/var/lib/cloud/data/result.json"))["v1"]["errors"] == []
    machine.path("/var/lib/cloud/instance/sem/config_power_state_change").unlink()
    assert machine.boot() == "running"
    assert "done once for this instance" in machine.read("/var/log/cloud-init.log")

    machine.write("/usr/local/sbin/shutdown", FAKE_SHUTDOWN, 0o755)
    for code in (1, 0):
        state = f"{{mode: reboot, delay: '+5', message: {code}, condition: exit {code}}}"
        machine.write("/srv/state.yaml", f"#cloud-config\npower_state: {state}\n")
        machine.out("tiny-ci single --name power_state_change --file /srv/state.yaml")
    assert machine.read("/srv/shutdown") == "-r -- +5 0\n"


def test_power_state_never_fires_when_the_next_boot_would_repeat_it(machine):
    machine.write("/usr/local/sbin/shutdown", "#!/bin/sh\ntouch /srv/shutdown\n", 0o755)
    freeze = "mount --bind /var/lib/cloud /var/lib/cloud; mount -o remount,bind,ro /var/lib/cloud"
    for instance, command in (("read-only", freeze), ("cleaned", "rm -r /var/lib/cloud/inst*")):
        state = f"{{mode: reboot, condition: '{command}'}}"
        machine.seed(f"#cloud-config\npower_state: {state}\n", instance)
        machine.boot()
        assert "every boot would repeat it" in machine.out("journalctl -b -u 'tiny-ci*'")
        machine.poweroff()

    machine.write("/etc/fstab", "tmpfs /var/lib/cloud tmpfs defaults\n")
    machine.write("/etc/cloud/cloud.cfg.d/95.cfg", "power_state: {mode: reboot}\n")
    machine.boot()

    assert any("every boot would repeat it" in error for error in status(machine)["errors"])
    assert machine.read("/srv/shutdown") is None


def test_a_users_power_state_does_not_inherit_amazons_selinux_condition(machine):
    machine.write("/usr/local/sbin/shutdown", FAKE_SHUTDOWN, 0o755)
    machine.write(
        "/etc/cloud/cloud.cfg.d/40_selinux-reboot.cfg",
        "power_state: {mode: reboot, condition: test -f /run/cloud-init-selinux-reboot}\n",
    )
    for instance, user_data in (("i-1", ""), ("i-2", "#cloud-config\npower_state: {mode: halt}")):
        machine.seed(user_data, instance)
        assert machine.boot() == "running"
        machine.poweroff()

    assert machine.read("/srv/shutdown") == "-H -- now\n"


def test_busyboxs_route_blocks_both_metadata_addresses(make_machine):
    machine = make_machine(packages=images.CONSUMERS)
    machine.out("rm -f /usr/bin/ip /usr/sbin/ip; ln -sf /usr/bin/busybox /usr/sbin/route")
    machine.seed("#cloud-config\ndisable_ec2_metadata: true\n")

    machine.boot()

    assert status(machine)["extended_status"] == "done"
    assert "fd000ec2000000000000000000000254" in machine.out("cat /proc/net/ipv6_route")
    assert "disable_ec2_metadata: unchanged" in machine.out(
        "tiny-ci single --name disable_ec2_metadata"
    )
