import io
import os
import stat

import pytest

from tests.support.image import needs_root
from tiny_ci.errors import Failure
from tiny_ci.host import Host
from tiny_ci.host.fs.tree import PlantedLink

USER = 1234


@pytest.fixture
def host(image):
    return Host(str(image.root))


def plant(image, path, target):
    image.path(path).parent.mkdir(parents=True, exist_ok=True)
    image.path(path).symlink_to(target)
    os.lchown(image.path(path), USER, USER)


def test_an_equal_file_keeps_its_inode_and_time(image, host):
    assert host.write("/etc/app/a", "text", 0o640)
    before = image.snapshot()

    assert not host.write("/etc/app/a", io.BytesIO(b"text"), 0o640)

    assert image.snapshot() == before
    assert image.mode("/etc/app/a") == 0o640


@pytest.mark.parametrize("content", ["texT", "text2", "tex", ""])
def test_any_difference_in_content_is_written_and_the_mode_stays(image, host, content):
    image.add("/a", "text", 0o600)

    assert host.write("/a", content)

    assert (image.read("/a"), image.mode("/a")) == (content, 0o600)


def test_a_change_of_mode_alone_counts_and_keeps_the_inode(image, host):
    image.add("/a", "text")
    inode = image.path("/a").stat().st_ino

    assert host.write("/a", "text", 0o4750)

    assert (image.mode("/a"), image.path("/a").stat().st_ino) == (0o4750, inode)
    assert repr(host.changes[-1]) == "file /a (mode 0644 to 4750)"


def test_a_refused_draft_leaves_the_old_file_and_no_litter(image, host):
    image.add("/srv/a", "old")

    def refuse(draft):
        with open(draft) as file:
            raise Failure(f"saw {file.read()}")

    with pytest.raises(Failure, match="saw new"):
        host.write("/srv/a", "new", check=refuse)

    assert image.read("/srv/a") == "old"
    assert os.listdir(image.path("/srv")) == ["a"]


def test_a_secret_is_private_while_it_is_being_written(image, host):
    modes = []

    class Watching(io.BytesIO):
        def read(self, size=-1):
            modes.extend(stat.S_IMODE(p.stat().st_mode) for p in image.path("/srv").glob(".*"))
            return super().read(size)

    host.write("/srv/secret", Watching(b"x" * 200_000), 0o640)

    assert set(modes) == {0o600}


def test_a_draft_that_a_crash_left_is_cleared_by_the_next_write(image, host):
    image.add("/srv/.a.tiny-ci~", "half")

    host.write("/srv/a", "whole")

    assert os.listdir(image.path("/srv")) == ["a"]


@pytest.mark.parametrize("target", ["/{outside}", "../../../../../../../../{outside}"])
def test_no_link_leads_out_of_the_tree(image, host, tmp_path, target):
    outside = tmp_path / "outside"
    outside.mkdir()
    image.path("/etc/way-out").symlink_to(target.format(outside=outside))

    host.write("/etc/way-out/a", "text")
    host.write(f"/../../../../../{outside}/b", "text")

    assert list(outside.iterdir()) == []
    assert sorted(os.listdir(image.path(str(outside)))) == ["a", "b"]


def test_roots_own_link_is_followed_and_stays(image, host):
    image.path("/etc/resolv.conf").symlink_to("../run/resolve/stub.conf")

    host.write("/etc/resolv.conf", "nameserver 192.0.2.1\n")

    assert image.link("/etc/resolv.conf") == "../run/resolve/stub.conf"
    assert image.read("/run/resolve/stub.conf") == "nameserver 192.0.2.1\n"


def test_a_loop_of_links_is_an_error(image, host):
    image.path("/loop").symlink_to("/loop")

    with pytest.raises(OSError, match="Too many levels"):
        host.write("/loop", "text")


@needs_root
@pytest.mark.parametrize(
    ("link", "target", "path"),
    [("/home/u/f", "/etc/shadow", "/home/u/f"), ("/tmp/d", "/etc", "/tmp/d/shadow")],
)
def test_nothing_follows_a_link_that_a_user_planted(image, host, link, target, path):
    plant(image, link, target)
    before = image.snapshot()

    for act in (
        lambda: host.write(path, "text", 0o666, (USER, USER)),
        lambda: host.set_access(path, 0o666, (USER, USER)),
        lambda: host.append(path, "text", 0o644),
        lambda: host.mkdir(f"{path}/sub"),
        lambda: host.read(path),
    ):
        with pytest.raises(PlantedLink, match=f"{link} is a link that user {USER} made"):
            act()

    assert image.snapshot() == before


@needs_root
def test_a_hard_link_in_a_home_does_not_give_away_roots_file(image, host):
    image.path("/home/u").mkdir()
    os.chown(image.path("/home/u"), USER, USER)
    os.link(image.path("/etc/shadow"), image.path("/home/u/f"))

    with pytest.raises(PlantedLink):
        host.write("/home/u/f", image.read("/etc/shadow"), 0o644, (USER, USER))

    assert (image.owner("/etc/shadow"), image.mode("/etc/shadow")) == ((0, 0), 0o600)


def test_a_pipe_in_place_of_a_file_does_not_block(image, host):
    os.mkfifo(image.path("/pipe"))

    with pytest.raises(Failure, match="not a regular file"):
        host.read("/pipe")


def test_removing_a_folder_follows_no_link_in_it(image, host):
    image.add("/srv/old/a")
    image.path("/srv/old/etc").symlink_to("/etc")

    assert host.remove("/srv/old")

    assert not image.path("/srv/old").exists()
    assert image.read("/etc/hostname") == "localhost\n"


def test_a_dry_run_reads_back_its_own_writes_and_touches_nothing(image):
    before, dry = image.snapshot(ignore=()), Host(str(image.root), dry=True)

    dry.write("/etc/new/a", "text", 0o600)
    dry.symlink("/etc/b", "new/a")
    dry.remove("/etc/hosts")

    assert (dry.text("/etc/b"), dry.names("/etc/new"), dry.exists("/etc/hosts")) == (
        "text",
        ["a"],
        False,
    )
    assert not dry.write("/etc/b", "text", 0o600)
    assert image.snapshot(ignore=()) == before


def test_a_program_that_changes_the_system_is_only_listed_for_a_tree(host, tmp_path):
    assert host.run(["touch", str(tmp_path / "ran")]) is None

    assert not (tmp_path / "ran").exists()
    assert host.changes[-1].skipped


def test_a_flush_that_failed_is_reported_and_tried_again(image, host):
    host.write("/srv/app/a", "text")
    image.path("/srv/app").rename(image.path("/srv/moved"))
    image.path("/srv/app").symlink_to("app")

    for _ in range(2):
        with pytest.raises(OSError, match="levels of symbolic links"):
            host.flush()
    image.path("/srv/app").unlink()
    host.flush()
    assert host.unflushed == set()


def test_a_file_that_the_kernel_gives_a_page_at_a_time_is_read_whole():
    """Seeds in /sys/firmware/qemu_fw_cfg come like this."""
    with Host("/proc/self").open("/smaps") as file:
        assert b"[stack]" in file.read(1 << 24)
