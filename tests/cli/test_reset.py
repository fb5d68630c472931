"""`reset` returns a tree to its image."""

import fcntl
import hashlib
import os
import pty
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.support import stored
from tests.support.accounts import HASHES, fields, groups_of
from tests.support.image import KEY, SEED, needs_root
from tests.support.resetting import (
    FROM_CARD,
    MANY,
    ON_DATA,
    OTHER_KEY,
    OWNER,
    WIFI,
    add_account,
    card,
    furnish,
    holding,
    mounted,
    picture,
    reset,
    users,
)
from tests.test_takeover import left_by_cloud_init

pytestmark = needs_root
NEXT_OWNER = f"users: [{{name: next, ssh_authorized_keys: ['{OTHER_KEY}']}}]"
DISK = "mounts: [[/dev/sdz1, /disk, ext4]]\n"


@contextmanager
def undone_by_reset(image):
    """After the block, a reset must give back the tree as it was before it."""
    before = picture(image)
    yield
    reset(image)
    assert picture(image) == before


def test_a_reset_gives_back_the_image_and_leaves_no_secret(image):
    furnish(image)
    before = picture(image)
    image.add(f"{SEED}/network-config", WIFI)
    assert image.boot(MANY).errors == []
    assert len(picture(image).keys() - before.keys()) > 20

    said = reset(image).splitlines()

    assert picture(image) == before
    assert holding(image, "s3cret") + holding(image, KEY.split()[1]) == []
    assert {"remove: user owner", "remove: /srv/a/owner", "restore: user root"} <= {*said}
    assert {"restore: /etc/motd", "remove: /etc/app/deep/token"} <= {*said}
    assert image.boot().errors == []
    assert users(image) == ["root", "pi", "owner", "debian"]
    reset(image)
    assert picture(image) == before


def test_after_two_instances_a_reapply_and_an_apply_it_is_still_the_first_image(image):
    furnish(image)
    image.configure("tiny_ci: {reapply: true}")
    with undone_by_reset(image):
        image.boot(MANY)
        image.boot(
            "users: [second]\nwrite_files: [{path: /etc/motd, content: b}]", instance_id="i-2"
        )
        image.boot(
            "users: [third]\nwrite_files: [{path: /etc/motd, content: c}]", instance_id="i-2"
        )
        image.apply("users: [fourth]\nwrite_files: [{path: /etc/hosts, content: d}]")
        assert users(image)[-3:] == ["second", "third", "fourth"]


@pytest.mark.parametrize("next_id", ["i-1", "i-2"])
@pytest.mark.parametrize("was_booted", [False, True])
def test_what_apply_baked_is_the_images(image, was_booted, next_id):
    if was_booted:
        image.boot("users: [builder]")
    image.apply(f"""
        users: [{{name: service, ssh_authorized_keys: ['{OTHER_KEY}']}}]
        chpasswd: {{expire: false, users: [{{name: root, password: '{HASHES[0]}', type: hash}}]}}
        write_files: [{{path: /etc/baked, content: baked}}]
    """)
    image.cli("clean")
    image.boot(OWNER + "write_files: [{path: /etc/baked, content: new}]", instance_id=next_id)

    reset(image)

    assert image.read("/etc/baked") == "baked"
    assert image.read("/home/service/.ssh/authorized_keys") == f"{OTHER_KEY}\n"
    assert fields(image, "shadow", "root")[1] == HASHES[0]
    assert "service" in users(image) and "owner" not in users(image)


def test_a_builders_files_are_the_images_but_the_builders_key_does_not_come_back(image):
    image.boot(f"""
        users: [{{name: root, ssh_authorized_keys: ['{OTHER_KEY}']}}]
        write_files: [{{path: /etc/built, content: x}}]
    """)
    image.cli("clean")
    image.boot(OWNER, instance_id="device")

    reset(image)

    assert image.read("/etc/built") == "x"
    assert (users(image), image.read("/root/.ssh/authorized_keys")) == (["root"], None)


@pytest.mark.parametrize("boots_again", [False, True])
def test_an_owners_clean_hides_nothing_from_a_reset(image, boots_again):
    furnish(image)
    with undone_by_reset(image):
        image.boot(MANY)
        image.cli("clean")
        if boots_again:
            image.boot()


def test_clean_all_leaves_no_original(image):
    image.add("/etc/motd", "an earlier secret")
    image.boot("write_files: [{path: /etc/motd, content: x}]")
    assert holding(image, "an earlier secret")

    image.cli("clean", "--all")

    assert holding(image, "an earlier secret") == []


def test_the_originals_are_private(image):
    image.boot(OWNER)

    assert image.mode("/var/lib/cloud/originals") == 0o700


def test_a_packages_account_stays_and_the_images_lose_what_was_added_by_hand(image):
    furnish(image)
    image.boot(OWNER + "packages: [nginx]\nruncmd: [x]")
    add_account(image, "nginx", 120)
    add_account(image, "friend", 1500)
    for words in (["-aG", "adm", "nginx"], ["-aG", "sudo,nginx", "pi"], ["-p", "known", "root"]):
        subprocess.run(["usermod", "--root", image.root, *words], check=True)
    image.add("/root/.ssh/authorized_keys", KEY)
    with image.path("/home/pi/.ssh/authorized_keys").open("a") as file:
        file.write(KEY)
    spools = ("/var/mail", "/var/spool/cron/crontabs", "/var/lib/systemd/linger")
    for folder in spools:
        image.add(f"{folder}/owner")

    said = reset(image)

    assert users(image) == ["root", "pi", "nginx", "friend"]
    assert (groups_of(image, "nginx"), groups_of(image, "pi")) == ({"adm"}, set())
    assert fields(image, "shadow", "root")[1] == "*"
    assert holding(image, KEY.split()[1]) + holding(image, "owner:") == []
    assert [os.listdir(image.path(folder)) for folder in spools] == [[], [], []]
    assert "kept: user friend" in said and "user nginx" not in said
    assert "not undone: " in said and "runcmd, packages" in said


@pytest.mark.parametrize("uid", [1500, 120, 0])
def test_an_account_made_by_hand_keeps_its_files_and_loses_its_logins(image, uid):
    furnish(image)
    image.boot(OWNER)
    add_account(image, "friend", uid, HASHES[0])
    add_account(image, "open", 1501, "")
    add_account(image, "daemon", 121, "!")
    for name in ("authorized_keys", "authorized_keys2"):
        image.add(f"/home/friend/.ssh/{name}", KEY)
    image.add("/home/friend/notes", "theirs")
    image.add("/home/open/keys/authorized_keys", KEY)
    image.path("/home/open/.ssh").symlink_to("keys")
    os.lchown(image.path("/home/open/.ssh"), 1501, 1501)

    said = reset(image)

    assert [fields(image, "shadow", n)[1] for n in ("friend", "open", "daemon")] == ["*", "*", "!"]
    assert os.listdir(image.path("/home/friend/.ssh")) == holding(image, HASHES[0]) == []
    assert not image.path("/home/open/.ssh/authorized_keys").exists()
    assert image.read("/home/friend/notes") == "theirs"
    assert "remove: password of user friend" in said and "daemon" not in said


def test_an_added_account_that_shares_a_home_costs_the_image_no_key(image):
    furnish(image)
    image.boot(OWNER)
    subprocess.run(["useradd", "--root", image.root, "-d", "/home/pi", "twin"], check=True)

    reset(image)

    assert image.read("/home/pi/.ssh/authorized_keys") == f"{OTHER_KEY}\n"


def test_the_owners_histories_and_credentials_go_from_the_images_homes(image):
    furnish(image)
    add_account(image, "postgres", 120)
    for path in ("/root/.bash_history", "/root/.ssh/id_fleet", "/root/.aws/config", "/var/tmp/x"):
        image.add(path, "the image's")
    image.add("/home/postgres/.ssh/known_hosts", "the image's")
    with undone_by_reset(image):
        image.boot(OWNER)
        for path in (
            "/root/.bash_history", "/root/.ssh/id_ed25519", "/root/.netrc", "/var/tmp/owners",
            "/home/pi/.gnupg/key", "/home/pi/.python_history",
            "/home/postgres/.ssh/authorized_keys",
        ):  # fmt: skip
            image.add(path, "s3cret")
        os.chown(image.path("/var/tmp/owners"), int(fields(image, "passwd", "owner")[2]), 0)


def test_a_key_that_apply_baked_into_an_images_home_stays(image):
    image.boot(OWNER)
    image.apply("write_files: [{path: /root/.ssh/id_fleet, content: baked}]")
    image.cli("clean")
    image.boot()

    reset(image)

    assert image.read("/root/.ssh/id_fleet") == "baked"


@pytest.mark.needs("ssh-keygen")
def test_host_keys_from_before_clean_do_not_come_back_and_its_secrets_are_named(image):
    image.add("/usr/sbin/sshd", mode=0o755)
    keys = "ssh_genkeytypes: [ed25519]\n"
    image.boot(keys + "write_files: [{path: /etc/token, content: x, permissions: '0600'}]")
    earlier = image.read("/etc/ssh/ssh_host_ed25519_key")
    image.cli("clean")
    image.boot(keys + OWNER, instance_id="device")

    assert "kept: /etc/token (it may hold a secret" in reset(image)
    assert holding(image, earlier) == []


@pytest.mark.parametrize("writes_again", [False, True])
def test_what_a_package_has_installed_since_is_neither_removed_nor_made_older(image, writes_again):
    def ship(path, text):
        image.add(path, text)
        return hashlib.md5(text.encode()).hexdigest()

    for path in ("/usr/bin/app", "/usr/bin/same", "/etc/old.conf"):
        image.add(path, "1")
    paths = ("/usr/bin/app", "/usr/bin/new", "/etc/old.conf", "/etc/kept.conf", "/etc/new.conf")
    written = "".join(f"{{path: {path}, content: s3cret}}, " for path in paths)
    image.boot(
        f"write_files: [{written}{{path: /usr/bin/same, content: '1', permissions: '0666'}}]"
    )
    programs = {"usr/bin/app": "2", "usr/bin/new": "2", "usr/bin/same": "1"}
    sums = "".join(f"{ship(f'/{path}', text)}  {path}\n" for path, text in programs.items())
    image.path("/usr/bin/same").chmod(0o666)
    image.add("/var/lib/dpkg/info/app.md5sums", sums)
    configs = "".join(f" {path} {ship(path, '2')}\n" for path in ("/etc/old.conf", "/etc/new.conf"))
    image.add("/var/lib/dpkg/status", f"Package: app\nConffiles:\n{configs}")
    image.add("/etc/new.conf.dpkg-old", "s3cret")
    image.add("/etc/kept.conf.dpkg-dist", "2")
    if writes_again:
        image.apply(
            "write_files: [{path: /usr/bin/app}, {path: /usr/bin/new}, {path: /usr/bin/same}]"
        )

    reset(image)

    assert [image.read(path) for path in paths] == ["2", "2", "1", "2", "2"]
    assert (image.mode("/usr/bin/same"), holding(image, "s3cret")) == (0o644, [])


def test_a_folder_of_data_where_the_image_had_a_file_stays(image):
    image.add("/srv/app", "the image's")
    image.boot("write_files: [{path: /srv/app, content: x}]")
    image.path("/srv/app").unlink()
    image.add("/srv/app/data", "precious")

    assert "kept: /srv/app (it holds files" in reset(image)
    assert image.read("/srv/app/data") == "precious"


def test_homes_that_were_moved_to_a_disk_by_hand_stay_and_the_next_seed_takes_their_keys(image):
    furnish(image)
    image.boot(f"users: [owner, {{name: pi, ssh_authorized_keys: ['{KEY}']}}]")
    subprocess.run(["cp", "-a", image.path("/home"), image.path("/disk")], check=True)
    with mounted(image, "/home"):
        subprocess.run(["cp", "-a", f"{image.path('/disk')}/.", image.path("/home")], check=True)
        image.add("/home/owner/data", "precious")

        assert "kept: /home/owner (a disk has been mounted over it)" in reset(image)

        assert image.read("/home/owner/data") == "precious"
        image.boot(NEXT_OWNER)
        assert image.read("/home/pi/.ssh/authorized_keys") == f"{OTHER_KEY}\n"


def test_a_home_on_a_file_server_is_untouched(image):
    with mounted(image, "/home"):
        image.boot(OWNER)
        image.add("/proc/self/mountinfo", "9 1 0:9 / /home rw - nfs4 server:/home rw\n")

        assert "kept: /home/owner (it is on the data disk at /home)" in reset(image)

        image.boot(NEXT_OWNER)
        assert KEY in image.read("/home/owner/.ssh/authorized_keys")


def test_records_of_files_that_have_come_and_gone_do_not_pile_up(image):
    with undone_by_reset(image):
        image.boot(OWNER)
        for release in range(4):
            files = ", ".join(f"{{path: /app/{release}/{number}}}" for number in range(200))
            image.apply(f"write_files: [{files}]")
            shutil.rmtree(image.path(f"/app/{release}"))

        assert len(os.listdir(image.path("/var/lib/cloud/originals"))) < 1000


def test_the_link_to_a_moved_state_is_no_change_of_the_instances(image):
    image.configure(ON_DATA + FROM_CARD)
    card(image, OWNER)
    image.boot()
    assert image.link("/var/lib/cloud/data/system-config.json")

    assert "/var/lib" not in reset(image)


@pytest.mark.parametrize(
    ("user_data", "why"),
    [
        ("#cloud-config\nusers: [\n", "user-data:"),
        ("#cloud-config\n", "erased or gone"),
        ("users: [next]\n", "#cloud-config"),
        ("#cloud-config\nusers: [next]\n", ""),
        ("#!/bin/sh\nuseradd next\n", ""),
        ("#cloud-boothook\nuseradd next\n", ""),
        ("#include\nhttp://127.0.0.1:9/next\n", ""),
    ],
)
def test_a_next_seed_that_would_do_nothing_is_no_way_in(image, user_data, why):
    image.boot(OWNER)
    image.add(f"{SEED}/user-data", user_data)

    run = image.cli("reset", "--yes")

    assert (run.code, "owner" in users(image)) == (int(bool(why)), bool(why))
    assert why in run.err


@pytest.mark.parametrize("home", ["/srv", "/", "/home/pi"])
def test_a_home_that_was_there_stays(image, home):
    furnish(image)
    image.add("/srv/data", "the image's")
    before = picture(image)
    image.boot(f"users: [{{name: owner, homedir: {home}, ssh_authorized_keys: ['{KEY}']}}]")

    assert f"kept: {home} (it was there before user owner)" in reset(image)
    assert picture(image) == before


def test_a_home_that_a_staying_account_shares_stays(image):
    image.boot("users: [{name: owner, homedir: /home/app}]")
    add_account(image, "app", 120)

    assert "kept: /home/app (user app lives there too)" in reset(image)
    assert image.read("/home/app/.profile")


@pytest.mark.parametrize("link_owner", [0, 1000])
def test_no_link_in_a_home_leads_a_removal_or_a_restore_elsewhere(image, link_owner):
    furnish(image)
    image.add("/vault/authorized_keys", "precious")
    image.add("/vault/new", "precious")
    image.boot(MANY + "  - {path: /home/pi/app/new, content: x, defer: true}\n")
    for path in ("/home/pi/.ssh", "/home/pi/app", "/home/debian/.ssh", "/srv/a/owner"):
        shutil.rmtree(image.path(path))
        image.path(path).symlink_to(os.path.relpath("/vault", os.path.dirname(path)))
        os.lchown(image.path(path), link_owner, link_owner)

    reset(image)

    assert [image.read(f"/vault/{name}") for name in ("authorized_keys", "new")] == ["precious"] * 2
    assert image.read("/home/pi/.ssh/authorized_keys") == f"{OTHER_KEY}\n"
    assert os.listdir(image.path("/home")) == ["pi"]


def test_a_mount_inside_a_home_is_not_entered(image):
    image.add("/vault/file", "precious")
    image.boot(OWNER)
    with mounted(image, "/home/owner/share", "--bind", image.path("/vault")):
        assert "kept: /home/owner/share (something is mounted there)" in reset(image)

        assert os.listdir(image.path("/home/owner")) == ["share"]
    assert image.read("/vault/file") == "precious"


def test_a_data_disk_is_untouched_and_its_home_lets_neither_owner_in_on_the_other(image):
    def user(name, key):
        return f"{{name: {name}, homedir: /disk/{name}, ssh_authorized_keys: ['{key}']}}"

    def on_disk():
        return {path: state for path, state in image.snapshot().items() if path.startswith("disk/")}

    with mounted(image, "/disk"):
        image.boot(f"{DISK}users: [{user('admin', KEY)}]\nwrite_files: [{{path: /disk/f}}]")
        before, uid = on_disk(), fields(image, "passwd", "admin")[2]

        said = reset(image)

        assert on_disk() == before
        assert "kept: /disk/admin (it is on the data disk at /disk)" in said
        assert "kept: /disk/f " in said
        assert (users(image), "/disk" in (image.read("/etc/fstab") or "")) == (["root"], False)
        assert image.boot(f"{DISK}users: [guest, {user('admin', OTHER_KEY)}]").errors == []
        assert fields(image, "passwd", "guest")[2] != uid == fields(image, "passwd", "admin")[2]
        assert image.read("/disk/admin/.ssh/authorized_keys") == f"{OTHER_KEY}\n"


def test_homes_and_files_on_the_devices_own_partition_are_reset(image):
    with mounted(image, "/home"):
        image.add("/home/app.conf", "the image's", 0o640)
        os.setxattr(image.path("/home/app.conf"), "trusted.origin", b"image")
        with undone_by_reset(image):
            image.boot(OWNER + "write_files: [{path: /home/app.conf, content: x}]")


def test_a_file_that_cannot_be_given_back_is_an_error_and_a_second_try_does_it(image):
    image.add("/opt/app.conf", "the image's")
    image.boot(OWNER + "write_files: [{path: /opt/app.conf, content: x}]")
    with mounted(image, "/opt", "-o", "bind,ro", image.path("/opt")):
        run = image.cli("reset", "--yes")

    assert (run.code, users(image)) == (1, ["root"])
    assert "/opt/app.conf: Read-only file system" in run.err
    reset(image)
    assert image.read("/opt/app.conf") == "the image's"


def erase(image):
    image.configure(FROM_CARD + "tiny_ci: {erase_seed: true}")
    image.boot()
    assert image.read("/boot/firmware/user-data") == ""


def pull(image):
    image.configure(FROM_CARD)
    image.boot()
    shutil.rmtree(image.path("/boot/firmware"))


def lose_with_the_owners_settings(image):
    image.boot(
        OWNER + f"write_files: [{{path: /etc/cloud/cloud.cfg.d/9.cfg, content: {FROM_CARD!r}}}]"
    )
    shutil.rmtree(image.path(SEED))


def require_signatures(image):
    image.configure(FROM_CARD)
    image.boot()
    image.add("/etc/cloud/allowed_signers", f"fleet {KEY}\n")


@pytest.mark.parametrize(
    "lose_seed", [erase, pull, require_signatures, lose_with_the_owners_settings]
)
def test_without_a_seed_for_the_next_boot_it_needs_force(image, lose_seed):
    card(image, OWNER)
    lose_seed(image)
    before = image.snapshot(ignore=("run",))

    run = image.cli("reset", "--yes")

    assert (run.code, image.snapshot(ignore=("run",))) == (1, before)
    assert "no way in" in run.err and "--force" in run.err
    reset(image, "--force")
    assert users(image) == ["root"]


def test_a_dry_run_lists_the_same_and_changes_nothing(image):
    furnish(image)
    image.boot(MANY)
    before = image.snapshot(ignore=())

    run = image.cli("reset", "--dry-run")

    assert (run.code, image.snapshot(ignore=())) == (0, before)
    assert "remove: user owner" in run.out
    assert reset(image).startswith(run.out)


@pytest.mark.parametrize(("typed", "code"), [(None, 1), ("\n", 1), ("no\n", 1), ("y\n", 0)])
def test_it_lists_and_asks_first(image, typed, code):
    image.boot(OWNER)
    keyboard, terminal = pty.openpty()
    os.write(keyboard, (typed or "").encode())

    run = image.process("reset", **({"stdin": terminal} if typed else {"input": "y\n"}))

    os.close(keyboard), os.close(terminal)
    assert (run.code, "owner" in users(image)) == (code, bool(code))
    assert "remove: user owner" in run.out
    assert ("[y/N]" if typed else "give --yes") in run.err


def test_it_waits_for_a_running_boot(image):
    image.boot(OWNER)
    give_up = """
import os
write = os.write
os.write = lambda to, text: os._exit(9) if b"waiting for" in text else write(to, text)
"""
    with (
        image.path("/run/cloud-init/lock").open() as turn,
        image.path("/run/cloud-init/work-lock").open() as work,
    ):
        for lock in (turn, work):
            fcntl.flock(lock, fcntl.LOCK_EX)

        assert image.process("reset", "--yes", before=give_up).code == 9
    assert "owner" in users(image)


def test_an_image_that_was_never_set_up_has_nothing_to_reset(image):
    before = image.snapshot(ignore=("run",))

    assert reset(image).startswith("nothing to reset")
    assert image.snapshot(ignore=("run",)) == before


@pytest.mark.parametrize("boots_first", [False, True])
def test_a_machine_that_an_older_release_set_up_loses_what_its_ledger_names(image, boots_first):
    stored.unpack("1.1.0-finished", image.path)
    add_account(image, "ops", 1000, HASHES[2])
    subprocess.run(["chown", "-R", "1000:1000", image.path("/home/ops")], check=True)
    image.add("/etc/hostname", "web1\n")
    image.add("/opt/late", "late")
    image.add("/etc/systemd/network/10-cloud-init-eth0.network", "[Match]\n")
    image.add("/etc/ssh/ssh_host_ed25519_key", "the old owner's", 0o600)
    if boots_first:
        image.boot()
        image.apply(f"users: [later, {{name: ops, ssh_authorized_keys: ['{OTHER_KEY}']}}]")

    said = reset(image)

    assert (users(image), os.listdir(image.path("/home"))) == (["root"], [])
    assert [text for text in ("ops", "web1", "owner's", "[Match]") if holding(image, text)] == []
    assert "cannot be given back: the image's own files" in said
    assert "kept: /opt/late" in said and image.read(f"{SEED}/user-data")


def test_without_originals_the_logins_that_are_newer_than_the_first_boot_go(image):
    stored.unpack("1.1.0-finished", image.path)
    for name, uid in (("vendor", 1001), ("friend", 1002)):
        add_account(image, name, uid, HASHES[0])
        image.add(f"/home/{name}/.ssh/authorized_keys", KEY)
    image.add("/root/.ssh/authorized_keys", KEY)
    subprocess.run(["usermod", "--root", image.root, "-p", HASHES[1], "friend"], check=True)
    os.utime(image.path("/home/vendor/.ssh/authorized_keys"), (9, 9))
    for mark in image.path("/var/lib/cloud/instances").glob("*/sem/*"):
        os.utime(mark, (20001 * 86400,) * 2)

    reset(image)

    assert holding(image, KEY.split()[1]) == ["/home/vendor/.ssh/authorized_keys"]
    assert [fields(image, "shadow", name)[1] for name in ("vendor", "friend")] == [HASHES[0], "*"]


def test_a_machine_that_cloud_init_set_up_loses_its_logins(image):
    files = ("/etc/token", "/var/lib/cloud/scripts/per-boot/x")
    written = ", ".join(f"{{path: {path}, content: owner}}" for path in files)
    left_by_cloud_init(image, *[f"#cloud-config\n{OWNER}write_files: [{written}]"] * 2)
    for path in files:
        image.add(path, "owner")
    image.seed(OWNER)
    add_account(image, "owner", 1000, HASHES[2])
    image.add("/home/owner/.ssh/authorized_keys", KEY)
    image.add("/etc/sudoers.d/90-cloud-init-users", "# User rules for owner\nowner ALL=(ALL) ALL\n")
    os.chown(image.path("/home/owner"), 1000, 1000)

    assert "cannot be given back" in reset(image)
    assert (users(image), holding(image, "owner")) == (["root"], [])


def test_with_the_originals_lost_the_owner_is_out_all_the_same(image):
    image.boot(OWNER)
    shutil.rmtree(image.path("/var/lib/cloud/originals"))

    assert "cannot be given back" in reset(image)
    assert (users(image), holding(image, "owner")) == (["root"], [])


def test_a_home_too_deep_to_remove_still_loses_its_keys(image):
    image.boot(OWNER)
    dig = "import os\nfor _ in range(30): os.mkdir('z' * 200); os.chdir('z' * 200)"
    subprocess.run([sys.executable, "-c", dig], cwd=image.path("/home/owner"), check=True)

    run = image.cli("reset", "--yes")

    assert (run.code, os.listdir(image.path("/home/owner"))) == (1, ["z" * 200])
    assert "kept: /home/owner (not all of it can be removed)" in run.out


@pytest.mark.needs("ssh-keygen")
def test_a_service_is_disabled_again(image):
    image.add("/usr/sbin/chronyd", mode=0o755)
    image.add("/usr/lib/systemd/system/chrony.service", "[Install]\nWantedBy=multi-user.target\n")
    image.path("/etc/systemd/system").mkdir(parents=True)
    before = picture(image)
    image.boot("ntp: {ntp_client: chrony, servers: [192.0.2.1]}")
    assert image.link("/etc/systemd/system/multi-user.target.wants/chrony.service")

    assert "disable: chrony" in reset(image)
    assert picture(image) == before


def test_the_device_keeps_its_id(image):
    image.add("/etc/machine-id", "a1" * 16)
    image.boot(OWNER)
    stored = image.read("/var/lib/cloud/data/device.json")

    reset(image)

    assert stored and os.listdir(image.path("/var/lib/cloud/data")) == ["device.json"]
