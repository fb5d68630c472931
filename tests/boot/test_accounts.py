"""Logging in, judged by the real servers."""

import json
import re

from tests.boot.harness.tools import sh
from tests.boot.harness.vm import ROOT
from tests.support import accounts
from tests.support.image import PROJECT

SSH = "ssh -n -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=error"
BY_KEY = f"{SSH} -i /srv/id -o BatchMode=yes"
BY_PASSWORD = (
    f"SSH_ASKPASS=/srv/askpass SSH_ASKPASS_REQUIRE=force {SSH} "
    "-o PubkeyAuthentication=no -o NumberOfPasswordPrompts=1"
)
PASSWORD = "two: words"
WITH_PASSWORD = f"{{name: ann, plain_text_passwd: '{PASSWORD}', lock_passwd: false}}"
WAIT_FOR_SERVER = "until ss -ltn | grep -q ':22 '; do sleep 0.05; done"
CUT_DOWN = """set -e
cd /usr/lib/python3/dist-packages
rm -r urllib3 yaml/_yaml*.so /usr/lib/python3.*/lib-dynload/_ssl.*
rm -r /usr/lib/python3.*/ctypes /usr/lib/python3.*/lib-dynload/_ctypes.*
cd /usr/sbin
rm -f useradd usermod groupadd adduser addgroup chpasswd
for applet in adduser addgroup chpasswd; do ln -s busybox $applet; done
"""


def give_client(machine):
    machine.write("srv/askpass", f"#!/bin/sh\necho '{PASSWORD}'\n", 0o755)
    return machine.out("ssh-keygen -q -t ed25519 -N '' -f /srv/id; cat /srv/id.pub").strip()


def served_keys(machine):
    scanned = machine.out(f"{WAIT_FOR_SERVER}; ssh-keyscan -t ed25519,ecdsa 127.0.0.1")
    return {line.split()[2] for line in scanned.splitlines() if not line.startswith("#")}


def assert_done(machine):
    status = machine.run("cloud-init status --long")
    assert status.returncode == 0, status.stdout


def test_openssh_takes_keys_without_pam_and_passwords_only_when_told(machine):
    key = give_client(machine)
    machine.write("etc/ssh/sshd_config", "UsePAM no\nMatch User nobody\n  X11Forwarding no\n")
    machine.seed(f"""#cloud-config
ssh_pwauth: true
ssh_authorized_keys: [{key}]
users:
  - default
  - {WITH_PASSWORD}
  - {{name: locked, plain_text_passwd: '{PASSWORD}', ssh_authorized_keys: [{key}]}}
""")

    assert machine.boot() == "running"

    assert_done(machine)
    assert machine.out(f"{BY_KEY} debian@127.0.0.1 sudo id -un") == "root\n"
    assert machine.out(f"{BY_KEY} locked@127.0.0.1 id -un") == "locked\n"
    assert machine.out(f"{BY_PASSWORD} ann@127.0.0.1 id -un") == "ann\n"
    assert "Permission denied" in machine.run(f"{BY_PASSWORD} locked@127.0.0.1 true").stderr
    fingerprint = machine.out("ssh-keygen -lf /etc/ssh/ssh_host_ed25519_key.pub")
    assert fingerprint in machine.out("journalctl -t cloud-init")
    machine.poweroff()

    # With PAM, sshd's default is to ask for the password by keyboard-interactive too.
    machine.write("etc/ssh/sshd_config", "UsePAM yes\n")
    machine.seed("#cloud-config\nssh_pwauth: false\n", "i-2")
    machine.path("usr/bin/ssh-keygen").unlink()
    machine.boot()
    assert "denied (publickey)" in machine.run(f"{BY_PASSWORD} ann@127.0.0.1 true").stderr
    assert json.loads(machine.run("cloud-init status --format=json").stdout)["errors"] == [
        "ssh: host keys: ssh-keygen is not installed; add it to the image"
    ]


def test_a_check_that_began_early_passes_only_the_text_that_it_saw(machine):
    machine.write("etc/ssh/sshd_config.d/50-cloud-init.conf", "NoSuchOption yes\n")
    machine.write("etc/ssh/sshd_not_to_be_run", "")
    machine.seed("""#cloud-config
ssh_pwauth: false
users: [default, {name: bad, sudo: "ALL=(ALL NOPASSWD"}]
""")

    machine.boot()

    sudo, sshd = json.loads(machine.run("cloud-init status --format=json").stdout)["errors"]
    assert sudo.startswith("users_groups: sudo rules of bad: visudo refuses it (syntax error")
    assert "line 1: Bad configuration option: NoSuchOption" in sshd
    assert machine.out("visudo -cq && runuser -u debian -- sudo -n id -un") == "root\n"
    assert machine.read("etc/ssh/sshd_config.d/50-cloud-init.conf").startswith("NoSuchOption yes\n")
    machine.poweroff()

    # The file gains a mistake after the check of the first text has begun.
    machine.path("etc/ssh/sshd_config.d/50-cloud-init.conf").unlink()
    machine.write(
        "etc/shadow-maint/useradd-post.d/spoil",
        "#!/bin/sh\nsleep 0.3\necho 'no rule' > /etc/sudoers.d/90-cloud-init-users\n",
        0o755,
    )
    machine.seed("#cloud-config\nusers: [{name: new, sudo: ALL=(ALL) ALL}]\n", "i-2")
    machine.boot()
    (sudo,) = json.loads(machine.run("cloud-init status --format=json").stdout)["errors"]
    assert sudo.startswith("users_groups: sudo rules of new: visudo refuses it")


def test_a_socket_activated_sshd_from_the_build_to_a_clone(make_machine):
    machine = make_machine(own_disk=True)
    key = give_client(machine)
    machine.out("systemctl disable ssh.service; systemctl enable ssh.socket; mkdir /data")
    machine.write("etc/machine-id", "a" * 32 + "\n")
    machine.write(
        "etc/ssh/sshd_config.d/10-image.conf", "PasswordAuthentication yes\nHostKey /data/key\n"
    )
    machine.write("etc/cloud/clean.d/hook", "#!/bin/sh\necho hooked\n", 0o755)
    machine.seed(f"""#cloud-config
ssh_pwauth: false
users:
  - name: builder
    shell: /bin/zsh
    sudo: "ALL=(ALL) NOPASSWD:ALL\\nDefaults:builder !requiretty"
    ssh_authorized_keys: [{key}]
""")
    machine.boot()
    assert_done(machine)
    assert machine.out(f"{BY_KEY} builder@127.0.0.1 sudo id -un") == "root\n"
    assert "passwordauthentication no" in machine.out("sshd -T")
    machine.write("srv/on", "#cloud-config\nssh_pwauth: true\n")
    machine.out("tiny-ci apply /srv/on")
    machine.out(f"until {BY_KEY} -v builder@127.0.0.1 true 2>&1 | grep ,password; do :; done", 20)
    first = machine.read("data/key")

    log = "/var/log/cloud-init-output.log"
    machine.run(f"for i in 1 2 3; do cat /dev/zero >> {log}; sync -f {log}; done", 120)
    assert machine.out("tiny-ci clean --logs") == "hooked\n"
    machine.poweroff()
    machine.seed(f"#cloud-config\nusers: [{{name: ann, plain_text_passwd: '{PASSWORD}'}}]\n", "i-2")
    machine.boot()

    assert machine.out(f"{BY_PASSWORD} ann@127.0.0.1 id -un") == "ann\n"
    assert "Permission denied" in machine.run(f"{BY_KEY} builder@127.0.0.1 true").stderr
    assert machine.read("data/key") != first
    assert "a" * 32 not in machine.read("etc/machine-id")
    machine.out("tiny-ci clean --all")
    machine.poweroff()
    assert [*machine.path("data").iterdir(), *machine.path("var/log").glob("journal/*")] == []


def test_an_account_is_finished_once_home_can_be_written(machine):
    key = give_client(machine)
    machine.write("etc/fstab", "tmpfs /home tmpfs ro,mode=755 0 0\n")
    owner = f"name: o, sudo: 'ALL=(ALL) NOPASSWD:ALL', ssh_authorized_keys: [{key}]"
    machine.seed(f"#cloud-config\nusers: [{{{owner}}}]\n")
    machine.boot()
    machine.poweroff()
    machine.write("etc/fstab", "")

    machine.boot()

    assert_done(machine)
    assert machine.out(f"{BY_KEY} o@127.0.0.1 sudo cat .bashrc") == machine.read("etc/skel/.bashrc")


def test_image_with_dropbear_busybox_and_a_cut_down_python(make_machine):
    machine = make_machine(packages=["dropbear"], without=["openssh-server"])
    machine.write("usr/sbin/busybox", accounts.busybox(), 0o755)
    machine.out(CUT_DOWN)
    key = give_client(machine)
    config = f"""#cloud-config
ssh_authorized_keys: [{key}]
users: [default, {WITH_PASSWORD}]
runcmd: [touch /srv/ran]
"""
    machine.seed(config + "ssh_pwauth: false\n")

    assert machine.boot() == "running"

    assert_done(machine)
    first = served_keys(machine)
    assert len(first) == 2
    assert machine.out(f"{BY_KEY} debian@127.0.0.1 sudo ls /srv/ran") == "/srv/ran\n"
    assert "denied (publickey)" in machine.run(f"{BY_PASSWORD} ann@127.0.0.1 true").stderr
    assert "Please login as" in machine.run(f"timeout 1 {BY_KEY} root@127.0.0.1 id").stdout
    printed = machine.out("dropbearkey -y -f /etc/dropbear/dropbear_ecdsa_host_key")
    assert re.search(r"SHA256:\S+", printed)[0] in machine.out("journalctl -t cloud-init")
    machine.poweroff()

    machine.write("etc/dropbear/dropbear_ecdsa_host_key", "", 0o600)
    assert machine.boot() == "running"
    mended = served_keys(machine)
    assert (len(mended), len(mended & first)) == (2, 1)
    machine.poweroff()

    url = "http://127.0.0.1:8000/file"
    fetching = f"write_files: [{{path: /srv/file, source: {{uri: '{url}'}}}}]\n"
    machine.seed(config + "ssh_pwauth: true\n" + fetching, "i-2")
    machine.boot()
    assert not served_keys(machine) & mended
    assert machine.out(f"{BY_PASSWORD} ann@127.0.0.1 id -un") == "ann\n"
    assert "urllib3" in machine.run("cloud-init status --long").stdout
    loaded = machine.run("python3 -vIS /usr/bin/tiny-ci single --name users_groups").stderr
    assert "tiny_ci.host.accounts" in loaded
    assert not re.findall(r"code object from /\S+\.py\n", loaded)  # which would be compiling
    machine.out("tiny-ci clean --all")
    assert not list(machine.path("etc/dropbear").glob("*host_key*"))


def test_read_only_root_of_the_manual_is_provisioned_once(make_machine, make_vm):
    manual = (PROJECT / "docs/embedded.md").read_text()
    script, settings = re.findall(r"```(?:sh|yaml)\n(.*?)```", manual, re.S)
    machine = make_machine()
    key = give_client(machine)
    machine.write("usr/sbin/overlay-init", script, 0o755)
    machine.write("etc/cloud/cloud.cfg.d/50-read-only.cfg", settings)
    machine.write("etc/fstab", f"{ROOT} / ext4 ro 0 0\n")
    machine.path("persist").mkdir()
    vm = make_vm(machine)
    sh("mkfs.ext4", "-q", "-L", "persist", vm.add_disk("persist", 64))
    vm.seed(
        f"""#cloud-config
ssh_authorized_keys: [{key}]
chpasswd: {{users: [{{name: root, type: RANDOM}}]}}
runcmd: [echo ran >> /etc/ran]
""",
        fat=True,
    )
    look = f"""set -e
        findmnt -no OPTIONS / | cut -d, -f1
        cloud-init status || cloud-init status --long
        {BY_KEY} debian@127.0.0.1 'hostname; cat /etc/ran'
        readlink /persist/cloud/instance
        find /persist/*/upper -type f -printf '%i %C@ %p\\n' | sort
        echo ===
        cat /run/cloud-init/module-results
        echo ===
        journalctl -o cat; cat /var/log/cloud-init*; grep -rah . /run/cloud-init /persist/cloud"""
    cmdline = "ro init=/usr/sbin/overlay-init"

    first, _, records = vm.out(look, cmdline).split("===\n", 2)

    assert first.startswith("ro\nstatus: done\nlab\nran\n"), first
    assert "instances/i-lab-1\n" in first
    password = re.search(r"^root:(\S{20})\s", vm.console(), re.M)[1]
    assert "set_passwords" in records
    assert password not in records
    assert re.search(r"KEY KEYS-----\s+ecdsa-sha2-nistp256 AAAA", vm.console())

    second, results, _ = vm.out(look, cmdline).split("===\n", 2)

    assert second == first
    assert set(results.split()[1::2]) <= {"unchanged", "skipped"}
