"""What can go wrong on a live machine: crashes, shutdowns, full disks, nested and dead runs."""

import json
from pathlib import Path

import pytest

from tests.boot.harness import typical
from tests.support import stopper, stored

WAIT_FOR = "timeout 30 sh -c 'until test -e {}; do sleep 0.05; done'"
STOP_THE_FINAL_STAGE_EVERYWHERE = """
import itertools, os, site, subprocess, sys
sys.path += ["/srv", "/usr/lib/tiny-ci/source.zip"]
import stopper
from tiny_ci.cli import main

def boot(stop_at=None):
    subprocess.run("rm -rf /run/cloud-init", shell=True)
    for words in (["init", "--local"], ["init"], ["modules"]):
        main(["tiny-ci", *words])
    final = lambda: main(["tiny-ci", "modules", "--mode=final"])
    return final() if stop_at is None else stopper.run_stopped(stop_at, final)

for point in itertools.count():
    main(["tiny-ci", "clean"])
    open("/srv/runs", "w").close()
    if not boot(point):
        break
    boot()
    print("result", len(open("/srv/runs").read()), main(["tiny-ci", "status"]), flush=True)
"""


def status(machine):
    done = machine.run("cloud-init status --wait --format=json")
    found = json.loads(done.stdout)
    return done.returncode, found["errors"] + found["recoverable_errors"].get("WARNING", [])


def test_stopped_anywhere_the_commands_run_once_or_the_status_admits_it(machine):
    machine.seed("#cloud-config\nusers: []\nssh_genkeytypes: []\nruncmd: [printf x >> /srv/runs]\n")
    machine.write("srv/stopper.py", Path(stopper.__file__).read_text())
    machine.write("srv/sweep.py", STOP_THE_FINAL_STAGE_EVERYWHERE)
    machine.write("etc/ssh/sshd_not_to_be_run", "")
    machine.boot()

    lines = machine.out("python3 /srv/sweep.py", timeout=300).splitlines()

    results = [line.split()[1:] for line in lines if line.startswith("result")]
    assert len(results) > 10
    assert {tuple(result) for result in results} == {("1", "0"), ("0", "2"), ("1", "2")}


def test_a_script_that_was_cut_short_is_reported_and_the_next_one_still_runs(machine):
    machine.seed("#cloud-config\nruncmd: [echo runcmd >> /srv/runs]\n")
    slow = "#!/bin/sh\n# no reboot is needed\necho {0} >> /srv/runs; shutdown -h +600\n"
    slow += "trap 'exit 0' TERM; touch /run/{0}; sleep 100 & wait\n"
    for name in "ab":
        machine.write(f"var/lib/cloud/scripts/per-instance/{name}", slow.format(name), 0o755)
    for name, stop in (("a", machine.kill), ("b", machine.poweroff)):
        machine.start()
        machine.out(WAIT_FOR.format(f"/run/{name}"))
        stop()

    machine.boot()

    assert machine.read("srv/runs").split() == ["a", "b", "runcmd"]
    hint = "to try again, run `tiny-ci single --name scripts_per_instance`"
    assert status(machine) == (2, [
        f"scripts_per_instance: {name} was cut short, and is not run again; {hint}" for name in "ab"
    ])  # fmt: skip


@pytest.mark.parametrize(
    "stop",
    [
        "poweroff &",
        "systemctl exit",
        "systemd-run systemd-inhibit --what=shutdown --mode=delay sleep 2; sleep 0.5; poweroff",
    ],
)
def test_no_script_starts_after_one_has_asked_for_a_shutdown(machine, stop):
    machine.seed("#cloud-config\n")
    for name, command in (("a", stop), ("b", "[ -e /srv/again ] || sleep 99")):
        script = f"#!/bin/sh\necho {name} >> /srv/runs\n{command}\n"
        machine.write(f"var/lib/cloud/scripts/per-instance/{name}", script, 0o755)
    machine.start()
    machine.wait_until_off()
    machine.write("srv/again", "")

    machine.boot()

    assert (machine.read("srv/runs").split(), status(machine)) == (["a", "b"], (0, []))


def test_a_boot_that_an_earlier_release_left_unfinished_is_finished(machine):
    stored.unpack("1.0.0-unfinished", machine.path)

    machine.boot()

    assert status(machine) == (2, [stored.CUT_SHORT])
    found = [machine.read(path) for path in ("srv/runs", "opt/late", "etc/done")]
    assert found == ["runcmd\n", "late", None]


def test_past_bad_links_the_owner_gets_in_and_commands_run_only_where_state_lasts(machine):
    machine.seed_from(typical.SEED)
    machine.out(
        "cd /var/lib; mv cloud/seed/nocloud /srv/seed; mv cloud /srv/cloud; "
        "ln -s /srv/cloud cloud; chown -h 1234 cloud; ln -s instances /srv/cloud/instances; "
        "mkdir /srv/seed/vendor-data"
    )
    machine.boot("ds=nocloud;s=/srv/seed/")
    assert (status(machine)[0], typical.missing(machine), typical.runcmd_runs(machine)) == (
        1,
        [],
        0,
    )
    machine.out("chown -h root /var/lib/cloud")
    machine.poweroff()

    machine.boot("ds=nocloud;s=/srv/seed/")

    code, problems = status(machine)
    assert (code, typical.missing(machine), typical.runcmd_runs(machine)) == (2, [], 1)
    assert [text.split()[0] for text in problems] == [
        "/srv/seed/vendor-data", "/var/lib/cloud/instances",
    ]  # fmt: skip


def test_a_script_that_powers_off_is_no_failure(machine):
    machine.write("usr/local/bin/finish", "#!/bin/sh\nsystemctl poweroff\nsleep 100\n", 0o755)
    scripts = {"a": "systemctl poweroff", "b": "verb=fin; ${verb}ish"}
    for name, command in scripts.items():
        text = f"#!/bin/sh\necho {name} >> /srv/runs\n{command}\n"
        machine.write(f"var/lib/cloud/scripts/per-instance/{name}", text, 0o755)
    machine.seed("#cloud-config\nruncmd: [echo runcmd >> /srv/runs]\n")

    assert [machine.boot() for _ in range(3)] == ["down", "down", "running"]

    assert (machine.read("srv/runs").split(), status(machine)) == (["a", "b", "runcmd"], (0, []))


def test_a_script_may_call_tiny_ci_while_other_runs_wait_their_turn(machine):
    machine.seed("""#cloud-config
timezone: Asia/Tokyo
runcmd:
  - touch /run/inside; rm /etc/localtime
  - sudo cloud-init single --name timezone --frequency always
  - tiny-ci single --name runcmd
  - env -i /usr/bin/cloud-init status --wait > /srv/now
  - echo script >> /srv/order
  - (cloud-init status --wait > /srv/later; touch /run/later) &
""")
    machine.start()
    machine.out(WAIT_FOR.format("/run/inside"))

    machine.out("tiny-ci single --name timezone; echo outsider >> /srv/order")

    assert machine.wait() == "running"
    machine.out(WAIT_FOR.format("/run/later"))
    assert machine.read("srv/order").split() == ["script", "outsider"]
    assert machine.read("srv/now").endswith("status: running\n")
    assert machine.read("srv/later").endswith("status: done\n")
    assert machine.out("date +%Z") == "JST\n"


def test_waiting_ends_with_an_error_when_a_unit_dies_or_is_dropped(machine):
    machine.seed("#cloud-config\nruncmd: [kill -KILL $PPID]\n")
    machine.boot()
    assert status(machine) == (1, ["the boot did not finish: cloud-final.service failed"])
    machine.out("systemctl stop dbus.socket dbus.service")
    as_a_user = machine.run("setpriv --reuid=65534 cloud-init status --timeout=5 --long")
    assert "cloud-final.service failed" in as_a_user.stdout
    machine.poweroff()

    needs_what_fails = "[Unit]\nRequires=none.mount\nAfter=none.mount\n"
    machine.write("etc/systemd/system/cloud-final.service.d/a.conf", needs_what_fails)
    machine.write("etc/systemd/system/none.mount", "[Mount]\nWhat=none\nWhere=/none\nType=nofs\n")
    machine.boot()
    code, (text,) = status(machine)
    assert (code, "systemd has no job for its last stage" in text) == (1, True)


def test_a_service_that_wants_a_failed_stage_does_not_run_it_again(machine):
    wants = "Wants=cloud-init-local.service cloud-init.service\nAfter=cloud-init.service"
    machine.write("etc/systemd/system/a.service", f"[Unit]\n{wants}\n[Service]\nExecStart=true\n")
    for instance, more in (("local", "timezone: Nowhere"), ("network", "bootcmd: ['false']")):
        machine.seed(f"#cloud-config\n{more}\nruncmd: [timeout 9 systemctl start a]\n", instance)
        machine.boot()

        code, problems = status(machine)
        assert (code, [text.partition(":")[0] for text in problems]) == (1, [more.split(":")[0]])
        machine.poweroff()


def test_a_full_disk_is_tried_again_and_a_bind_mount_is_written_in_place(machine):
    machine.write("srv/real", "a long old text")
    machine.write("etc/bound", "")
    fstab = "tmpfs /opt tmpfs size=4k 0 0\n/srv/real /etc/bound none bind 0 0\n"
    machine.write("etc/fstab", fstab)
    machine.seed(
        "#cloud-config\nwrite_files:\n- {path: /etc/bound, content: new}\n"
        f"- {{path: /opt/big, content: {'x' * 9000}}}\n"
    )
    machine.boot()
    assert status(machine) == (1, ["write_files: /opt/big: No space left on device"])
    assert (machine.read("srv/real"), machine.out("ls -A /opt")) == ("new", "")
    machine.poweroff()

    machine.write("etc/fstab", "")
    machine.boot()

    assert (status(machine), len(machine.read("opt/big"))) == ((0, []), 9000)
    assert machine.read("etc/bound") == ""


def test_with_no_room_for_state_the_owner_gets_in_and_the_commands_wait(machine):
    machine.seed_from(typical.SEED)
    machine.write("var/lib/cloud/instances/.keep", "")
    machine.write("etc/fstab", "tmpfs /var/lib/cloud/instances tmpfs nr_inodes=1 0 0\n")
    machine.boot()
    code, problems = status(machine)
    assert (code, typical.missing(machine), typical.runcmd_runs(machine)) == (1, [], 0)
    assert not [text for text in problems if "internal error" in text]
    machine.poweroff()

    machine.write("etc/fstab", "")
    machine.boot()

    assert (status(machine), typical.missing(machine), typical.runcmd_runs(machine)) == (
        (0, []),
        [],
        1,
    )


def test_with_everything_read_only_each_failure_is_one_line_and_status_works(machine):
    machine.seed_from(typical.SEED)
    mounts = (f"{path} {path} none bind,ro 0 0\n" for path in ("/etc", "/var/lib/cloud"))
    machine.write("etc/fstab", "".join(mounts))
    machine.write("etc/ssh/sshd_not_to_be_run", "")

    machine.boot()

    code, problems = status(machine)
    assert code == 1
    assert "timezone: /etc/timezone: Read-only file system" in problems
    assert problems[-1].startswith("/var/lib/cloud is read-only or in memory")
    assert "Traceback" not in machine.out("journalctl -b")
    assert not [text for text in problems if "internal error" in text]


def test_with_no_console_a_random_password_does_not_replace_a_known_one(machine):
    machine.seed("""#cloud-config
bootcmd: [usermod --password known root; umount /dev/console; rm -f /dev/console]
chpasswd: {list: "root:RANDOM"}
""")

    machine.boot()

    assert status(machine) == (1, [
        "set_passwords: password of root: there is no console to show a random one on; "
        "give a password"
    ])  # fmt: skip
    assert "root:known:" in machine.read("etc/shadow")


SECRETS = """#cloud-config
password: MARKER1
ssh_keys: {rsa_private: MARKER2}
chpasswd:
  list: ["ghost:MARKER3", MARKER4, {other: MARKER5}]
  users: [{name: ghost2, password: MARKER6, type: text}, {name: root, password: [MARKER7]}]
users:
  - {name: a, plain_text_passwd: "MARKER8\\nx", uid: 0}
  - {name: b, passwd: $6$MARKER9$x, hashed_passwd: "MARKER10:x", uid: 0, passwd MARKER11: x}
  - {name: c, plain_text_passwd: MARKER12, lock_passwd: false}
write_files:
  - {path: /proc/none/a, content: MARKER13}
  - {path: /etc/b, content: MARKER14!, encoding: b64}
  - {path: /etc/c, source: {uri: "URL/c?token=MARKER15", headers: {Authorization: MARKER16}}}
  - {path: /etc/d, source: {uri: "http://user:MARKER17@127.0.0.1:8000/d"}}
random_seed: {data: MARKER18, file: /proc/none/b}
wireguard: {interfaces: [{name: wg0, config_path: /proc/none/c, content: MARKER19}]}
salt_minion: {private_key: MARKER20, public_key: x, pki_dir: /proc/none}
chef: {server_url: URL, validation_name: x, validation_cert: MARKER21, install_type: nonesuch}
mcollective: {conf: {private-cert: MARKER22}}
phone_home: {url: "URL/home?key=MARKER23", tries: 1}
apt: {proxy: "http://user:MARKER24@127.0.0.1:8000"}
runcmd: [false MARKER25]
bootcmd: [[false, MARKER26]]
"""


def test_no_secret_reaches_a_log_the_journal_the_status_or_a_public_file(machine):
    machine.seed(SECRETS.replace("URL", machine.serve({}).url))
    machine.write(
        "var/lib/cloud/seed/nocloud/vendor-data", "#cloud-config\npassword: *MARKER27\n", 0o600
    )
    machine.write("etc/apt/sources.list", "")

    machine.boot()

    code, problems = status(machine)
    assert (code, len(problems) > 15) == (1, True)
    told = machine.out(
        "journalctl -b; cat /var/log/cloud-init*.log; cloud-init status --long; "
        "find /run/cloud-init /var/lib/cloud -type f -perm -o=r -exec cat {} +"
    )
    assert [line for line in (told + machine.console()).splitlines() if "MARKER" in line] == []
    assert not [text for text in problems if "internal error" in text]
