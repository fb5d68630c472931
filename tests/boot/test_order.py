"""What the rest of the boot finds done, and what it can have done first."""

import json
import time

import pytest

from tests.boot.harness import images, typical
from tests.boot.harness.machine import SEED_DIR, SETTINGS
from tests.network.samples import MAC

WORK = """\
#cloud-config
bootcmd: [sleep 0.5]
users: [app]
mounts: [[tmpfs, /srv/data, tmpfs]]
write_files: [{path: /etc/app.conf, content: "mine\\n"}]
runcmd: [ip -o -4 address show eth0 > /srv/address]
"""
LOOK = "(cat /etc/app.conf; id -un app; findmnt -no FSTYPE /srv/data) > /srv/saw; true"
NETWORK = "{version: 2, ethernets: {eth0: {addresses: [192.0.2.5/24], gateway4: 192.0.2.1}}}"
MANAGERS = [
    (images.SUITE, "systemd-networkd", ()),
    (images.SUITE, "NetworkManager", images.CONSUMERS),
    (images.OLDER_SUITE, "systemd-networkd", ()),
    (images.OLDER_SUITE, "NetworkManager", ["network-manager"]),
]
EARLY = "DefaultDependencies=no\n"
BEFORE_TMPFILES = f"{EARLY}Before=systemd-tmpfiles-setup.service\n"
REEXEC = "for i in 1 2 3 4; do systemctl daemon-reexec; done"


def wait_for_result(machine):
    """From outside, where no restart of systemd ends the wait."""
    end = time.monotonic() + 60
    while not machine.path("var/lib/cloud/data/result.json").exists():
        assert time.monotonic() < end
        time.sleep(0.1)


@pytest.mark.parametrize(("suite", "manager", "packages"), MANAGERS)
def test_services_start_after_files_users_and_mounts(make_machine, suite, manager, packages):
    renderer = manager.replace("systemd-", "").replace("NetworkManager", "network-manager")
    settings = SETTINGS.replace("network: {config: disabled}\n", "")
    settings += f"  network: {{renderers: [{renderer}]}}\n"
    machine = make_machine(settings=settings, suite=suite, packages=packages)
    machine.add_veth("eth0", MAC)
    machine.write("etc/NetworkManager/conf.d/a.conf", "[main]\nno-auto-default=peer0\n")
    machine.out(f"systemctl enable {manager}")
    machine.add_unit("app", LOOK)
    machine.seed(WORK)
    machine.write(f"{SEED_DIR}/network-config", NETWORK)

    def boot(cmdline=""):
        assert machine.boot(cmdline, timeout=120) == "running", machine.out("systemctl --failed")
        assert machine.out("tiny-ci status") == "status: done\n"
        assert "ordering cycle" not in machine.out("journalctl -b")
        assert "192.0.2.5/24" in machine.read("srv/address")
        saw = machine.read("srv/saw").split()
        machine.out("rm /etc/app.conf /srv/address")
        machine.poweroff()
        return saw

    assert boot() == ["mine", "app", "tmpfs"]

    machine.out(f"rm -r /{SEED_DIR}")
    fetched = {"meta-data": "instance-id: i-2", "user-data": WORK, "network-config": NETWORK}
    url = machine.serve({f"/{name}": text for name, text in fetched.items()}).url
    saw = boot(f"ds=nocloud;s={url}/")
    if manager != "NetworkManager":  # which is itself an ordinary service
        assert saw == ["mine", "app", "tmpfs"]


def test_a_unit_that_precedes_a_stage_has_finished_wherever_it_says_so(machine):
    note = "sleep 0.3; cp -L /run/cloud-init/status.json /srv/{}"
    after_local = f"{EARLY}After=cloud-init-local.service\n"
    machine.add_unit("network", note.format("init"), f"{after_local}Before=cloud-init.service")
    machine.add_unit("config", note.format("modules-config"))
    drop_in = "[Unit]\nBefore=\\\n  tiny-ci-config.service\n"
    machine.write("etc/systemd/system/config.service.d/a.conf", drop_in)
    machine.add_unit("final", note.format("modules-final"), "After=cloud-config.service")
    generator = "#!/bin/sh\nmkdir $1/final.service.d\n"
    generator += "printf '[Unit]\\nBefore=cloud-final.service' > $1/final.service.d/a.conf\n"
    machine.write("etc/systemd/system-generators/a", generator, 0o755)
    machine.seed("#cloud-config\nhostname: a\n")

    assert machine.boot() == "running"

    for stage in ("init", "modules-config", "modules-final"):
        assert json.loads(machine.read(f"srv/{stage}"))["v1"][stage]["start"] is None, stage
    assert machine.out("tiny-ci status") == "status: done\n"


def test_a_mount_that_follows_the_network_stage_makes_no_cycle_and_hides_no_file(machine):
    machine.write("etc/fstab", "tmpfs /mnt tmpfs x-systemd.after=cloud-init-network.service 0 0\n")
    machine.add_unit("data", "sleep 1; mount -t tmpfs data /srv; useradd late")
    machine.seed("""#cloud-config
write_files:
  - {path: /mnt/a, content: a, defer: true}
  - {path: /srv/b, content: b, defer: true}
  - {path: /etc/c, content: c, owner: late}
""")

    assert machine.boot() == "running"

    assert "ordering cycle" not in machine.out("journalctl -b")
    found = machine.out("findmnt -no FSTYPE /mnt; tiny-ci status; cat /mnt/a /srv/b /etc/c")
    assert found == "tmpfs\nstatus: done\nabc"


@pytest.mark.parametrize(
    ("command", "saw", "warning"),
    [
        ("for i in $(seq 40); do systemctl is-enabled app; sleep 0.02; done", "mine", ""),
        ("systemctl restart ssh || true", "mine", ""),
        ("systemctl start app", "", "a command waited for app.service"),
        ("sleep 0.3; systemctl kill -s KILL tiny-ci-hold; sleep 2", "", "hold.service was stopped"),
    ],
)
def test_services_start_early_only_if_they_must_and_then_it_is_said(machine, command, saw, warning):
    machine.add_unit("app", "cat /etc/app.conf > /srv/saw; true")
    files = [{"path": "/etc/app.conf", "content": "mine"}]
    machine.seed("#cloud-config\n" + json.dumps({"bootcmd": [command], "write_files": files}))

    machine.boot()

    status = machine.run("cloud-init status --wait --long")
    assert (machine.read("srv/saw"), status.returncode) == (saw, 2 if warning else 0)
    assert warning in status.stdout
    assert machine.out("systemctl is-active ssh") == "active\n"


@pytest.mark.parametrize("has_socket", [True, False])
def test_the_local_unit_starts_beside_tmpfiles_and_its_work_follows(machine, has_socket):
    """Without systemd's socket, systemctl is asked. For a moment, neither answers."""
    machine.write("srv/seed/user-data", typical.SEED.read_text())
    machine.write("srv/seed/meta-data", "instance-id: i-1\n")
    machine.write("etc/tmpfiles.d/seed.conf", f"C /{SEED_DIR} - - - - /srv/seed\n")
    machine.add_unit("slow", f"sleep 0.5; {REEXEC}; sleep 1", BEFORE_TMPFILES)
    if not has_socket:
        lost = "import tiny_ci.host.job_list as j; j.SOCKET = '/run/none'\nstatus = "
        launcher = machine.read("usr/bin/tiny-ci").replace("status = ", lost)
        machine.write("usr/bin/tiny-ci", launcher, 0o755)

    machine.start()
    wait_for_result(machine)

    assert (typical.missing(machine), typical.runcmd_runs(machine)) == ([], 1)
    show = "systemctl show --value -p {}TimestampMonotonic {}".format
    began = int(machine.out(show("InactiveExit", "cloud-init-local")))
    assert began < int(machine.out(show("ActiveEnter", "systemd-tmpfiles-setup")))


def test_a_drop_ins_command_follows_tmpfiles(machine):
    machine.seed("#cloud-config\n")
    machine.write("srv/user-data", typical.SEED.read_text())
    machine.write("etc/tmpfiles.d/a.conf", "L /run/provision - - - - /srv\n")
    machine.add_unit("slow", "sleep 0.3", BEFORE_TMPFILES)
    copy = f"[Service]\nExecStartPre=-cp /run/provision/user-data /{SEED_DIR}\n"
    machine.write("etc/systemd/system/tiny-ci-local.service.d/a.conf", copy)

    assert machine.boot() == "running"

    assert typical.missing(machine) == []


@pytest.mark.parametrize("follower", ["a mount", "tmpfiles", "the stage by hand"])
def test_what_follows_the_local_unit_neither_hangs_it_nor_hides_a_file(machine, follower):
    machine.seed("#cloud-config\nwrite_files: [{path: /srv/d/a, content: a}]\n")
    if follower == "a mount":
        machine.write("etc/fstab", "a /srv/d tmpfs nofail,x-systemd.after=cloud-init-local.service")
    elif follower == "tmpfiles":
        machine.write("etc/tmpfiles.d/a.conf", "R! /srv/d\n")
        order = "[Unit]\nAfter=cloud-init-local.service\n"
        machine.write("usr/lib/systemd/system/systemd-tmpfiles-setup.service.d/a.conf", order)
    else:
        command = "[Service]\nExecStartPost=/usr/bin/cloud-init init --local\n"
        machine.write("etc/systemd/system/systemd-tmpfiles-setup.service.d/a.conf", command)

    assert machine.boot() == "running"

    assert machine.out("tiny-ci status; cat /srv/d/a") == "status: done\na"


def test_a_soft_reboot_during_the_wait_fails_nothing(machine):
    machine.seed_from(typical.SEED)
    once = "if mkdir /srv/once; then sleep 0.5; systemctl --no-block soft-reboot; sleep 9; fi"
    machine.add_unit("slow", once, f"{BEFORE_TMPFILES}Conflicts=shutdown.target")

    machine.start()

    wait_for_result(machine)
    assert machine.out("tiny-ci status --wait").endswith("status: done\n")


def test_a_marker_that_tmpfiles_makes_disables_every_stage(machine):
    machine.seed_from(typical.SEED)
    machine.write("etc/tmpfiles.d/off.conf", "f /etc/cloud/cloud-init.disabled\n")
    machine.write("etc/ssh/sshd_not_to_be_run", "")
    machine.add_unit("slow", "sleep 0.3", BEFORE_TMPFILES)

    machine.boot()

    assert machine.out("cloud-init status --wait") == "status: disabled\n"
    assert not machine.path("var/lib/cloud/instance").exists()


def test_systemds_socket_gives_the_jobs_that_systemctl_lists(machine):
    """Asked all through a boot, while systemd sends signals, and then of a queue that stands."""
    ask = """\
import sys, time
sys.path.insert(0, "/usr/lib/tiny-ci/source.zip")
from tiny_ci.host import Host, job_list
Host.query, job_list.SECONDS_TO_ANSWER = None, 10
end = time.monotonic() + float(sys.argv[1])
while (rows := job_list.read(Host())) and time.monotonic() < end:
    pass
print(*map(" ".join, sorted(rows)), sep="\\n")
"""
    machine.write("srv/ask.py", ask)
    machine.add_unit("ask", "python3 /srv/ask.py 2", EARLY)
    machine.seed("#cloud-config\nhostname: a\n")
    assert machine.boot() == "running"
    machine.out("""
        systemd-run --no-block -p Type=oneshot -u a sleep 99
        for name in b bb bbb bbbb bbbbb; do systemd-run --no-block -p After=a.service -u $name true
        done""")

    listed = machine.out("systemctl list-jobs --no-legend --full").splitlines()

    assert len(listed) == 6
    assert machine.out("python3 /srv/ask.py 0").splitlines() == sorted(
        " ".join(line.split()) for line in listed
    )


def test_a_distros_key_generator_does_not_replace_a_given_key(machine):
    """As on Fedora: a unit for each kind of key, which removes the files first."""
    private = machine.out("ssh-keygen -qt ed25519 -N '' -f /root/id && cat /root/id")
    keys = {"ed25519_private": private, "ed25519_public": machine.read("root/id.pub")}
    machine.seed("#cloud-config\n" + json.dumps({"bootcmd": ["sleep 0.5"], "ssh_keys": keys}))
    key = "/etc/ssh/ssh_host_ed25519_key"
    machine.write(
        "usr/lib/systemd/system/sshd-keygen@.service",
        f"[Unit]\n{EARLY}ConditionFileNotEmpty=!{key}\n[Service]\nType=oneshot\n"
        f"ExecStart=sh -c 'sleep 1; rm -f {key}*; ssh-keygen -qt %i -N \"\" -f {key}'\n",
    )
    wants = "[Unit]\nWants=sshd-keygen@ed25519.service\nAfter=sshd-keygen@ed25519.service\n"
    machine.write("usr/lib/systemd/system/ssh.service.d/a.conf", wants)

    assert machine.boot() == "running"

    assert machine.read(key) == private


@pytest.mark.parametrize("folder", ["/var/lib/cloud", "/data/cloud"])
def test_the_states_filesystem_is_waited_for_and_its_absence_is_no_first_boot(machine, folder):
    point = folder.removesuffix("/cloud") if folder == "/data/cloud" else folder
    machine.write("etc/cloud/cloud.cfg.d/a.cfg", f"system_info: {{paths: {{cloud_dir: {folder}}}}}")
    machine.write("srv/seed/user-data", typical.SEED.read_text())
    machine.write("srv/seed/meta-data", "instance-id: i-1\n")
    machine.out(f"mkdir -p /srv/disk {point}")
    machine.add_unit("check", "sleep 1.5; test ! -e /srv/broken", EARLY, wanted_by="")
    machine.write(
        "etc/fstab", f"/srv/disk {point} none bind,nofail,x-systemd.requires=check.service"
    )
    keys = set()

    for is_broken in (False, True, False):
        machine.out("touch /srv/broken" if is_broken else "rm -f /srv/broken")
        machine.boot("ds=nocloud;s=/srv/seed/")

        status = machine.run("cloud-init status --wait --long")
        assert (status.returncode, "did not mount" in status.stdout) == (is_broken, is_broken)
        assert (typical.missing(machine), typical.runcmd_runs(machine)) == ([], 1)
        keys.add(machine.read("etc/ssh/ssh_host_ed25519_key"))
        machine.poweroff()
        assert not list(machine.path(point).iterdir())
    assert len(keys) == 1


def test_a_slow_download_goes_on_after_the_owner_is_let_in(machine):
    """The server sends a byte now and then, and ends the file only once sshd runs."""
    server = """\
import os, socket, time
listener = socket.create_server(("127.0.0.1", 8111))
while True:
    with listener.accept()[0] as link:
        try:
            link.recv(9999)
            link.sendall(b"HTTP/1.0 200 OK\\r\\n\\r\\nx")
            while not os.path.exists("/run/sshd.pid"):
                link.sendall(b"x" * 65536)
                time.sleep(0.5)
        except OSError:
            pass
"""
    machine.write("srv/server.py", server)
    start = "python3 /srv/server.py & until ss -ltn | grep -q 8111; do sleep 0.1; done"
    machine.add_unit("server", start, f"{EARLY}Before=cloud-init-local.service")
    machine.seed("""#cloud-config
write_files: [{path: /srv/big, source: {uri: "http://127.0.0.1:8111/big"}}]
runcmd: [cp /srv/big /srv/copy]
""")

    assert machine.boot(timeout=180) == "running"

    assert (machine.out("tiny-ci status"), machine.read("srv/copy")) == ("status: done\n", "x")
    assert "KiB of http://127.0.0.1:8111/big so far" in machine.out(
        "journalctl -b -u cloud-init-network"
    )
