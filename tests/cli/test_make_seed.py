"""make-seed, judged by blkid, mtools, xorriso, ssh-keygen and a boot."""

import errno
import os
import random
import shutil
import stat
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.sources.test_seeds import BOOT, DATA, FROM_BOOT, NETWORK, OTHER, booted, stored
from tests.sources.test_seeds import no_modules as no_modules
from tests.support.image import needs_root
from tests.support.privilege import without_privilege
from tests.support.signing import SIGNERS, new_key, public, run

UNPACK = {
    "seed.img": "mcopy -i seed.img ::* unpacked",
    "seed.iso": "xorriso -osirrox on -indev seed.iso -extract / unpacked",
}


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    (folder := tmp_path / "my work@@1").mkdir()
    monkeypatch.chdir(folder)
    Path("user").write_text(DATA)
    return folder


def files(folder):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir()}


def refused(image, *words):
    before = sorted(os.listdir())
    done = image.cli("make-seed", *words)
    assert (done.code, done.out, sorted(os.listdir())) == (1, "", before)
    assert "internal error" not in done.err
    return done.err


@pytest.mark.parametrize("out", ["seed", *UNPACK])
@pytest.mark.needs("ssh-keygen", "mcopy", "xorriso")
def test_a_signed_seed_boots(image, work, out):
    key = new_key(work / "key")
    Path("net").write_text(NETWORK)
    Path("vendor").write_bytes(b"#!/bin/sh\r\n" + random.Random(1).randbytes(9 << 20))
    options = ("--network-config", "net", "--vendor-data", "vendor", "--sign", "key")
    for _ in range(2):  # the second replaces the first
        done = image.cli("make-seed", "user", out, *options)
        assert (done.code, done.err) == (0, "")
    assert stat.S_IMODE(os.stat(out).st_mode) == (0o700 if out == "seed" else 0o600)
    if out in UNPACK:
        tags = run("/sbin/blkid", "-p", "-o", "value", "-s", "LABEL", "-s", "TYPE", out).split()
        assert not any(Path(out).read_bytes()[446:510])  # no partition
        assert tags == ["CIDATA", "vfat" if out == "seed.img" else "iso9660"]
        os.mkdir("unpacked")
        run(*UNPACK[out].split())
    shutil.copytree("unpacked" if out in UNPACK else out, image.path(BOOT))
    assert out == "seed.img" or image.mode(f"{BOOT}/user-data") == 0o600
    image.configure(FROM_BOOT)
    image.add(SIGNERS, f"fleet {public(key)}")
    record = booted(image)
    assert done.out == f"wrote {out}: signed, instance-id {record.instance_id}\n"
    assert (record.user_data, record.network_config) == (DATA.encode(), NETWORK)
    assert record.vendor_data == [Path("vendor").read_bytes()]
    assert not [name for name in os.listdir() if name.startswith(".")]


def test_each_seed_gets_an_id_of_its_own(image):
    assert [image.cli("make-seed", "user", out).code for out in ("a", "b/")] == [0, 0]
    assert sorted(files("a")) == ["meta-data", "user-data"]
    assert files("a")["meta-data"] != files("b")["meta-data"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "", "# only a note", "local-hostname: a  # ours", "local-hostname: a\r\n", "{}",
        '{"local-hostname": "a"}\n', "---\n  local-hostname: a\n", "local-hostname: a\n...\n",
        "public-keys:\n- k\n", "note: |\n  {text}\n",
    ],
)  # fmt: skip
def test_meta_data_keeps_its_text_and_gains_an_id(image, text, encoding):
    Path("meta").write_bytes(text.encode(encoding))
    assert image.cli("make-seed", "user", "seed", "--meta-data", "meta").code == 0
    written = files("seed")["meta-data"].decode("utf-8-sig")
    data = yaml.safe_load(written)
    assert data.pop("instance-id").startswith("iid-")
    assert data == (yaml.safe_load(text) or {})
    assert text.startswith("{") or set(text.splitlines()) <= set(written.splitlines())


@pytest.mark.parametrize("text", ["instance-id: 010 # ours", "instance_id: a\r\n"])
def test_a_given_id_is_kept(image, text):
    Path("meta").write_bytes(text.encode("utf-16"))
    assert image.cli("make-seed", "user", "seed", "--meta-data", "meta").code == 0
    assert files("seed")["meta-data"] == text.encode("utf-16")


@pytest.mark.parametrize(
    ("option", "text", "said"),
    [
        ("", "#cloud-config\nruncmd: [\n", "bad:"),
        ("", "#cloud-config\nhostnme: a\n", "bad:2: unknown key"),
        ("", "hostname: a\n", "#cloud-config"),
        ("", "#" * (17 << 20), "16 MiB"),
        ("--vendor-data", "#cloud-config\nusers: 3: 4\n", "bad:2"),
        ("--meta-data", "instance-id:a\n", "bad:1: not a mapping"),
        ("--meta-data", "instance-id: [a]\n", "bad:1"),
        ("--network-config", "version: 7\n", "bad:1"),
        ("--sign", "no key", "ssh-keygen exited"),
    ],
    ids=lambda value: value[:30],
)
@pytest.mark.needs("ssh-keygen", "mcopy", "xorriso")
def test_a_bad_seed_is_refused(image, option, text, said):
    Path("bad").write_text(text)
    words = ("user", "seed", option, "bad") if option else ("bad", "seed")
    assert said in refused(image, *words)


@pytest.mark.needs("ssh-keygen", "mcopy", "xorriso")
def test_a_signed_seed_may_include_nothing(image, work):
    Path("user").write_text("#include\nhttp://127.0.0.1:1/more\n")
    new_key(work / "key")
    assert "signature does not cover it" in refused(image, "user", "seed", "--sign", "key")
    assert image.cli("make-seed", "user", "seed").code == 0


@pytest.mark.needs("ssh-keygen", "mcopy", "xorriso")
def test_a_boot_partition_keeps_all_but_its_stale_seed_files(image, work):
    os.mkdir("boot")
    Path("boot/config.txt").write_text("ours")
    Path("net").write_text(NETWORK)
    image.cli("make-seed", "user", "boot", "--network-config", "net", "--sign", new_key(work / "k"))
    before = files("boot")
    assert "there is no key" in refused(image, "user", "boot", "--sign", "missing")
    assert files("boot") == before
    Path("boot/.make-seed-of-a-killed-run").mkdir()
    done = image.cli("make-seed", "user", "boot")
    assert "removed: boot/network-config\n" in done.out
    assert sorted(files("boot")) == ["config.txt", "meta-data", "user-data"]
    assert (files("boot")["config.txt"], files("boot")["user-data"]) == (b"ours", DATA.encode())


@pytest.mark.parametrize(
    ("name", "text"), [("network-config", NETWORK), ("meta-data", "instance-id: own\n")]
)
@pytest.mark.parametrize("user", ["user-data", "boot/user-data"])
def test_a_file_beside_the_input_is_not_lost(image, name, text, user):
    os.mkdir("boot")
    Path(user).write_text(DATA)
    (own := Path(user).with_name(name)).write_text(text)
    assert f"give it with --{name}" in refused(image, user, own.parent)
    assert image.cli("make-seed", user, own.parent, f"--{name}", own).code == 0
    assert own.read_text() == text


def test_a_folder_with_no_seed_keeps_its_file(image):
    Path("network-config").write_text("another program's")
    assert "would be lost" in refused(image, "user", ".")


def test_a_seed_can_be_edited_and_made_again_in_place(image):
    image.cli("make-seed", "user", "seed")
    assert image.cli("make-seed", "seed/user-data", "seed").code == 0


@pytest.mark.parametrize("steps", range(5))
def test_a_folder_that_is_half_written_sets_up_no_device(image, monkeypatch, steps):
    image.configure(FROM_BOOT)
    image.path(BOOT).mkdir(parents=True)
    image.cli("make-seed", "user", image.path(BOOT))
    Path("user").write_text(OTHER)
    Path("net").write_text(NETWORK)
    left = iter(range(steps))

    def rename(*paths, real=os.rename):
        if next(left, None) is None:
            raise OSError(errno.EIO, "the card was pulled")
        real(*paths)

    with monkeypatch.context() as patch:
        patch.setattr(os, "rename", rename)
        done = image.cli("make-seed", "user", image.path(BOOT), "--network-config", "net")
    image.boot()
    record = stored(image)
    found = record and record.source == "NoCloud" and (record.user_data, record.network_config)
    whole = {0: (DATA.encode(), ""), 4: (OTHER.encode(), NETWORK)}
    assert (found or None, done.code) == (whole.get(steps), int(steps < 4))


@pytest.mark.needs("mmd")
def test_an_image_with_a_desktops_leftovers_is_replaced(image):
    image.cli("make-seed", "user", "seed.img")
    run("mmd", "-i", "seed.img", "::System Volume Information", "::.Trashes", "::tiny-ci-receipts")
    assert image.cli("make-seed", "user", "seed.img").code == 0


@needs_root
@pytest.mark.parametrize(
    "make",
    [
        "mknod seed.img b 240 0", "mknod node c 1 3; ln -s node seed.img", "mkfifo seed.img",
        "echo text > seed.img", "ln -s gone seed.img", "mformat -C -f 1440 -v BOOT -i seed.img ::",
        "xorriso -as mkisofs -V DEBIAN -o seed.img user", "mkdir -p seed.img/user-data",
        "mkdir seed.img; ln -s ../user seed.img/meta-data",
        "mformat -C -f 1440 -v CIDATA -i seed.img ::; mcopy -i seed.img user ::kernel8.img",
        "xorriso -as mkisofs -V CIDATA -o seed.img user",
    ],
)  # fmt: skip
@pytest.mark.needs("ssh-keygen", "mcopy", "xorriso")
def test_what_is_no_seed_is_not_overwritten(image, make):
    run("sh", "-c", make)
    before = os.lstat("seed.img")
    assert refused(image, "user", "seed.img").count("\n") == 1
    after = os.lstat("seed.img")
    assert (after.st_ino, after.st_ctime_ns) == (before.st_ino, before.st_ctime_ns)


def test_the_user_data_is_not_overwritten(image):
    assert "is no .img or .iso" in refused(image, "user", "user")
    assert "there is no folder" in refused(image, "user", "missing/seed.img")


@pytest.mark.parametrize(("out", "package"), [("seed.img", "mtools"), ("seed.iso", "xorriso")])
def test_a_missing_tool_is_one_line(image, monkeypatch, out, package):
    monkeypatch.setenv("PATH", "/nonexistent")
    assert refused(image, "user", out).endswith(f" is not installed; install {package}\n")


@pytest.mark.needs("ssh-keygen", "mcopy", "xorriso")
def test_it_needs_no_privilege(image, work):
    for out in ("seed", *UNPACK):
        done = image.process("make-seed", work / "user", work / out, preexec_fn=without_privilege)
        assert (done.code, done.err) == (0, "")


@pytest.mark.needs("ssh-keygen", "mcopy", "xorriso")
def test_a_key_may_ask_for_its_passphrase(image, work, monkeypatch):
    monkeypatch.setenv("SSH_ASKPASS_REQUIRE", "never")
    key = new_key(work / "key", "a phrase")
    words = ("make-seed", work / "user", work / "seed", "--sign", key)
    assert image.process(*words, input="wrong\n", start_new_session=True).code == 1
    assert image.process(*words, input="a phrase\n", start_new_session=True).code == 0
    assert b"SSH SIGNATURE" in files("seed")["seed-manifest.sig"]


@pytest.mark.needs("ssh-keygen", "mcopy", "xorriso")
def test_a_key_may_be_in_an_agent(image, work, monkeypatch):
    key = new_key(work / "key")
    with subprocess.Popen(["ssh-agent", "-Ds"], stdout=subprocess.PIPE, text=True) as agent:
        try:
            monkeypatch.setenv(*agent.stdout.readline().partition(";")[0].split("="))
            run("ssh-add", key)
            key.unlink()
            assert image.cli("make-seed", "user", "seed", "--sign", "key.pub").code == 0
        finally:
            agent.terminate()
    assert b"SSH SIGNATURE" in files("seed")["seed-manifest.sig"]
