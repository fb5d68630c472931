"""What each release stored opens whole. The image holds none of its work, so a redo would show."""

import shutil

import pytest

from tests.network.samples import enable
from tests.support import stored
from tests.support.image import SEED, needs_root
from tests.support.stored import CUT_SHORT, INSTANCE

pytestmark = needs_root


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
    return result, {name for name in {*before, *after} if before.get(name) != after.get(name)}


@pytest.mark.parametrize("with_seed", [True, False], ids=["seed", "no seed"])
def test_a_finished_instance_stays_itself_and_nothing_is_redone(image, release, with_seed):
    stored.unpack(f"{release}-finished", image.path)
    if not with_seed:
        shutil.rmtree(image.path(SEED))

    result, touched = touched_by_a_boot(image)

    assert (result.problems, touched) == ([], set())
    assert not {"users_groups", "write_files", "ssh", "scripts_user"} & result.states.keys()
    assert "hostname: web1" in image.cli("query", "userdata").out


def test_its_entries_count_as_done_where_a_power_cut_took_the_semaphores(image):
    stored.unpack("1.0.0-finished", image.path)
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
    assert {"still there: account ops", "still there: private file /etc/done"} <= {
        *run.out.splitlines()
    }
