"""The accounts, sudo and keys that GCE's metadata promises."""

import base64
import json
import random
import shutil

import pytest

from tests.support import clouds
from tests.support.accounts import fields
from tests.support.image import needs_root

pytestmark = needs_root
SUDO = "/etc/sudoers.d/91-platform-users"
ALICES = "/home/alice/.ssh/authorized_keys"


def key(number, comment="me"):
    raw = b"\0\0\0\x0bssh-ed25519\0\0\0\x20" + bytes([number]) * 32
    return f"ssh-ed25519 {base64.b64encode(raw).decode()} {comment}"


def until(date):
    return "google-ssh " + json.dumps({"userName": "a@example.test", "expireOn": date})


A, B, C = key(1), key(2), key(3)


@pytest.fixture
def gce(launch, image):
    machine = launch(clouds.GCE())

    def boot(own=(), project=(), problems=0, shared=None, **more):
        """The keys of the instance and the project, and the other attributes of each."""
        more = {name.replace("_", "-"): value for name, value in more.items()}
        files = machine.cloud.files
        files[clouds.GCE.meta_path] = json.dumps({"ssh-keys": "\n".join(own), **more})
        attributes = {"ssh-keys": "\n".join(project), **(shared or {})}
        files[clouds.GCE.project_path] = json.dumps(attributes)
        result = image.boot()
        assert (result.errors, len(result.warnings)) == ([], problems), result.warnings
        return result

    machine.boot = boot
    return machine


def has_sudo(image, name):
    return f"\n{name} ALL=(ALL:ALL) NOPASSWD:ALL\n" in (image.read(SUDO) or "")


def test_each_user_gets_an_account_and_keys_are_followed(gce, image):
    gce.boot([f"alice:{A}"], [f"alice:{B}", f"bob:{C}"])
    assert (gce.keys("alice"), gce.keys("bob"), gce.keys("debian")) == ([A, B], [C], [])
    assert (has_sudo(image, "alice"), has_sudo(image, "bob")) == (True, True)
    assert fields(image, "shadow", "alice")[1] == "*"
    before = gce.files()
    gce.boot([f"alice:{A}"], [f"alice:{B}", f"bob:{C}"])
    assert gce.files() == before

    gce.boot([f"alice:{C}"], [f"alice:{B}"])
    assert (gce.keys("alice"), gce.keys("bob")) == ([B, C], [])
    assert (has_sudo(image, "alice"), has_sudo(image, "bob")) == (True, False)
    assert fields(image, "passwd", "bob")


@pytest.mark.parametrize("user", ["debian", "cloudinit"])
def test_the_default_users_keys_are_followed_with_roots_copies(gce, image, user):
    image.configure("disable_root: false")
    gce.boot([f"{user}:{A}"])
    assert (gce.keys("debian"), gce.keys("root"), image.read(SUDO)) == ([A], [A], None)
    gce.boot([f"{user}:{B}"])
    assert (gce.keys("debian"), gce.keys("root")) == ([B], [])
    gce.boot()
    assert (gce.keys("debian"), fields(image, "passwd", "cloudinit")) == ([], None)


def test_keys_of_the_owner_and_of_the_user_data_stay(gce, image):
    config = f"#cloud-config\nusers: [{{name: alice, sudo: false, ssh_authorized_keys: [{A}]}}]"
    gce.boot([f"alice:{A}", f"alice:{B}"], user_data=config)
    assert not has_sudo(image, "alice")
    restricted = f'from="192.0.2.1" {C}'
    image.add(ALICES, f"{image.read(ALICES)}# mine\r\n{restricted}\n{key(2, 'copy')}\n", 0o600)
    gce.boot([f"alice:{A}", f"alice:{B}", f"alice:{C}"], user_data=config)
    gce.boot(user_data=config)
    assert image.read(ALICES) == f"{A}\n# mine\r\n{restricted}\n{key(2, 'copy')}\n"


@pytest.mark.parametrize(
    ("comment", "is_live"),
    [
        (until("2999-01-02T03:04:05+0000"), True),
        (until("2999-01-02T03:04:05.123456789Z"), True),
        (until("2999-01-02T03:04:05+02:00"), True),
        (until("2001-01-02T03:04:05+0000"), False),
        (until("tomorrow"), False),
        ("google-ssh", False),
        ("google-ssh [1]", False),
        ("not-google-ssh", True),
    ],
)
def test_a_key_counts_until_it_expires(gce, image, comment, is_live):
    gce.boot([f"alice:{key(1, comment)}"])
    assert (bool(gce.keys("alice")), bool(fields(image, "passwd", "alice"))) == (is_live, is_live)


def test_a_key_expires_even_in_an_outage_and_is_renewed(gce, image, monkeypatch):
    first, later = (key(1, until(f"{year}-01-01T00:00:00+0000")) for year in (2100, 2300))
    gce.boot([f"alice:{first}", f"bob:{B}"])
    gce.boot([f"alice:{later}", f"bob:{B}", f"debian:{first}"])
    assert (gce.keys("alice"), gce.keys("debian")) == ([later], [first])
    monkeypatch.setattr("time.time", lambda: 11e9)  # the year 2318
    gce.cloud.files[clouds.GCE.meta_path] = 503
    assert image.boot().errors == []
    assert (gce.keys("alice"), gce.keys("debian"), gce.keys("bob")) == ([], [], [B])


@pytest.mark.parametrize("fault", [500, 404, "", "[1]"])
def test_a_fault_of_the_projects_removes_no_key_and_costs_no_other(gce, image, fault):
    gce.boot([], [f"bob:{B}"])
    gce.cloud.faults[clouds.GCE.project_path] = [fault] * 99
    gce.boot([f"alice:{A}"], problems=1)
    assert (gce.keys("alice"), gce.keys("bob")) == ([A], [B])


@pytest.mark.parametrize(
    ("own", "shared", "users"),
    [
        ({"block_project_ssh_keys": "TRUE"}, {}, "alice"),
        ({"block_project_ssh_keys": "false"}, {}, "alice bob"),
        ({"sshKeys": f"carol:{C}"}, {}, "alice carol"),
        ({}, {"sshKeys": f"carol:{C}"}, "alice bob carol"),
        ({"enable_oslogin": "TRUE"}, {}, ""),
        ({}, {"enable-oslogin": "true"}, ""),
        ({"enable_oslogin": "FALSE"}, {"enable-oslogin": "TRUE"}, "alice bob"),
    ],
)
def test_the_instance_and_the_project_say_whose_keys_count(gce, image, own, shared, users):
    gce.boot([f"alice:{A}"], [f"bob:{B}"])
    gce.boot([f"alice:{A}"], [f"bob:{B}"], int(not users), shared, **own)
    assert [name for name in ("alice", "bob", "carol") if gce.keys(name)] == users.split()
    assert has_sudo(image, "alice") == bool(users)


def test_googles_agent_is_left_its_work(gce, image):
    for program in ("google_guest_agent", "google_metadata_script_runner"):
        image.add(f"/usr/bin/{program}", "", 0o755)
    result = gce.boot([f"alice:{A}", f"debian:{B}"], startup_script="#!/bin/sh")
    assert (fields(image, "passwd", "alice"), gce.keys("debian")) == (None, [B])
    assert not any("startup" in notice for notice in result.notices)


def test_a_startup_script_is_named(gce):
    notices = gce.boot(startup_script="echo", shared={"startup-script-url": "gs://a/b"}).notices
    assert sum("startup-script" in notice and "is not run" in notice for notice in notices) == 2


@pytest.mark.parametrize(
    "name", ["root", "daemon", "nobody", "-o", "../x", "a b", "1000", "é", "x" * 33, "", "a\0"]
)
def test_a_system_account_or_no_name_gets_no_key(gce, image, name):
    accounts = "daemon:x:1:1::/home/daemon:/bin/sh\nnobody:x:65534:100::/home/nobody:/bin/sh\n"
    image.add("/etc/passwd", image.read("/etc/passwd") + accounts)
    notices = gce.boot([f"{name}:{A}", f"alice:{B}"]).notices
    assert any("left out" in notice for notice in notices)
    files = list(image.root.rglob("authorized_keys"))
    assert (files, image.read(SUDO).count("NOPASSWD")) == ([image.path(ALICES)], 1)


def test_keys_are_read_however_they_were_pasted(gce):
    gce.boot([f"\ufeffalice:{A}\r", "", f"  alice: {B} ", "no colon", "alice:no key"])
    assert gce.keys("alice") == [A, B]


def test_the_config_can_refuse_the_platforms_keys(gce, image):
    gce.boot([f"alice:{A}"], user_data="#cloud-config\nallow_public_ssh_keys: false")
    assert fields(image, "passwd", "alice") is None


@pytest.mark.parametrize("cleans", [True, False])
def test_a_copy_of_the_disk_follows_its_own_metadata(gce, image, cleans):
    gce.boot([f"alice:{A}", f"bob:{B}"])
    assert not cleans or image.cli("clean").code == 0
    gce.cloud.files[f"{clouds.GCE.top}instance/id"] = "2"
    gce.boot([f"bob:{B}", f"carol:{C}"])
    assert (gce.keys("alice"), gce.keys("bob"), gce.keys("carol")) == ([], [B], [C])
    assert (has_sudo(image, "alice"), has_sudo(image, "bob")) == (False, True)
    gce.boot([f"carol:{C}"])
    assert (gce.keys("bob"), has_sudo(image, "bob")) == ([], False)


def test_a_revoked_key_goes_though_its_line_was_edited(gce, image):
    gce.boot([f"alice:{A}"])
    image.add(ALICES, f'from="192.0.2.1" {A}\n{B}\n', 0o600)
    gce.boot([f"alice:{key(1, 'renewed')}"])
    assert gce.keys("alice") == [f'from="192.0.2.1" {A}', B]
    gce.boot()
    assert gce.keys("alice") == [B]


def test_a_revoked_key_goes_from_a_home_that_has_moved(gce, image):
    gce.boot([f"alice:{A}", f"alice:{B}"])
    image.path("/home/alice").rename(image.path("/home/moved"))
    image.add("/etc/passwd", image.read("/etc/passwd").replace("/home/alice", "/home/moved"))
    gce.boot([f"alice:{B}"])
    assert gce.keys("moved") == [B]
    gce.boot()
    assert gce.keys("moved") == []


@pytest.mark.parametrize(("cleans", "instance_id"), [(True, ""), (True, "2"), (False, "2")])
def test_keys_are_revoked_across_a_clean_or_a_copy(gce, image, cleans, instance_id):
    image.configure("disable_root: false")
    gce.boot([f"alice:{A}", f"debian:{B}", f"bob:{C}"])
    assert not cleans or image.cli("clean").code == 0
    gce.cloud.files[f"{clouds.GCE.top}instance/id"] = instance_id or clouds.GCE.instance_id
    gce.boot([f"bob:{C}"])
    assert [gce.keys(name) for name in ("alice", "debian", "root", "bob")] == [[], [], [], [C]]


@pytest.mark.parametrize("keys", [[], [B]])
def test_a_disk_that_leaves_gce_keeps_its_logins_only_if_it_gets_no_other(gce, image, keys):
    gce.boot([f"alice:{A}"])
    image.configure("datasource_list: [NoCloud, None]")
    image.boot(f"#cloud-config\nssh_authorized_keys: {keys}", instance_id="i-elsewhere")
    assert gce.keys("debian") == keys
    assert (gce.keys("alice"), image.read(SUDO) is None) == ([] if keys else [A], bool(keys))


def test_a_key_is_revoked_that_a_record_without_users_gave(gce, image):
    gce.boot([f"debian:{A}"])
    path = f"/var/lib/cloud/instances/{clouds.GCE.instance_id}/record.json"
    older = image.read(path).replace('"user_keys":', '"unknown":')  # as release 1.1.0's
    image.add(path, older, 0o600)
    image.path("/var/lib/cloud/data/ledger.jsonl").unlink()
    gce.boot([f"debian:{B}"])
    assert gce.keys("debian") == [B]


def test_a_new_root_and_a_rollback_follow_the_metadata(gce, image, tmp_path):
    image.configure("system_info: {paths: {cloud_dir: /data/cloud}}")
    fresh, older = tmp_path / "fresh", tmp_path / "older"
    shutil.copytree(image.path("/etc"), fresh, symlinks=True)
    gce.boot([f"bob:{B}"])
    gce.boot([f"alice:{A}", f"bob:{B}"])
    uids = [fields(image, "passwd", name)[2] for name in ("alice", "bob")]

    image.path("/etc").rename(older)
    fresh.rename(image.path("/etc"))
    gce.boot([f"alice:{A}"])
    assert (fields(image, "passwd", "alice")[2], has_sudo(image, "alice")) == (uids[0], True)

    shutil.rmtree(image.path("/etc"))
    older.rename(image.path("/etc"))
    gce.boot([f"alice:{A}"])
    assert (gce.keys("alice"), gce.keys("bob")) == ([A], [])
    assert (has_sudo(image, "alice"), has_sudo(image, "bob")) == (True, False)


def test_clean_all_takes_these_logins(gce, image):
    gce.boot([f"alice:{A}"])
    gce.boot([f"alice:{A}", f"debian:{B}"])
    done = image.cli("clean", "--all")
    assert done.code == 0, done.err
    assert (gce.keys("alice"), gce.keys("debian"), image.read(SUDO)) == ([], [], None)


def test_any_run_of_edits_leaves_just_the_last_keys_and_the_owners(gce, image):
    dice, pool = random.Random(19), [key(n, comment) for n in (1, 2, 3) for comment in "ab"]
    gce.boot([f"alice:{A}"])
    image.add(ALICES, f"{image.read(ALICES)}{key(9)}\n", 0o600)
    for _ in range(8):
        chosen = {line.split()[1]: line for line in dice.sample(pool, dice.randrange(4))}
        gce.boot([f"alice:{line}" for line in chosen.values()])
        assert sorted(gce.keys("alice")) == sorted([*chosen.values(), key(9)])
