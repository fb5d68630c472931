"""`done` is true: stages that die, work that must be tried again, failing items, and the logs."""

import json
import re

import pytest

from tests.boot.harness import crash, typical

KILL_ONCE = "test -e /srv/killed || { touch /srv/killed; kill -9 $PPID; }"
LOGS = ("var/log/cloud-init.log", "var/log/cloud-init-output.log")


def status(machine, command="cloud-init"):
    return machine.run(f"{command} status --wait").returncode


@pytest.mark.parametrize("more", [f"bootcmd: ['{KILL_ONCE}']\n", "snap: {commands: [snap list]}\n"])
def test_after_a_stage_dies_alone_the_next_boot_finishes_everything(machine, more):
    crash.seed(machine)
    user_data = "var/lib/cloud/seed/nocloud/user-data"
    machine.write(user_data, machine.read(user_data) + more, 0o600)
    machine.write("usr/local/sbin/snap", f"#!/bin/sh\n{KILL_ONCE}\n", 0o755)
    machine.boot()
    assert (status(machine), machine.read("srv/killed"), crash.faults(machine)[1]) == (
        1,
        "",
        [0, 0],
    )
    assert machine.run("cloud-init modules --mode final").returncode == 1
    machine.poweroff()

    machine.boot()

    assert (status(machine), crash.faults(machine)) == (0, ([], [1, 1]))


@pytest.mark.parametrize("options", ["nr_inodes=1", "ro"])
def test_what_depends_on_a_home_that_cannot_be_made_yet_keeps_its_turn(machine, options):
    machine.write("etc/fstab", f"tmpfs /home tmpfs {options},mode=755 0 0\n")
    crash.seed(machine)
    machine.boot()
    assert status(machine) == 1
    machine.out("sed -i /home/d /etc/fstab")
    machine.poweroff()

    machine.boot()

    assert (status(machine), crash.faults(machine)) == (0, ([], [1, 1]))


def test_a_command_waits_for_the_file_that_it_names(machine):
    server = machine.serve({"/tool": 503})
    machine.seed(f"""#cloud-config
write_files: [{{path: /opt/parts/a, source: {{uri: "{server.url}/tool"}}}}]
runcmd: [echo ran >> /srv/runs, cat /opt/parts/* | sh]
""")
    machine.boot()
    assert (status(machine), machine.read("srv/runs")) == (1, None)
    machine.poweroff()

    server.handler = {"/tool": "echo tool >> /srv/runs"}
    machine.boot()

    assert (status(machine), machine.read("srv/runs")) == (0, "ran\ntool\n")


def test_each_failing_item_is_named_and_the_rest_runs_in_the_same_shell(machine):
    machine.seed("""#cloud-config
bootcmd: ['exit_with() { return $1; }', exit_with 3, 'true']
runcmd:
  - cd /srv; word=kept
  - [cp, /absent, x]
  - echo $? $word > saw
  - if true; then
  - "  false"
  - fi
  - cat >> saw <<END
  - $word
  - END
  - false || true
""")
    machine.boot()

    assert (status(machine), status(machine, "tiny-ci")) == (0, 2)
    assert machine.read("srv/saw") == "1 kept\nkept\n"
    named = json.loads(machine.out("cloud-init status --format=json"))["failed_commands"]
    assert len(named) == 3
    for text, (key, line, code) in zip(
        named, [("bootcmd", 2, 3), ("runcmd", 5, 1), ("runcmd", 7, 1)]
    ):
        assert f":{line}: {key}" in text
        assert f"exited with {code}" in text
        assert text in machine.out("cloud-init status --long")
    assert machine.run("tiny-ci single --name runcmd").returncode == 1
    machine.write("srv/more", "#cloud-config\nruncmd: ['false', exit 1, 'true']\n")
    done = machine.run("tiny-ci apply /srv/more")
    assert (done.returncode, "runcmd[0]" in done.stderr, "runcmd[1]" in done.stderr) == (
        1,
        True,
        True,
    )


def test_a_warning_ends_as_soon_as_single_succeeds_and_not_before(machine):
    machine.write("srv/code", "3")
    machine.write("var/lib/cloud/scripts/per-instance/a", "#!/bin/sh\nexit $(cat /srv/code)", 0o755)
    machine.seed("#cloud-config\nruncmd: ['(exit $(cat /srv/code))', 'true']\n")
    machine.boot()
    machine.poweroff()
    machine.boot()

    def rerun(name, code):
        machine.run(f"echo {code} > /srv/code; tiny-ci single --name {name}")
        shown = machine.run("tiny-ci status --long")
        return shown.returncode, sorted(re.findall(r"(\S+): exited with (\d)", shown.stdout))

    assert rerun("scripts_per_instance", 4) == (2, [("a", "4"), ("runcmd[0]", "3")])
    assert rerun("runcmd", 5) == (2, [("a", "4"), ("runcmd[0]", "5")])
    assert rerun("scripts_per_instance", 0) == (2, [("runcmd[0]", "5")])
    assert rerun("runcmd", 0) == (0, [])


def test_a_false_guard_is_no_failure_but_what_it_guards_can_be(machine):
    items = [
        "[ -f /absent ] && rm /absent",
        "echo $? > /srv/saw",
        "command -v absent > /dev/null 2>&1 && absent | cat\n",
        "test -d /srv && false",
        "cp /absent /srv && true",
        "[ 'a && b' = 'a && b' ] && echo same >> /srv/saw",
    ]
    machine.seed("#cloud-config\n" + json.dumps({"runcmd": items}))

    machine.boot()

    named = json.loads(machine.out("cloud-init status --format=json"))["failed_commands"]
    assert [text.split(": ")[1] for text in named] == ["runcmd[3]", "runcmd[4]"]
    assert machine.read("srv/saw") == "1\nsame\n"


def test_a_stage_run_by_hand_keeps_the_errors_of_what_it_did_not_redo(machine):
    machine.seed("#cloud-config\nbootcmd: [echo >> /srv/bootcmd]\nruncmd: ['false']\n")
    machine.boot()

    assert (machine.run("cloud-init modules --mode final").returncode, status(machine)) == (1, 1)
    assert json.loads(machine.read("var/lib/cloud/data/result.json"))["v1"]["errors"]
    shown = machine.out("cloud-init modules --mode init 2>&1")
    assert ("running 'modules:init'" in shown, "ci-info" in shown) == (True, False)
    assert (machine.read("srv/bootcmd"), status(machine)) == ("\n\n", 1)


def test_what_scripts_and_admins_do_to_a_running_boot_leaves_it_done(machine):
    machine.add_unit(
        "ssh-setup", "cloud-init single --name timezone --frequency always", wanted_by=""
    )
    ends_its_group = "#!/bin/sh\ntrap '' TERM; sleep 9 & trap 'kill 0' EXIT\n"
    machine.write("var/lib/cloud/scripts/per-instance/a", ends_its_group, 0o755)
    machine.seed("""#cloud-config
bootcmd: ['true']
timezone: Asia/Tokyo
runcmd: [rm /etc/localtime, systemctl start ssh-setup, date +%Z > /srv/zone]
""")
    assert machine.boot() == "running"
    assert (status(machine, "tiny-ci"), machine.read("srv/zone")) == (0, "JST\n")

    machine.out("systemctl restart cloud-init-local")

    assert machine.out("tiny-ci status --wait") == "status: done\n"


def test_logs_are_private_and_bounded_and_a_quiet_reboot_adds_little(machine):
    machine.write(LOGS[0], "an old line\n" * 1_000_000, 0o644)
    machine.write(LOGS[1], "", 0o666)
    machine.seed_from(typical.SEED)
    machine.write("var/lib/cloud/instances/i-lab-1/sem/config_users_groups", "")  # of no boot

    def boot():
        assert (machine.boot(), typical.missing(machine)) == ("running", [])
        assert "init-local" in machine.out("cloud-init analyze show")
        machine.poweroff()
        files = [path.stat() for path in machine.path("var/log").glob("cloud-init*")]
        assert {file.st_mode & 0o777 for file in files} == {0o640}
        return sum(file.st_size for file in files)

    first = boot()

    assert first < 5_000_000
    assert 0 < boot() - first < 1000
