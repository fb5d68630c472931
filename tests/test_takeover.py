"""An instance that cloud-init finished is finished. The files are laid out as it leaves them."""

import os
import pickle

import pytest

from tests.support.image import KEY, needs_root

INSTANCE = "/var/lib/cloud/instances/i-1"
RAN = "#cloud-config\nruncmd: [date]\nwrite_files: [{path: /etc/a, content: one}]\n"
MORE = "power_state: {mode: poweroff}\nbootcmd: [date]\ntimezone: UTC\n"


def left_by_cloud_init(image, user_data, understood, end="boot-finished"):
    image.add(f"{INSTANCE}/obj.pkl")
    image.add(f"{INSTANCE}/{end}")
    image.add(f"{INSTANCE}/datasource", "DataSourceNoCloud: DataSourceNoCloud [seed=x]\n")
    image.add(f"{INSTANCE}/user-data.txt", user_data)
    image.add(f"{INSTANCE}/cloud-config.txt", understood)
    image.add("/var/lib/cloud/data/instance-id", "i-1\n")
    image.path("/var/lib/cloud/instance").symlink_to(INSTANCE)
    image.path(f"{INSTANCE}/sem").mkdir(exist_ok=True)
    image.configure("ssh_genkeytypes: []")
    image.add("/etc/a", "by hand")


@pytest.mark.parametrize("end", ["boot-finished", "sem/config_keys_to_console"])
@pytest.mark.parametrize(
    ("stored", "understood", "seed"),
    [(RAN, RAN, RAN + MORE), (f"\ufeff{RAN}{MORE}", "", f"\ufeff{RAN}{MORE}")],
    ids=["edited since", "ignored by cloud-init"],
)
def test_nothing_runs_and_the_stored_user_data_stays(image, stored, understood, seed, end):
    left_by_cloud_init(image, stored, understood, end)
    image.seed(seed.encode(), meta_data="")
    before = image.snapshot()

    for _ in range(2):
        result = image.boot()

        assert (result.problems, image.snapshot()) == ([], before)
        assert not {"bootcmd", "runcmd", "scripts_user", "power_state_change"} & {*result.states}
        assert image.read(f"{INSTANCE}/user-data.txt") == stored


@pytest.mark.parametrize("booted", [False, True])
def test_its_commands_count_as_run(image, booted):
    left_by_cloud_init(image, RAN, RAN)
    image.add(f"{INSTANCE}/scripts/part-002", "#!/bin/old\n", 0o700)
    image.seed(RAN, meta_data="")
    if booted:
        image.boot()

    assert "runcmd: unchanged" in image.cli("apply").out
    assert image.apply("#!/bin/old\n").states == {"scripts_user": "unchanged"}
    assert image.apply("#!/bin/new\n").states == {"scripts_user": "skipped"}


@needs_root
def test_a_login_that_was_revoked_under_cloud_init_does_not_come_back(image):
    config = f"#cloud-config\nusers: [{{name: root, ssh_authorized_keys: [{KEY}]}}, gone]\n"
    left_by_cloud_init(image, config, config)
    image.seed(config, meta_data="")
    image.boot()
    before = image.snapshot()

    assert image.cli("apply").code == 0

    assert image.snapshot() == before


def test_a_first_boot_that_cloud_init_did_not_finish_is_finished(image):
    left_by_cloud_init(image, RAN, RAN, end="sem/consume_data")
    image.seed(RAN)

    image.boot()

    assert image.read("/etc/a") == "one"


@needs_root
def test_a_revoked_key_of_the_datasource_or_of_an_import_does_not_come_back(image):
    config = "#cloud-config\nusers: [{name: root, ssh_import_id: ['gh:a']}]\ndisable_root: false\n"
    left_by_cloud_init(image, config, config)
    image.add(f"{INSTANCE}/obj.pkl", pickle.dumps({"metadata": {"public-keys": [KEY]}}))
    image.add("/usr/bin/ssh-import-id", "#!/bin/sh\n", 0o755)
    image.seed(config, meta_data=f"public-keys: [{KEY}]")
    before = image.snapshot()

    run = image.cli("apply")

    assert (run.code, image.snapshot()) == (0, before)
    assert "root's key" in run.err
    assert "imports the keys of gh:a for root again" in run.err


@needs_root
def test_what_an_unfinished_boot_did_finish_is_not_done_again(image):
    config = f"#cloud-config\nusers: [{{name: root, ssh_authorized_keys: [{KEY}]}}]\n"
    config += "runcmd: [[echo, a]]\nbootcmd: [date]\n"
    left_by_cloud_init(image, config, config, end="sem/config_scripts_user")
    image.add(f"{INSTANCE}/sem/config_users_groups")
    image.add(f"{INSTANCE}/scripts/runcmd", "#!/bin/sh\n'echo' 'a'\n", 0o700)
    image.add("/var/lib/cloud/scripts/per-once/a", "#!/bin/once\n", 0o700)
    image.add("/var/lib/cloud/sem/config_scripts_per_once.once")
    image.seed(config, meta_data="")

    run = image.cli("apply")

    assert ("runcmd: unchanged" in run.out, "bootcmd: unchanged" in run.out) == (True, True)
    assert image.read("/root/.ssh/authorized_keys") is None
    assert image.apply("#!/bin/once\n").states == {"scripts_user": "unchanged"}


def test_boothooks_keep_their_order(image):
    left_by_cloud_init(image, RAN, RAN)
    for moment, name in enumerate(("b", "c", "a")):
        image.add(f"{INSTANCE}/boothooks/{name}", "#!/bin/sh\n", 0o700)
        os.utime(image.path(f"{INSTANCE}/boothooks/{name}"), (moment, moment))
    image.seed(RAN, meta_data="")

    image.boot()

    assert [path[-1] for path in image.run().instance.user_data.boothooks] == ["b", "c", "a"]
