import os
import re
import stat
import subprocess
import tempfile
from types import SimpleNamespace

import pytest

from tiny_ci.commands import applying
from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.errors import ConfigError
from tiny_ci.host import Host
from tiny_ci.host.storage import blocks, swap
from tiny_ci.host.storage.fstab import Line
from tiny_ci.host.storage.swap import GIB, MIB
from tiny_ci.modules import mounts
from tiny_ci.record import Record


def rows(image):
    text = image.read("/etc/fstab").replace(",comment=cloudconfig", "")
    return [" ".join(row.split()) for row in text.splitlines()]


def parse(**config):
    return mounts.parse(Config(config, Problems()), Problems())


@pytest.mark.parametrize(
    ("entry", "row"),
    [
        ("[sdc, /d]", "/dev/sdc /d auto defaults,nofail 0 2"),
        ("[LABEL=v1.2, /d e, xfs, 'ro, sync', 0, 0]", "LABEL=v1.2 /d\\040e xfs ro,sync,nofail 0 0"),
        (r"['LABEL=a\040b', '/d\040e']", r"LABEL=a\040b /d\040e auto defaults,nofail 0 2"),
        ("[fast.2, /d, null, null, 1]", "/dev/nvme1n1p2 /d auto defaults,nofail 1 2"),
        ("[lun.1, /d]", "/dev/disk/azure/lun0-part1 /d auto defaults,nofail 0 2"),
        ("[/dev/disk/by-path/0:1.0, /d]", "/dev/disk/by-path/0:1.0 /d auto defaults,nofail 0 2"),
        ("['nas:/v.1', /d, nfs]", "nas:/v.1 /d nfs defaults,nofail 0 0"),
        (
            "[tmpfs, /d, tmpfs, size=1m]",
            "tmpfs /d tmpfs size=1m,x-systemd.before=local-fs.target,nofail 0 0",
        ),
        (
            "[vdb, /d, ext4, x-systemd.required-by=a]",
            "/dev/vdb /d ext4 x-systemd.required-by=a 0 2",
        ),
        ("[vdb2, none, swap]", "/dev/vdb2 none swap sw,x-systemd.device-timeout=30s,nofail 0 0"),
    ],
)
def test_an_entry_becomes_one_line_and_is_then_left_alone(image, entry, row):
    config = f"device_aliases: {{fast: nvme1n1, lun: /dev/disk/azure/lun0}}\nmounts: [{entry}]"

    assert image.apply(config).problems == []

    assert rows(image) == [row]
    assert image.apply(config).changes == []


def test_a_new_instance_replaces_our_lines_but_apply_adds_to_them(image):
    image.boot("mounts: [[vdb, /old]]")
    image.boot("mounts: [[vdb, /new], [vdc, /gone]]", instance_id="i-2")
    image.apply("mounts: [[vdd, /more], [vdc]]")

    assert [row.split()[1] for row in rows(image)] == ["/new", "/more"]
    assert image.path("/more").is_dir()


@pytest.mark.parametrize(
    "entry",
    [
        "[/mnt/data/home, /home, none, bind]",
        "[/mnt/data/disk.img, /home, ext4, loop]",
        "[overlay, /home, overlay, 'lowerdir=/usr:/mnt/data/low']",
    ],
)
def test_a_mount_follows_the_one_that_holds_its_source(image, entry):
    image.apply(f"mounts: [[vdc, /home/a], {entry}, [vdb, /mnt/data]]")

    assert [row.split()[1] for row in rows(image)] == ["/mnt/data", "/home", "/home/a"]


def test_mounts_that_wait_for_each_other_are_still_written(image):
    image.apply("mounts: [[/a/x, /b, none, bind], [/b/x, /a, none, bind], [/c, /c, none, bind]]")

    assert sorted(row.split()[1] for row in rows(image)) == ["/a", "/b", "/c"]


@pytest.fixture
def scratch():
    """A filesystem in a file, whose path must not start with /dev as `tmp_path` may."""
    with tempfile.NamedTemporaryFile() as file:
        subprocess.run(["mkfs.ext4", "-q", file.name, "4M"], check=True, capture_output=True)
        yield file.name


@pytest.mark.parametrize(
    ("before", "at_boot", "places"),
    [
        ("", [], {"/mnt": "SCRATCH"}),
        ("", [["vdc"]], {"/mnt": "SCRATCH"}),
        ("", [["ephemeral0"]], {}),
        ("", [["ephemeral0", None]], {}),
        ("SCRATCH /mnt auto defaults,nofail,comment=cloudconfig 0 0", [], {"/mnt": "SCRATCH"}),
        ("/dev/vdc /mnt auto comment=cloudconfig", [], {"/mnt": "/dev/vdc"}),
        ("/dev/scratch /tmp auto comment=cloudconfig", [["ephemeral0"]], {"/tmp": "/dev/scratch"}),
    ],
)
@pytest.mark.needs("mkfs.ext4")
def test_apply_adds_the_scratch_disk_only_where_nothing_earlier_differs(
    image, scratch, before, at_boot, places
):
    class WithDisk(Host):
        def stat(self, path, follow=True):
            is_disk = path in (scratch, "/dev/scratch")
            node = SimpleNamespace(st_mode=stat.S_IFBLK, st_rdev=os.makedev(8, 16))
            return node if is_disk else super().stat(path, follow)

    image.path("/sys/dev/block").mkdir(parents=True)
    image.path("/sys/dev/block/8:16").symlink_to("sdb")
    image.add("/etc/fstab", before.replace("SCRATCH", scratch))
    record, host = Record("NoCloud", "i-1"), WithDisk(str(image.root))
    record.devices = {"ephemeral0": scratch}
    run = image.run(record, host, applying.APPLY)
    host.running = True  # but not live, so nothing is mounted
    config = Config(mounts.merge({}, {"mounts": at_boot}), Problems())

    mounts.run(mounts.parse(config, config.problems), Context(run, "mounts"))

    fields = (row.replace(scratch, "SCRATCH").split() for row in rows(image))
    assert {point: device for device, point, *_ in fields} == places
    mounted = [change.subject for change in host.changes if change.kind == "mount"]
    assert mounted == [point for point, device in places.items() if device == "SCRATCH"]


@pytest.mark.parametrize(
    ("kind", "options", "private"),
    [
        ("cifs", "user=a,password=s3cret,ro", "username=a\npassword=s3cret\n"),
        ("auto", "ro, pass=s3cret,,\\040x", "password=s3cret, x\n"),
        ("smb3", "username=a%s3cret,ro", "username=a\npassword=s3cret\n"),
        ("ceph", "ro,secret=s3cret==", "s3cret==\n"),
    ],
)
def test_a_password_goes_to_a_private_file(image, kind, options, private):
    config = f"mounts: [[//nas/a, /a, {kind}, '{options}']]"

    result = image.boot(config)

    (row,) = rows(image)
    path = re.search(r" ro,(?:credentials|secretfile)=([^,]+),nofail ", row)[1]
    assert (image.read(path), image.mode(path), result.problems) == (private, 0o600, [])
    assert "s3cret" not in row + result.out
    assert image.apply(config).changes == []
    image.cli("clean", "--all")
    assert image.read(path) is None


def test_a_credentials_file_goes_with_its_line(image):
    image.boot("mounts: [[//nas/a, /a, cifs, password=s3cret]]")

    image.boot("mounts: [[//nas/a, /a, cifs, guest]]", instance_id="i-2")

    assert list(image.path("/etc/cloud/credentials").iterdir()) == []


@pytest.mark.parametrize("entry", ["[a, /a, fuse, password=s3cret]", "['ftp://a:s3cret@b', /a]"])
def test_a_password_that_no_private_file_can_take_fails_its_entry(image, entry):
    result = image.apply(f"mounts: [{entry}, [vdc, /good]]")

    assert "every user can read" in result.errors[0]
    assert "s3cret" not in image.read("/etc/fstab") + result.out


def test_swap_is_switched_on_with_flags_that_busybox_takes():
    started = []
    host = SimpleNamespace(run=lambda argv, **_: started.append(argv))

    for options in ("sw,nofail", "pri=5,discard=once"):
        blocks.bring_up(host, Line("/s", "none", "swap", options), at_boot=False)

    assert started == [["swapon", "--", "/s"], ["swapon", "-p5", "-donce", "--", "/s"]]


def test_a_hand_written_line_wins_and_the_user_is_told(image):
    image.add("/etc/fstab", "/dev/sda2 /data/ xfs defaults 0 0")

    (warning,) = image.apply("mounts: [[vdb, /data]]").problems

    assert "has its own line for /data" in warning
    assert image.read("/etc/fstab") == "/dev/sda2 /data/ xfs defaults 0 0"


@pytest.mark.parametrize(
    ("entry", "advice"),
    [
        ("vdb /d", "must be a list"),
        ("[vdb, d]", "must start with /"),
        ("[vdb, /d, ext4, defaults, noatime]", "in quotes"),
        ('[vdb, "/d\\n/dev/x /y"]', "one line"),
        ("[null, /d]", "start with a device"),
        ("[vdb, /etc/hosts]", "not a directory"),
    ],
)
def test_a_bad_entry_fails_alone(image, entry, advice):
    (error,) = image.apply(f"mounts: [{entry}, [vdc, /good]]").errors

    assert advice in error
    assert rows(image) == ["/dev/vdc /good auto defaults,nofail 0 2"]


def test_a_scratch_disk_that_the_cloud_lacks_gets_no_line(image):
    assert image.boot("mounts: [[ephemeral0, /mnt]]").problems == []
    assert image.read("/etc/fstab") is None


def test_only_a_remote_mount_waits_for_the_network():
    assert not mounts.waits(parse(), None)
    assert not mounts.waits(parse(mounts=[["/dev/disk/by-path/0:1", "/d"]]), None)
    assert mounts.waits(parse(mounts=[["nas:/v", "/d"]]), None)


@pytest.mark.parametrize(
    ("typed", "size"),
    [("2G", 2 * GIB), ("1.5 GiB", 1536 * MIB), ("64mb", 64 * MIB), (MIB, MIB), ("auto", None)],
)
def test_swap_sizes_are_powers_of_1024(typed, size):
    assert parse(swap={"size": typed}).swap.size == size


@pytest.mark.parametrize("typed", ["2048", "-1G", "lots", "1e999", "nan"])
def test_a_senseless_swap_size_is_an_error(image, typed):
    (error,) = image.apply(f"swap: {{size: {typed}}}").errors
    assert "such as 512M" in error


@pytest.mark.parametrize(
    ("memory", "free", "most", "size"),
    [(2, 99, 0, 2), (8, 99, 0, 4), (64, 99, 0, 8), (8, 4, 0, 1), (8, 99, 3, 3), (200, 10, 50, 9)],
)
def test_automatic_swap_follows_memory_within_the_free_space(memory, free, most, size):
    assert swap.suggested_size(memory * GIB, free * GIB, most * GIB) == size * GIB


def test_a_file_that_is_not_swap_is_never_replaced(image):
    image.add("/swap.img", "a thesis")

    with pytest.raises(ConfigError, match="is not a swap file"):
        swap.state(Host(str(image.root)), "/swap.img", MIB, 0)

    assert image.read("/swap.img") == "a thesis"
