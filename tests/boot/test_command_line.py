import json

from tests.boot.harness.machine import FIRSTBOOT
from tests.support.image import KEY, SEED

SEEDED = f"""#cloud-config
password: first-secret
chpasswd: {{expire: false}}
ssh_authorized_keys: [{KEY}]
bootcmd: [echo bootcmd >> /srv/log]
runcmd: [echo runcmd >> /srv/log]
vendor_data: {{prefix: [env, WORD=prefixed]}}
write_files:
- {{path: /etc/sudoers.d/ops, content: "%ops ALL=(ALL) ALL\\n", validate: visudo -cf %s}}
- {{path: /etc/private, content: x, permissions: '0600'}}
"""
VENDOR_SCRIPT = "#!/bin/sh\necho {} $WORD >> /srv/vendor\n"
GIVEN = """#cloud-config-archive
- |
  #cloud-config
  runcmd: [cat /srv/late >> /srv/log]
  users: [default, {name: bob, sudo: ALL=(ALL) ALL}]
  write_files: [{path: /srv/late, content: "late\\n", defer: true, owner: bob}]
- |
  #!/bin/sh
  echo script >> /srv/log
"""
REFUSED = """#cloud-config
write_files: [{path: /etc/sudoers.d/ops, content: "no rule\\n", validate: visudo -cf %s}]
runcmd: [exit 3]
"""


def test_plan_apply_and_the_small_commands_on_a_running_machine(machine):
    machine.seed(SEEDED)
    machine.write(f"{SEED[1:]}/vendor-data", VENDOR_SCRIPT.format("first"))
    assert machine.boot() == "running"
    machine.write("srv/given", GIVEN)
    machine.write("srv/refused", REFUSED)
    machine.write("srv/seeded", SEEDED)
    machine.write("srv/bad-sudo", "users: [{name: eve, sudo: not a rule}]")

    # What the boot did is no drift, and its commands do not run again.
    machine.out("tiny-ci plan --exit-code")
    assert machine.out("tiny-ci apply").splitlines()[-1].startswith("0 changed")
    machine.write(f"{SEED[1:]}/vendor-data", VENDOR_SCRIPT.format("edited"))
    machine.out("tiny-ci apply; tiny-ci apply")
    assert machine.read("srv/vendor") == "first prefixed\nedited prefixed\n"

    planned = machine.run("tiny-ci plan --exit-code /srv/given")
    assert (planned.returncode, "echo script" in planned.stdout) == (2, True)
    assert "not run: command runcmd" in machine.out("tiny-ci apply --no-commands /srv/given")
    assert machine.read("srv/log") == "bootcmd\nruncmd\n"
    machine.out("rm /srv/late; tiny-ci apply /srv/given")
    assert machine.out("tiny-ci apply /srv/given").splitlines()[-1].startswith("0 changed")
    assert machine.read("srv/log") == "bootcmd\nruncmd\nscript\nlate\n"
    assert machine.out("passwd -S debian").split()[1] == "P"

    assert machine.run("tiny-ci plan /srv/refused").returncode == 0
    for _ in range(2):
        refused = machine.run("tiny-ci apply /srv/refused")
        assert "visudo refuses it" in refused.stderr
        assert refused.stdout.endswith(" 2 failed\n")
    assert machine.read("etc/sudoers.d/ops") == "%ops ALL=(ALL) ALL\n"
    assert "visudo refuses it" in machine.run("tiny-ci plan /srv/bad-sudo").stderr

    as_bob = "cd /home/bob; runuser -u bob --"
    unprivileged = machine.run(f"{as_bob} tiny-ci plan /srv/seeded")
    assert unprivileged.returncode == 0, unprivileged.stderr
    assert "this user cannot read /etc/private" in unprivileged.stdout
    assert "user eve (created)" in machine.run(f"{as_bob} tiny-ci plan /srv/bad-sudo").stdout
    assert "first-secret" not in machine.out(f"{as_bob} cloud-init query --all")
    assert machine.out(f"{as_bob} tiny-ci copy /srv/late mine") == "changed: /home/bob/mine\n"
    assert machine.run(f"{as_bob} tiny-ci copy /srv/late mine --owner root").returncode == 1
    assert machine.run(f"{as_bob} tiny-ci apply /srv/given").stderr.endswith("run it as root\n")
    assert machine.out(f"{as_bob} cloud-id") == "nocloud\n"

    per = "cloud-init-per once a-b sh -c 'echo ran; exit 3'; echo $?"
    assert machine.out(f"{per}; {per}") == "ran\n3\n0\n"
    assert machine.read("var/lib/cloud/sem/bootper.a_b.once").startswith("3\t")
    per = "cloud-init-per instance i echo --help-me; cloud-init-per always a echo again"
    assert machine.out(f"{per}; {per}") == "--help-me\nagain\nagain\n"
    assert "Cloud-init activated by systemd at: " in machine.out("cloud-init analyze boot")
    packed = machine.out("cd /srv; cloud-init collect-logs; tar xzOf cloud-init.tar.gz")
    assert ("Cloud-init v." in packed, "first-secret" in packed) == (True, False)

    machine.poweroff()
    machine.boot()
    assert json.loads(machine.out("cloud-init status --format=json"))["extended_status"] == "done"


def test_a_cleaned_machine_boots_as_a_new_one_and_asks_nothing(machine):
    machine.seed(SEEDED)
    machine.write("etc/cloud/clean.d/hook", "#!/bin/sh\necho hook >> /srv/log\n", 0o755)
    machine.boot()
    machine.write("etc/cloud/clean.d/first", "#!/bin/sh\nexit 3\n", 0o755)
    identity = "cat /etc/machine-id /etc/ssh/ssh_host_ed25519_key.pub"
    old = machine.out(identity).splitlines()
    machine.out(f"rm /etc/systemd/system/{FIRSTBOOT}")

    failed = machine.run("tiny-ci clean")
    assert (failed.returncode, failed.stderr) == (
        1,
        "error: /etc/cloud/clean.d/first exited with 3\n",
    )
    machine.out("rm /etc/cloud/clean.d/first")
    machine.out("tiny-ci clean --all")
    assert machine.out("id -nG debian; ls -d /home/debian") == "debian\n/home/debian\n"

    machine.write("srv/given", "runcmd: [echo no instance >> /srv/log]")
    machine.out("tiny-ci apply /srv/given; tiny-ci apply /srv/given")
    assert machine.read("srv/log") == "bootcmd\nruncmd\nhook\nhook\nno instance\n"
    assert machine.out("ls /var/lib/cloud").split() == ["data", "handlers", "scripts"]
    machine.poweroff()
    machine.seed("#cloud-config\n", instance_id="i-clone")
    assert machine.boot(timeout=20) == "running"
    shown = machine.out(f"systemctl show -p LoadState -p ConditionResult {FIRSTBOOT}")
    assert set(shown.split()) == {"LoadState=loaded", "ConditionResult=no"}
    assert not set(old) & set(machine.out(identity).splitlines())
    assert machine.read("home/debian/.ssh/authorized_keys") is None
    assert machine.out("passwd -S debian").split()[1] == "L"
