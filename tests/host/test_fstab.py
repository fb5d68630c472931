import json
import os
import random
import subprocess

import pytest

from tiny_ci.host import Host
from tiny_ci.host.storage import fstab
from tiny_ci.host.storage.fstab import Line

THEIRS = [
    "# note",
    "",
    "UUID=1 / ext4 defaults 0 1",
    "/dev/x  /a/ xfs ro\r",
    "# comment=cloudconfig",
]
NAMES = ["/a", "/a/", "/b", "/b c", "/b\tc", "/b/d", "/e\\040", "/é", "/n\n/dev/x /y"]


@pytest.mark.parametrize("seed", range(25))
def test_other_lines_stay_and_no_place_is_named_twice(image, seed):
    dice, host = random.Random(seed), Host(str(image.root))
    theirs = dice.sample(THEIRS, dice.randint(1, len(THEIRS)))
    text = "".join(f"{row}\n" for row in theirs)
    image.add("/etc/fstab", text)
    own = {line.place for line in fstab.read(host)}

    for _ in range(3):
        lines = [Line(dice.choice(["#d", *NAMES]), dice.choice(NAMES)) for _ in range(5)]
        fstab.state(host, lines)

        found = fstab.read(host)
        assert image.read("/etc/fstab").startswith(text)
        assert sorted(each.place for each in found) == sorted(own | {each.place for each in lines})
        assert not fstab.state(host, lines)

    argv = ["findmnt", "--json", "--tab-file", image.path("/etc/fstab")]
    read = json.loads(subprocess.check_output(argv))["filesystems"]
    assert [(row["source"], row["target"]) for row in read] == [line[:2] for line in found]
    fstab.remove_ours(host)
    assert image.read("/etc/fstab") == text


def test_removing_nothing_makes_no_file(image):
    assert not fstab.remove_ours(Host(str(image.root)))
    assert image.read("/etc/fstab") is None


def test_entries_that_follow_a_late_stage_without_nofail_are_named(image):
    image.add(
        "/etc/fstab",
        "/dev/a /a auto x-systemd.requires=cloud-init.service\n"
        "/dev/b /b\\040c auto ro,x-systemd.after=tiny-ci-final.service 0 0\n"
        "/dev/c /c auto nofail,x-systemd.after=cloud-init-network.service\n"
        "/dev/d /d auto x-systemd.after=other.service\n"
        "#/dev/e /e auto x-systemd.after=cloud-init.service\n",
    )

    assert fstab.stalling_entries(Host(str(image.root))) == ["/b c"]


def test_a_line_whose_letters_are_in_octal_keeps_its_place(image):
    theirs = "/dev/a /mnt/caf\\303\\251 ext4 defaults 0 2\n"
    image.add("/etc/fstab", theirs)
    argv = ["findmnt", "--json", "--tab-file", image.path("/etc/fstab")]
    listed = subprocess.check_output(argv, env={**os.environ, "LC_ALL": "C.UTF-8"})
    assert json.loads(listed)["filesystems"][0]["target"] == "/mnt/café"

    result = image.apply("mounts: [[/dev/b, /mnt/café, ext4]]")

    assert image.read("/etc/fstab") == theirs
    assert "has its own line for /mnt/café" in result.warnings[0]
