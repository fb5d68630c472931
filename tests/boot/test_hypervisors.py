import pytest

from tests.boot.harness import images
from tests.support.clouds import KEY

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
