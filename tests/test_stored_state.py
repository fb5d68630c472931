"""What each release stored opens whole. The image holds none of its work, so a redo would show."""

import json
import shutil
from typing import NamedTuple

import pytest

from tests.network.samples import enable
from tests.support import stored
from tests.support.image import KEY, SEED, needs_root
from tests.support.stored import CUT_SHORT, INSTANCE
from tiny_ci.state.ledger import digest

pytestmark = needs_root
# Those releases set up no name servers without systemd-resolved, so an upgrade adds these.
NAME_SERVERS = {
    "etc/resolv.conf",
    "etc/systemd/system/systemd-networkd.service.wants/tiny-ci-resolver.path",
}


@pytest.fixture
def image(image):
    enable(image)
    image.configure("ssh_genkeytypes: []")
    image.add("/usr/share/zoneinfo/Asia/Tokyo", b"TZif")
    image.add("/etc/hostname", "web1\n")
    image.add("/etc/passwd", image.read("/etc/passwd") + "ops:x:1000:100::/home/ops:/bin/sh\n")
    return image


@pytest.fixture(params=["1.0.0", "1.1.0"])
def release(request):
    return request.param


def touched_by_a_boot(image):
    before = image.snapshot()
    result = image.boot()
    after = image.snapshot()
    assert image.link("/var/lib/cloud/instance") == INSTANCE
    touched = {name for name in {*before, *after} if before.get(name) != after.get(name)}
    return result, touched - NAME_SERVERS


@pytest.mark.parametrize("with_seed", [True, False], ids=["seed", "no seed"])
def test_a_finished_instance_stays_itself_and_nothing_is_redone(image, release, with_seed):
    stored.unpack(f"{release}-finished", image.path)
    if not with_seed:
        shutil.rmtree(image.path(SEED))

    result, touched = touched_by_a_boot(image)

    assert (result.problems, touched) == ([], set())
    assert not {"users_groups", "write_files", "ssh", "scripts_user"} & result.states.keys()
    assert "hostname: web1" in image.cli("query", "userdata").out


def test_its_entries_count_as_done_where_a_power_cut_took_the_semaphores(image, release):
    stored.unpack(f"{release}-finished", image.path)
    shutil.rmtree(image.path(f"{INSTANCE}/sem"))
    lines = image.read(f"{INSTANCE}/ledger.jsonl").splitlines(keepends=True)
    image.add(f"{INSTANCE}/ledger.jsonl", "".join(x for x in lines if '"closed"' not in x))
    for made in ("/home/ops/.ssh/authorized_keys", "/etc/sudoers.d/90-cloud-init-users"):
        image.add(made, "# revoked\n")

    result, touched = touched_by_a_boot(image)

    assert (result.problems, touched) == ([], set())
    modules = ("users_groups", "write_files", "set_passwords", "timezone", "scripts_user")
    assert {result.states[name] for name in modules} == {"unchanged"}


def test_only_the_failed_entry_is_retried_and_the_script_stays_cut_short(image, release):
    stored.unpack(f"{release}-unfinished", image.path)

    result, touched = touched_by_a_boot(image)

    assert (touched, image.read("/opt/late")) == ({"opt/late"}, "late")
    assert (result.problems, result.states["scripts_per_instance"]) == ([CUT_SHORT], "unchanged")


@pytest.mark.parametrize("end", ["finished", "unfinished"])
def test_clean_knows_what_it_made(image, release, end):
    stored.unpack(f"{release}-{end}", image.path)
    image.add("/etc/done", "done", 0o600)

    run = image.cli("clean", "--all")

    assert run.code == 0
    assert image.read("/home/ops/.ssh/authorized_keys") is None
    assert image.read("/etc/sudoers.d/90-cloud-init-users") is None
    assert image.read("/etc/done") is None


def test_a_clone_withdraws_the_seeds_key_and_not_the_one_that_apply_gave(image):
    stored.unpack("1.1.0-finished", image.path)
    image.cli("clean")

    image.boot(f"ssh_authorized_keys: [{KEY.replace('8znA', '8znC')}]\nusers: [default]")

    assert image.read("/home/ops/.ssh/authorized_keys").split()[2:] == ["other"]
    assert "ops" not in image.read("/etc/sudoers.d/90-cloud-init-users")


def test_an_edit_of_the_seed_after_the_upgrade_redoes_only_what_was_edited(image):
    stored.unpack("1.1.0-finished", image.path)
    image.configure("tiny_ci: {reapply: true}", "60-reapply.cfg")
    edited = image.read(f"{SEED}/user-data").replace("content: late", "content: edited")
    image.add(f"{SEED}/user-data", edited)

    result, touched = touched_by_a_boot(image)

    assert (result.problems, touched, image.read("/opt/late")) == ([], {"opt/late"}, "edited")


def test_apply_knows_which_commands_ran_and_which_logins_were_revoked(image, release):
    stored.unpack(f"{release}-finished", image.path)
    image.add("/home/ops/.ssh/authorized_keys", "")

    run = image.cli("apply")

    assert "runcmd: unchanged" in run.out
    assert ("ops's key" in run.err, image.read("/home/ops/.ssh/authorized_keys")) == (True, "")


def test_the_files_beside_the_ledger_become_its_notes_once(image):
    stored.unpack("1.1.0-finished", image.path)
    beside = {
        "disks/0123abcdef.done": "",
        "sizes/growpart%": "vda1 8 4",
        "chef-installed": "gems 1\n",
    }
    for name, text in {**beside, "announced": "", "seed-erased": ""}.items():
        image.add(f"{INSTANCE}/{name}", text)
    image.boot()
    converted = image.read(f"{INSTANCE}/ledger.jsonl")

    image.boot()

    assert image.read(f"{INSTANCE}/ledger.jsonl") == converted
    assert (
        image.run().instance.ledger.notes.items()
        >= {
            ("disk", "0123abcd"): "done",
            ("size", "growpart%"): "vda1 8 4",
            ("chef", ""): "gems 1",
            ("announced", ""): "done",
            ("seed erased", ""): "done",
            ("power state", ""): "reboot",
        }.items()
    )


def test_no_class_or_field_name_reaches_a_digest():
    class Before(NamedTuple):
        path: str
        modes: list

    class After(NamedTuple):
        place: str
        permissions: list

    assert digest(Before("/a", [1])) == digest(After("/a", [1])) == digest(("/a", [1]))
    with pytest.raises(TypeError):
        digest([object()])


def add_old_lines(image, *lines):
    path = f"{INSTANCE}/ledger.jsonl"
    image.add(path, image.read(path) + "".join(json.dumps([1, *line]) + "\n" for line in lines))


def test_an_entry_that_only_apply_made_does_not_hide_an_edit_of_the_seed(image):
    stored.unpack("1.1.0-finished", image.path)
    add_old_lines(image, ("write_files", "/etc/new", "done", "0123", "", ""))
    image.configure("tiny_ci: {reapply: true}", "60-reapply.cfg")
    more = "write_files:\n  - {path: /etc/new, content: edited}\n"
    image.add(f"{SEED}/user-data", f"{image.read(f'{SEED}/user-data')}{more}")

    image.boot()

    assert image.read("/etc/new") == "edited"


def test_an_account_that_apply_made_and_someone_removed_stays_removed(image):
    stored.unpack("1.1.0-finished", image.path)
    add_old_lines(image, ("account", "gone", "made", "", "", ""))
    image.add(f"{SEED}/user-data", "#cloud-config\nusers: [gone]\n")

    assert "account gone has been changed since" in image.cli("apply").err

    assert "gone" not in image.read("/etc/passwd")


def test_a_login_that_failed_is_not_taken_for_one_that_was_revoked(image):
    stored.unpack("1.1.0-finished", image.path)
    image.add("/home/ops/.ssh/authorized_keys", "")
    add_old_lines(image, ("users_groups", "keys of ops", "retry", "0123", "no room", ""))

    image.cli("apply")

    assert image.read("/home/ops/.ssh/authorized_keys").startswith("ssh-ed25519 ")
