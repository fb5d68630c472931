"""Interruption, damage and retries, on an image tree."""

import gc
import itertools
import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from tests.support.image import KEY, SEED, STAGES, Image, needs_root
from tests.support.stopper import run_stopped

HASH = "$6$salt$" + "h" * 86
CONFIG = f"""
hostname: web1
manage_etc_hosts: localhost
ssh_pwauth: false
users:
  - {{name: deploy, groups: [ops], sudo: 'ALL=(ALL) ALL', ssh_authorized_keys: [{KEY}],
     hashed_passwd: '{HASH}', lock_passwd: false}}
write_files:
  - {{path: /etc/hosts, content: "192.0.2.1 db\\n", append: true}}
  - {{path: /home/deploy/bin/tool, content: x, owner: 'deploy:deploy', permissions: '0750'}}
runcmd: [date]
"""
SLICES = 4
STATE = ("run/", "var/log/", "var/lib/cloud/")


def machine(image):
    """What the owner would find, less the host keys' random bytes and the tools' backups."""
    found = {}
    for path in image.root.rglob("*"):
        name, info = str(path.relative_to(image.root)), path.lstat()
        if not f"{name}/".startswith(STATE) and not name.endswith("-"):
            content = path.read_bytes() if path.is_file() else None
            is_key = "ssh_host_" in name or name == "etc/.tiny-ci-root-id"
            found[name] = (
                info.st_mode,
                info.st_uid,
                info.st_gid,
                bool(content) if is_key else content,
            )
    return found


def halves_match(image):
    key = image.path("/etc/ssh/ssh_host_ed25519_key")
    derived = subprocess.run(["ssh-keygen", "-yf", key], capture_output=True, text=True).stdout
    return derived.split()[:2] == key.with_suffix(".pub").read_text().split()[:2]


@needs_root
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("first", range(SLICES))
@pytest.mark.needs("ssh-keygen")
@pytest.mark.sweep
def test_a_first_boot_stopped_at_any_write_or_command_ends_whole(image, tmp_path, capfd, first):
    assert image.boot(CONFIG).problems == []
    whole = machine(image)

    for point in itertools.count(first, SLICES):
        trial = Image(tmp_path / "trial", capfd)
        trial.seed(CONFIG)
        if not run_stopped(point, lambda trial=trial: [trial.cli(*stage) for stage in STAGES]):
            break
        assert trial.boot().problems == [], point
        assert machine(trial) == whole, point
        assert halves_match(trial), point
        assert trial.read("/var/lib/cloud/instance/scripts/runcmd") == "#!/bin/sh\ndate\n", point
        shutil.rmtree(trial.root)

    assert point > 50


@needs_root
@pytest.mark.parametrize("keep", [0, 0.5], ids=["emptied", "truncated"])
@pytest.mark.parametrize("with_seed", [True, False], ids=["seed", "no seed"])
def test_damaged_state_makes_no_new_instance_and_reruns_nothing(image, keep, with_seed):
    image.boot(CONFIG)
    image.add("/home/deploy/bin/tool", "the administrator's")
    image.add("/etc/hostname", "renamed\n")
    image.add("/etc/hosts", image.read("/etc/hosts") + "127.0.1.1 renamed\n")
    if not with_seed:
        shutil.rmtree(image.path(SEED))
    state = image.path("/var/lib/cloud")
    files = [
        p for p in state.rglob("*") if p.is_file() and "seed" not in p.parts and p.read_bytes()
    ]
    originals = {path: path.read_bytes() for path in files}
    before = image.snapshot()

    for damaged in (*([path] for path in files if "sem" not in path.parts), files):
        for path, content in originals.items():
            path.write_bytes(content[: int(len(content) * keep)] if path in damaged else content)

        assert image.boot().errors == [], damaged
        assert image.snapshot() == before, damaged
        assert [path.name for path in (state / "instances").iterdir()] == ["i-1"], damaged


@pytest.mark.parametrize("victim", ["ssh_host_ecdsa_key", "ssh_host_ecdsa_key.pub"])
@pytest.mark.parametrize("content", [None, ""])
@pytest.mark.needs("ssh-keygen")
def test_a_lost_host_key_is_made_again_and_good_ones_stay(image, victim, content):
    image.boot("")
    good = image.read("/etc/ssh/ssh_host_ed25519_key")
    image.path(f"/etc/ssh/{victim}").unlink()
    if content is not None:
        image.add(f"/etc/ssh/{victim}", content)

    assert image.boot().problems == []

    assert image.read("/etc/ssh/ssh_host_ecdsa_key.pub").startswith("ecdsa-sha2-nistp256 ")
    assert image.read("/etc/ssh/ssh_host_ecdsa_key").endswith("PRIVATE KEY-----\n")
    assert image.read("/etc/ssh/ssh_host_ed25519_key") == good


def downloads(web, *names):
    entries = (f"{{path: /etc/{name}, source: {{uri: '{web.url}/{name}'}}}}" for name in names)
    return f"write_files: [{', '.join(entries)}]"


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)


def test_a_retry_does_only_what_failed_and_nobody_has_touched(image, serve, no_pauses):
    web = serve({"/good": "1", "/late": 503, "/touched": 503})
    assert len(image.boot(downloads(web, "good", "late", "touched")).errors) == 2
    image.path("/etc/good").unlink()
    image.add("/etc/touched", "the administrator's")
    web.answers.update({"/late": "2", "/touched": "3"})

    assert image.boot().problems == []

    assert [image.read(f"/etc/{name}") for name in ("good", "late", "touched")] == [
        None, "2", "the administrator's",
    ]  # fmt: skip


@needs_root
def test_what_may_pass_is_tried_on_three_boots_and_then_only_reported(image, serve, no_pauses):
    web = serve({"/a": 503})
    image.seed(downloads(web, "a"))

    boots = [image.boot() for _ in range(4)]

    assert [(len(boot.errors), len(boot.warnings)) for boot in boots] == [(1, 0)] * 3 + [(0, 1)]
    assert boots[3].warnings[0].endswith("to try again, run `tiny-ci single --name write_files`")

    web.answers["/a"] = "there"
    assert image.cli("single", "--name", "write_files").code == 0
    assert (image.boot().problems, image.read("/etc/a")) == ([], "there")


def test_a_mistake_is_not_tried_again(image, serve):
    web = serve({})
    image.boot(downloads(web, "a"))

    image.boot()

    assert web.paths == ["/a"]


@contextmanager
def no_room_for_accounts(image):
    """The account tools cannot take their lock, which is a failure that may pass."""
    image.path("/etc/passwd.lock/held").mkdir(parents=True)
    yield
    shutil.rmtree(image.path("/etc/passwd.lock"))


@needs_root
def test_a_user_made_on_a_retry_gets_its_groups_and_rules_and_nobody_elses_return(image):
    rules = "/etc/sudoers.d/90-cloud-init-users"
    with no_room_for_accounts(image):
        first = image.boot("""
            groups: [{adm: [late]}]
            users: [{name: root, sudo: 'ALL=(ALL) ALL'}, {name: late, sudo: 'ALL=(ALL) ALL'}]
        """)
    assert (len(first.problems), "root ALL" in image.read(rules)) == (1, True)
    image.add(rules, "# revoked\n", 0o440)

    assert image.boot().problems == []

    assert image.read(rules) == "# revoked\n\n# User rules for late\nlate ALL=(ALL) ALL\n"
    assert "adm:x:4:late\n" in image.read("/etc/group")


@needs_root
def test_a_retry_leaves_the_password_of_an_account_that_was_made_by_hand(image):
    with no_room_for_accounts(image):
        assert image.boot("users: [late]").errors
    subprocess.run(["useradd", "--root", image.root, "--password", HASH, "late"], check=True)

    assert image.boot().problems == []

    assert f"late:{HASH}:" in image.read("/etc/shadow")


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_what_an_interrupted_retry_leaves_is_not_taken_for_an_administrators_work(
    image, serve, no_pauses
):
    web = serve({"/late": 503})
    assert image.boot(downloads(web, "late")).errors
    web.answers["/late"] = "whole"
    after_the_failure = image.root.with_name("saved")
    shutil.copytree(image.root, after_the_failure, symlinks=True)
    for point in itertools.count():
        shutil.rmtree(image.root)
        shutil.copytree(after_the_failure, image.root, symlinks=True)
        assert run_stopped(point, lambda: image.cli("init"))
        if image.read("/etc/late"):
            break
    image.add("/etc/late", "")  # its name had reached the disk, but not its data

    assert (image.boot().problems, image.read("/etc/late")) == ([], "whole")


def test_cloud_inits_recipe_for_a_rerun_ends_the_warning(image, serve):
    web = serve({})
    image.boot(downloads(web, "a"))
    recipe = ("single", "--name=write_files", "--frequency=always")

    assert image.cli(*recipe, called="cloud-init").code == 1
    assert len(image.boot().warnings) == 1
    web.answers["/a"] = "there"
    assert image.cli(*recipe, called="cloud-init").code == 0
    assert image.boot().problems == []


@pytest.mark.parametrize("item", ["[ssh, once-per-instance]", "{name: ssh}", "ssh"])
@pytest.mark.needs("ssh-keygen")
def test_host_keys_are_mended_however_the_module_list_names_ssh(image, item):
    image.configure(f"cloud_init_modules: [{item}]")
    image.boot("")
    image.add("/etc/ssh/ssh_host_ed25519_key", "")

    assert (image.boot().problems, halves_match(image)) == ([], True)


def test_a_name_given_under_cloud_init_by_an_administrator_stays(image):
    image.boot("hostname: web1", meta_data="")
    image.add("/var/lib/cloud/data/set-hostname", '{"fqdn": "localhost", "hostname": "web1"}')
    image.add("/var/lib/cloud/instances/i-1/sem/config_set_hostname")
    image.add("/etc/hostname", "renamed\n")

    image.boot()

    assert image.read("/etc/hostname") == "renamed\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("record.json", '{"format": 1}'),
        ("ledger.jsonl", "[1, [], 2, 3, 4, 5, 6]"),
        ("ledger.jsonl", None),
    ],
)
def test_state_of_the_wrong_shape_stops_no_boot_and_reruns_nothing(image, name, content):
    image.boot("write_files: [{path: /etc/a}]")
    image.path("/etc/a").unlink()
    state = image.path(f"/var/lib/cloud/instances/i-1/{name}")
    state.unlink()
    state.write_text(content) if content else state.mkdir()

    again = image.boot()

    assert (again.problems, again.states["final_message"] != "failed") == ([], True)
    assert image.read("/etc/a") is None


def test_a_run_leaves_no_descriptor_open(image):
    def descriptors_after_a_boot():
        image.boot("")
        gc.collect()
        return len(os.listdir("/proc/self/fd"))

    before = descriptors_after_a_boot()

    assert descriptors_after_a_boot() <= before


@needs_root
@pytest.mark.parametrize(
    "name", ["data/system-config.json", "data/status.json", "instance/record.json"]
)
@pytest.mark.parametrize("odd", ["folder", "user's link"])
@pytest.mark.needs("ssh-keygen")
def test_the_wrong_kind_of_file_in_the_state_does_not_stop_the_boot(image, name, odd):
    image.boot("")
    image.add("/etc/ssh/ssh_host_ed25519_key", "")
    path = image.path(f"/var/lib/cloud/{name.replace('instance', 'instances/i-1')}")
    path.unlink()
    if odd == "folder":
        path.mkdir()
    else:
        path.symlink_to("/etc/shadow")
        os.lchown(path, 1234, 1234)

    assert "internal error" not in image.boot().out

    assert image.read("/etc/ssh/ssh_host_ed25519_key").endswith("PRIVATE KEY-----\n")
    assert image.read("/etc/shadow").startswith("root:")
