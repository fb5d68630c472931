import hashlib
import json
import os
import random
import subprocess
import tempfile
import tracemalloc
from pathlib import Path

import pytest

from tests.support.image import needs_root
from tests.support.privilege import without_privilege


@pytest.fixture
def src(tmp_path):
    folder = tmp_path / "src"
    (folder / "sub/empty").mkdir(parents=True)
    (folder / "a").write_text("new\n")
    (folder / "sub/b").write_text("b\n")
    (folder / "sub/b").chmod(0o750)
    return folder


def test_a_second_copy_touches_nothing(image, src):
    assert image.cli("copy", src / "a", "/srv/new/a").out == "changed: /srv/new/a\n"
    before = image.snapshot(ignore=())

    assert image.cli("copy", src / "a", "/srv/new").out == "unchanged: /srv/new/a\n"
    assert image.snapshot(ignore=()) == before


def test_a_change_of_mode_alone_counts_and_a_file_otherwise_keeps_its_mode(image, src):
    image.add("/a", "old\n", 0o640)

    image.cli("copy", src / "a", "/a")
    assert image.mode("/a") == 0o640

    assert image.cli("copy", src / "a", "/a", "--mode=600").out == "changed: /a\n"
    assert image.mode("/a") == 0o600


@needs_root
def test_owners_are_the_trees_own(image, src):
    image.cli("copy", src, "/srv")

    assert "changed: /srv/src/a" in image.cli("copy", src, "/srv", "--group=adm").out.split("\n")
    assert image.owner("/srv/src/sub") == image.owner("/srv/src/sub/b") == (0, 4)
    image.cli("copy", src / "a", "/a", "--owner=7:adm")
    image.cli("copy", src / "a", "/a", "--owner=8")
    assert image.owner("/a") == (8, 4)


@pytest.mark.parametrize(("ending", "top"), [("", "/srv/src"), ("/", "/srv"), ("/.", "/srv")])
def test_a_final_slash_copies_what_a_directory_holds(image, src, ending, top):
    image.add(f"{top}/extra", "stays")
    words = ("copy", f"{src}{ending}", "/srv", "--mode=preserve", "--directory-mode=0711")

    assert image.cli(*words).code == 0

    assert (image.read(f"{top}/a"), image.read(f"{top}/extra")) == ("new\n", "stays")
    assert (image.mode(f"{top}/sub/b"), image.mode(f"{top}/sub/empty")) == (0o750, 0o711)
    assert image.mode("/srv") == 0o755
    assert {line.split(":")[0] for line in image.cli(*words).out.splitlines()} == {"unchanged"}


def test_check_says_the_same_and_writes_nothing(image, src):
    image.add("/srv/a", "new\n")
    before = sorted(image.root.rglob("*"))

    checked = image.cli("copy", f"{src}/", "/srv", "--check")

    assert sorted(image.root.rglob("*")) == before
    assert checked.out == image.cli("copy", f"{src}/", "/srv").out


@pytest.mark.parametrize("check", [(), ("--check",)])
def test_diff_shows_a_public_file_and_hides_a_private_one(image, src, check):
    image.add("/a", "old\n")
    image.add("/private", "old\n", 0o600)

    shown = image.cli("copy", src / "a", "/a", "--diff", *check).out

    assert shown == "--- /a\n+++ /a\n@@ -1 +1 @@\n-old\n+new\nchanged: /a\n"
    assert "old" not in image.cli("copy", src / "a", "/private", "--diff", *check).out


def test_backups_in_one_second_do_not_replace_each_other(image, src):
    image.add("/srv/a", "first")

    result = json.loads(image.cli("copy", src / "a", "/srv/a", "--backup", "--format=json").out)
    image.cli("copy", src / "sub/b", "/srv/a", "--backup")

    assert result["changed"]
    assert image.read(result["paths"][0]["backup"]) == "first"
    assert sorted(path.read_text() for path in image.path("/srv").glob("a.2*")) == [
        "first",
        "new\n",
    ]


def test_no_force_leaves_what_is_there(image, src):
    image.add("/a", "old")

    assert image.cli("copy", src / "a", "/a", "--no-force", "--mode=600").out == "unchanged: /a\n"
    assert (image.read("/a"), image.mode("/a")) == ("old", 0o644)


@pytest.mark.parametrize("follow", [False, True])
def test_a_link_at_dest_is_replaced_unless_followed(image, src, follow):
    image.add("/real", "old")
    image.path("/link").symlink_to("/real")

    image.cli("copy", src / "a", "/link", *["--follow"] * follow)

    assert (image.read("/link"), image.path("/link").is_symlink()) == ("new\n", follow)
    assert image.read("/real") == ("new\n" if follow else "old")


def test_odd_entries_in_a_directory_neither_hang_nor_stop_the_rest(image, src):
    (src / "sub/circle").symlink_to("..")
    (src / "dangling").symlink_to("nowhere")
    os.mkfifo(src / "pipe")

    run = image.cli("copy", f"{src}/", "/srv")

    assert (run.code, run.err) == (1, f"tiny-ci: /srv/pipe: {src}/pipe is not a regular file\n")
    assert (image.link("/srv/sub/circle"), image.link("/srv/dangling")) == ("..", "nowhere")
    assert image.read("/srv/sub/b") == "b\n"


@pytest.mark.parametrize(("closed", "copied"), [("sub", "last"), (".", None)])
def test_a_directory_that_cannot_be_read_fails_alone(image, src, closed, copied):
    (src / "z").write_text("last")
    image.path("/srv").mkdir()
    (src / closed).chmod(0o300)

    run = image.process("copy", f"{src}/", "/srv", "--format=json", preexec_fn=without_privilege)

    (src / closed).chmod(0o755)
    failed = [path["path"] for path in json.loads(run.out)["paths"] if path["error"]]
    assert (run.code, failed) == (1, [os.path.normpath(f"/srv/{closed}")])
    assert image.read("/srv/z") == copied


def test_a_name_with_a_leading_dash_follows_two_dashes(image, src):
    assert image.cli("copy", "--", src / "a", "-a").out == "changed: /-a\n"


def test_what_the_validator_refuses_leaves_no_trace(image, src):
    image.add("/srv/a b;c", "old")
    words = ("copy", src / "a", "/srv/a b;c", "--backup", "--validate")

    refused = image.cli(*words, "grep -q old %s")

    assert (refused.code, os.listdir(image.path("/srv"))) == (1, ["a b;c"])
    assert "grep refuses it (exit 1)" in refused.err
    assert image.cli(*words, "grep -q new %s").code == 0
    assert image.read("/srv/a b;c") == "new\n"


def test_only_the_right_checksum_writes(image, src):
    assert image.cli("copy", src / "a", "/new/a", "--checksum=sha1:" + "0" * 40).code == 1
    assert not image.path("/new").exists()

    right = hashlib.sha256(b"new\n").hexdigest()
    assert image.cli("copy", src / "a", "/new/a", f"--checksum=sha256:{right}").code == 0
    assert image.read("/new/a") == "new\n"


@pytest.mark.parametrize("flags", [("--check",), ("--backup", "--diff")])
def test_memory_does_not_grow_with_the_file(image, src, flags):
    image.cli("copy", src / "a", "/big", *flags)
    image.add("/big", bytes(8 << 20))
    (src / "big").write_bytes(bytes((8 << 20) - 1) + b"x")

    tracemalloc.start()
    run = image.cli("copy", src / "big", "/big", *flags)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert run.out.endswith("changed: /big\n")
    assert peak < 1 << 20


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("{}/missing", "/a"), "No such file"),
        (("{}/a", "/a", "--mode=u+q"), "octal"),
        (("{}/a", "/a", "--owner=ghost"), "no user 'ghost'"),
        (("{}/a", "/a", "--validate=true"), "must hold %s"),
        (("{}/a", "/a", "--checksum=abc"), "must be sha256:"),
        (("{}/a", "/etc/hosts/a"), "Not a directory"),
        (("{}/sub/empty/", "/etc/hosts"), "a file is in the way"),
        (("{}/../root", "/srv"), "is inside"),
        (("{}/a", ""), "cannot be empty"),
    ],
)
def test_a_mistake_gets_one_line(image, src, words, cause):
    before = image.snapshot()

    run = image.cli("copy", *(word.format(src) for word in words))

    assert run.code
    assert [cause in line for line in run.err.splitlines()] == [True]
    assert image.snapshot() == before


@pytest.mark.parametrize("source", ["/proc/version", "/sys/class/net/lo/address"])
def test_a_kernels_file_is_compared_by_content_whatever_size_it_claims(image, source):
    with open(source) as file:
        text = file.read()

    assert f"+{text}" in image.cli("copy", "--check", "--diff", source, "/a").out
    runs = [image.cli("copy", source, "/a") for _ in range(2)]

    assert [run.out for run in runs] == ["changed: /a\n", "unchanged: /a\n"]
    assert image.read("/a") == text


def test_a_copy_is_never_more_open_than_its_source(image, src):
    (src / "a").chmod(0o600)
    (src / "sub").chmod(0o700)
    image.add("/srv/src/sub/b", "old", 0o755)

    image.cli("copy", src, "/srv")
    image.cli("copy", src, "/opt")

    paths = ("/srv/src/sub/b", "/opt/src/a", "/opt/src/sub", "/opt/src/sub/b")
    assert list(map(image.mode, paths)) == [0o750, 0o600, 0o700, 0o600]


@pytest.mark.parametrize(("folder", "mode"), [(0o755, 0o644), (0o750, 0o640), (0o700, 0o600)])
def test_a_new_copy_is_closed_to_those_whom_the_sources_folder_keeps_out(image, folder, mode):
    image.add("/old")
    with tempfile.TemporaryDirectory(dir="/tmp") as place:
        Path(place).chmod(folder)
        (source := Path(place, "a")).write_text("a")
        source.chmod(0o644)

        for target in ("/new", "/old"):
            image.cli("copy", source, target)

    assert (image.mode("/new"), image.mode("/old")) == (mode, 0o644)


def test_symbolic_modes_mean_what_they_do_to_chmod(image, src):
    chance = random.Random(1)

    def clause():
        rights = chance.choice(["u", "g", "".join(chance.sample("rwxXst", chance.randrange(4)))])
        return "".join(chance.sample("ugoa", chance.randrange(3))) + chance.choice("+-=") + rights

    for _ in range(60):
        typed, start = ",".join(clause() for _ in range(3)), chance.choice([0o644, 0o750, 0o600])
        image.add("/ours", "new\n", start)
        image.add("/theirs", "", start)
        subprocess.run(["chmod", "--", typed, image.path("/theirs")], umask=0o022)

        assert image.cli("copy", f"--mode={typed}", src / "a", "/ours").code == 0
        assert image.mode("/ours") == image.mode("/theirs"), typed
        for path in ("/ours", "/theirs"):
            image.path(path).unlink()
