"""With /etc/cloud/allowed_signers, only a signed seed counts."""

import random
import shutil

import pytest

from tests.sources.test_seeds import BOOT, DATA, FROM_BOOT, NETWORK, OTHER, booted, seed, stored
from tests.sources.test_seeds import no_modules as no_modules
from tests.sources.test_usb import ERASE, REAPPLY, SATA, USB, lookup
from tests.sources.test_usb import disks as disks
from tests.support.image import KEY, SEED, needs_root
from tests.support.signing import SIGNERS, new_key, public, run, sign
from tiny_ci.boot import late_seed, networking
from tiny_ci.errors import Failure
from tiny_ci.host import Host
from tiny_ci.record import NONE_ID
from tiny_ci.sources import search, signatures

pytestmark = [needs_root, pytest.mark.needs("ssh-keygen")]
OLDER = "it is older than the seed in use"


@pytest.fixture
def key(image, tmp_path):
    made = new_key(tmp_path / "key")
    image.add(SIGNERS, f"fleet {public(made)}")
    return made


@pytest.fixture
def signed(image, key):
    def write(instance_id, year=2030, user=DATA, folder=BOOT, meta=""):
        seed(image, f"instance-id: {instance_id}\n{meta}", user, folder)
        sign(image.path(folder), key, year)
        return image.path(folder)

    return write


def refused_at_first(image, why):
    result = image.boot()
    assert [text for text in result.errors if why in text], result.out
    assert not stored(image) or stored(image).instance_id == NONE_ID
    assert image.cli("status").code == 1


def refused_later(image, why):
    """The machine stays as it is, whatever reads the seed."""
    before = vars(stored(image))
    result = image.boot()
    assert result.errors == []
    assert why in image.cli("status", "--long").out
    networking.read_again(image.run(), online=True)  # as hotplug does
    assert vars(stored(image)) == before
    return result


def pull(image, disks):
    for path in ("/dev", "/media"):
        shutil.rmtree(image.path(path))
    for link in image.path("/sys/dev/block").iterdir():
        link.unlink()
    disks.mounts, disks.labels = {}, {}


def swap(folder, one, other):
    texts = (folder / one).read_bytes(), (folder / other).read_bytes()
    (folder / other).write_bytes(texts[0])
    (folder / one).write_bytes(texts[1])


def redate(folder):
    manifest = folder / "seed-manifest"
    manifest.write_text(manifest.read_text().replace("time 2030", "time 2040"))


TAMPERING = {
    "user-data was changed": lambda at: (at / "user-data").write_text(OTHER),
    "meta-data was changed": lambda at: (at / "meta-data").write_text("instance-id: new\n"),
    "user-data was changed after": lambda at: (at / "user-data").write_text(""),
    "vendor-data was added": lambda at: (at / "vendor-data").write_text(OTHER),
    "vendor-data was added after": lambda at: (at / "vendor-data").write_text(""),
    "network-config was signed, but is missing": lambda at: (at / "network-config").unlink(),
    "user-data was signed, but is missing": lambda at: (at / "user-data").unlink(),
    "changed after the signing": lambda at: swap(at, "user-data", "network-config"),
    "it is not signed": lambda at: (at / "seed-manifest.sig").unlink(),
    "its signature is not valid": redate,
    "its signature is not valid;": lambda at: (at / "seed-manifest.sig").write_text("junk"),
    "seed-manifest:1: not a line": lambda at: (at / "seed-manifest").write_bytes(b"\xff\0"),
    "a file cannot be read": lambda at: (at / "vendor-data").mkdir(),
}


@pytest.mark.parametrize("why", TAMPERING)
def test_any_change_makes_the_whole_seed_count_for_nothing(image, signed, why):
    image.configure(FROM_BOOT + REAPPLY)
    image.add(f"{BOOT}/network-config", NETWORK)
    folder = signed("own", meta=f"public-keys: {KEY}\n")
    assert booted(image).public_keys == [KEY]
    TAMPERING[why](folder)
    assert refused_later(image, why).warnings
    assert why in image.cli("plan").err
    image.cli("clean")
    refused_at_first(image, why)
    assert stored(image).public_keys == []


def test_a_desktops_junk_is_no_part_of_the_seed(image, signed):
    image.configure(FROM_BOOT)
    signed("own")
    for name in ("._user-data", ".Trashes/x", "System Volume Information/x", "tiny-ci-receipts/x"):
        image.add(f"{BOOT}/{name}", "junk")
    assert booted(image).user_data == DATA.encode()


def test_the_bytes_that_were_verified_are_used(image, signed, monkeypatch):
    image.configure(FROM_BOOT)
    folder, check = signed("own"), signatures.check_files

    def check_and_swap(*arguments):
        check(*arguments)
        (folder / "user-data").write_text(OTHER)

    monkeypatch.setattr(signatures, "check_files", check_and_swap)
    image.cli("init", "--local")
    assert stored(image).user_data == DATA.encode()


@pytest.mark.parametrize("where", ["boot partition", "stick"])
def test_a_quiet_reboot_verifies_nothing(image, disks, signed, monkeypatch, where):
    image.configure(FROM_BOOT if where == "boot partition" else "")
    signed("own", folder=BOOT if where == "boot partition" else disks.cidata("sdb", USB, ""))
    before = vars(booted(image))
    monkeypatch.setattr(search, "search", None)
    monkeypatch.setattr(signatures, "verify", None)
    result = image.boot()
    assert (result.problems, vars(stored(image))) == ([], before)
    assert "passed over" not in result.out


@pytest.mark.parametrize(
    ("signers", "why"),
    [
        ("", "lists no key"),
        ("# fleet {key}", "lists no key"),
        ("fleet ssh-ed25519 junk\n", "allowed_signers:1: invalid key"),
        ("{key}", "allowed_signers:1: invalid key"),
        (f"fleet {KEY}", "the key that signed it is not in"),
        ('fleet namespaces="git" {key}', "not permitted for use in signature namespace"),
        ('fleet valid-before="20291231" {key}', "key has expired"),
        ('fleet valid-after="20310101" {key}', "key is not yet valid"),
        ("folder", "cannot be read"),
        ("broken link", "cannot be read"),
    ],
)
def test_signers_that_do_not_fit_refuse_and_say_why(image, signed, key, signers, why):
    image.configure(FROM_BOOT)
    signed("own")
    image.path(SIGNERS).unlink()
    if signers == "folder":
        image.path(SIGNERS).mkdir()
    elif signers == "broken link":
        image.path(SIGNERS).symlink_to("gone")
    else:
        image.add(SIGNERS, signers.format(key=public(key)))
    refused_at_first(image, why)


@pytest.mark.parametrize(
    ("signers", "year"),
    [
        (f"\ufeff# ours\r\nold {KEY}\r\n\r\na@b,c@d {{key}}", 2030),
        ('* namespaces="tiny-ci-seed" {key}', 2030),
        ('fleet valid-after="20010101",valid-before="20020101" {key}', 2001),
        ('fleet valid-after="20900131120000" {key}', 2090),
    ],
)
def test_a_key_counts_at_the_seeds_own_time(image, signed, key, signers, year, monkeypatch):
    monkeypatch.setenv("TZ", "Pacific/Honolulu")
    image.configure(FROM_BOOT)
    image.add(SIGNERS, signers.format(key=public(key)))
    signed("own", year)
    assert booted(image).instance_id == "own"


def test_a_certificate_of_an_allowed_authority_counts(image, key, tmp_path):
    image.configure(FROM_BOOT)
    image.add(SIGNERS, f"*@fleet cert-authority {public(key)}")
    own = new_key(tmp_path / "own")
    run("ssh-keygen", "-s", key, "-I", "x", "-n", "ann@fleet", "-V", "20300101:20300301", own)
    seed(image, "instance-id: own\n", folder=BOOT)
    sign(image.path(BOOT), tmp_path / "own-cert.pub", 2031)
    refused_at_first(image, "is passed over")
    sign(image.path(BOOT), tmp_path / "own-cert.pub", 2030)
    assert booted(image).instance_id == "own"


def test_a_signature_for_another_purpose_is_refused(image, signed, key):
    image.configure(FROM_BOOT)
    sign(signed("own"), key, namespace="file")
    refused_at_first(image, "namespace")


def test_a_missing_ssh_keygen_refuses(image, signed, monkeypatch):
    image.configure(FROM_BOOT)
    signed("own")
    monkeypatch.setattr(Host, "has_tool", lambda *_: False)
    refused_at_first(image, "ssh-keygen is not installed")


def open_door(image, disks, monkeypatch, door):
    if door in ("stick", "disc"):
        disks.cidata("sdb", USB if door == "stick" else SATA, "other")
    elif door == "config-2":
        disks.config_drive("sr0", SATA)
    elif door == "/config-drive":
        image.add("/config-drive/openstack/latest/meta_data.json", '{"uuid": "other"}')
    elif door in ("network-config", "vendor-data"):
        image.add(f"{disks.add('sdb', SATA, '/media/sdb', 'cidata')}/{door}", NETWORK)
    elif door.startswith("ds="):
        seed(image, "instance-id: other\n", OTHER, "/mnt")
        monkeypatch.setenv("DEBUG_PROC_CMDLINE", door)
    elif door == "linked folder":
        seed(image, "instance-id: other\n", OTHER, BOOT)
        disks.link(f"{SEED}-net", BOOT)
    elif door == "linked file":
        image.add(f"{BOOT}/user-data", OTHER)
        disks.link(f"{SEED}-net/user-data", f"{BOOT}/user-data")
    else:
        seed(image, "instance-id: other\n", OTHER, disks.add("sdb", SATA, f"{SEED}-net"))


@pytest.mark.parametrize(
    "door",
    [
        "stick", "disc", "config-2", "/config-drive", "network-config", "vendor-data",
        "ds=nocloud;s=/mnt/", "ds=nocloud;i=other;public-keys=x", "linked folder", "linked file",
        "mounted folder",
    ],
)  # fmt: skip
def test_no_other_door_is_open(image, disks, signed, monkeypatch, door):
    image.configure(REAPPLY)
    signed("own", folder=disks.cidata("sdb", USB, ""))
    booted(image)
    pull(image, disks)
    open_door(image, disks, monkeypatch, door)
    refused_later(image, "is passed over")
    image.cli("clean")
    refused_at_first(image, "is passed over")


def test_the_kernels_cloud_config_url_is_not_fetched(image, key, serve, monkeypatch):
    web = serve({"/": OTHER})
    monkeypatch.setenv("DEBUG_PROC_CMDLINE", f"cloud-config-url={web.url}/")
    seed(image, "instance-id: own\n")
    assert "cloud-config-url is ignored" in image.boot().warnings[0]
    assert web.requests == []


def test_a_signed_seed_includes_nothing(image, signed):
    image.configure(FROM_BOOT)
    image.add(f"{BOOT}/more", OTHER)
    signed("own", user=f"#include\nfile://{BOOT}/more\n")
    assert "signature does not cover it" in image.boot().errors[0]
    assert "final_message" not in image.run().config


def test_the_images_own_seed_needs_no_signature(image, disks, signed):
    seed(image, "instance-id: image\nlocal-hostname: image\n")
    disks.cidata("sdb", USB, "stranger")
    assert "it is not signed" in image.boot().warnings[0]
    assert (stored(image).instance_id, stored(image).public_keys) == ("image", [])
    assert refused_later(image, "it is not signed").problems == []
    signed("own", user=OTHER, folder="/media/sdb", meta="local-hostname: own\n")
    record = booted(image)
    assert (record.instance_id, record.hostname, record.user_data) == ("own", "own", OTHER.encode())
    pull(image, disks)
    assert vars(booted(image)) == vars(record)


@pytest.mark.parametrize("giver", ["card", "kernel line", "kernel line alone", "seed directory"])
def test_an_image_that_gains_signers_keeps_its_instance(image, key, signed, monkeypatch, giver):
    image.path(SIGNERS).unlink()
    image.configure(FROM_BOOT)
    meta = {"card": "instance-id: own\nlocal-hostname: pi\n", "kernel line alone": "{}"}
    seed(image, meta.get(giver, "instance-id: card\n"), folder=BOOT)
    if giver == "seed directory":
        seed(image, "instance-id: own\nlocal-hostname: pi\n", "")
    elif giver != "card":
        monkeypatch.setenv("DEBUG_PROC_CMDLINE", "ds=nocloud;i=own;h=pi")
    before = vars(booted(image))
    image.add(SIGNERS, f"fleet {public(key)}")
    assert vars(booted(image)) == before
    is_named = "and not instance-id, local-hostname" in image.cli("status", "--long").out
    assert is_named == giver.startswith("kernel line")
    for year in (2030, 2031):
        sign(image.path(BOOT), key, year)
        assert (booted(image).instance_id, stored(image).hostname) == ("own", "pi")
    signed("new", 2032, OTHER)
    assert (booted(image).instance_id, stored(image).user_data) == ("new", OTHER.encode())


@pytest.mark.parametrize("line", ["", "ds=nocloud", "ds=nocloud;i=other"])
@pytest.mark.parametrize("giver", ["own", "stick"])
def test_the_kernels_line_makes_no_new_instance(
    image, disks, key, signed, monkeypatch, giver, line
):
    image.path(SIGNERS).unlink()
    seed(image, "instance-id: image\n")
    monkeypatch.setenv("DEBUG_PROC_CMDLINE", "ds=nocloud;i=own")
    booted(image)
    image.add(SIGNERS, f"fleet {public(key)}")
    if giver == "stick":
        signed("stick", folder=disks.cidata("sdb", USB, ""))
        booted(image)
        pull(image, disks)
    monkeypatch.setenv("DEBUG_PROC_CMDLINE", line)
    assert booted(image).instance_id == giver


def test_a_strangers_stick_holds_back_no_change_of_the_images_seed(image, disks, key):
    seed(image, "instance-id: one\n")
    booted(image)
    disks.cidata("sdb", USB, "stranger")
    seed(image, "instance-id: two\n")
    assert booted(image).instance_id == "two"


@pytest.mark.parametrize("factory", ["seedfrom", "partition", "seed directory"])
def test_a_root_without_signers_keeps_a_signed_sticks_instance(image, disks, signed, factory):
    folder = factory_seed(image, disks, signed, factory)
    signed("stick", 2032, OTHER, disks.cidata("sdb", USB, ""))
    before = vars(booted(image))
    image.path(SIGNERS).unlink()
    assert vars(booted(image)) == before
    shutil.rmtree(image.path("/media/sdb"))
    assert vars(booted(image)) == before
    seed(image, "instance-id: new\n", folder=folder)
    assert booted(image).instance_id == "new"


def factory_seed(image, disks, signed, kind):
    image.configure(FROM_BOOT if kind == "seedfrom" else "")
    if kind == "partition":
        disks.add("sda/sda1", SATA, BOOT, "CIDATA")
    signed("card", 2030, folder=(folder := SEED if kind == "seed directory" else BOOT))
    assert booted(image).instance_id == "card"
    return folder


@pytest.mark.parametrize("factory", ["seedfrom", "partition"])
def test_a_reset_without_a_login_goes_back_to_the_card_alone(image, disks, signed, factory):
    factory_seed(image, disks, signed, factory)
    signed("stick", 2032, OTHER, stick := disks.cidata("sdb", USB, ""))
    assert booted(image).instance_id == "stick"
    signed("old stick", 2031, OTHER, stick)
    image.add(f"{BOOT}/tiny-ci-reset")
    assert (booted(image).instance_id, image.read(f"{BOOT}/tiny-ci-reset")) == ("card", None)
    refused_later(image, "older than a seed that this device has used")
    signed("stick", 2032, OTHER, stick)
    assert booted(image).instance_id == "stick"


@pytest.mark.parametrize("way_out", [("clean",), ("reset", "--yes")])
@pytest.mark.parametrize("place", ["card", "card, by the kernel's line", "disc", "stick"])
def test_a_reset_without_a_login_lets_no_old_seed_in(
    image, disks, signed, monkeypatch, place, way_out
):
    image.configure(FROM_BOOT)
    signed("new", 2032)
    booted(image)
    image.add(f"{BOOT}/tiny-ci-reset")
    booted(image)
    signed("old", 2031, OTHER)
    if "card" not in place:
        signed("old", 2031, OTHER, disks.cidata("sdb", USB if place == "stick" else SATA, ""))
    if "line" in place:
        monkeypatch.setenv("DEBUG_PROC_CMDLINE", "tiny-ci.reset")
    else:
        image.add(f"{BOOT}/tiny-ci-reset")
    assert "waits for a seed" in refused_later(image, OLDER).warnings[0]
    assert image.cli(*way_out).code == 0
    assert booted(image).instance_id == "old"


@pytest.mark.parametrize("is_rotated", [True, False])
def test_a_reset_without_a_login_keeps_the_signers_that_a_seed_wrote(
    image, signed, tmp_path, is_rotated
):
    image.configure(FROM_BOOT + "cloud_init_modules: [write_files]")
    line = f"fleet {public(new := new_key(tmp_path / 'new')).strip()}"
    signed("own", user=f"#cloud-config\nwrite_files: [{{path: {SIGNERS}, content: {line}}}]\n")
    if not is_rotated:
        image.path(SIGNERS).unlink()
    of_image = image.read(SIGNERS)
    booted(image)
    signed("stranger", 2031, OTHER)
    image.add(f"{BOOT}/tiny-ci-reset")
    assert "waits for a seed" in refused_later(image, "the key that signed it is not").warnings[-1]
    seed(image, "instance-id: own\n", folder=BOOT)
    sign(image.path(BOOT), new, 2032)
    assert f"reset: kept: {SIGNERS}" in image.boot().out
    assert (stored(image).user_data, image.read(SIGNERS)) == (DATA.encode(), line)
    assert image.cli("reset", "--yes", "--force").code == 0
    assert image.read(SIGNERS) == of_image


def test_a_strangers_stick_hides_no_signed_seed(image, disks, signed):
    image.configure(FROM_BOOT)
    signed("own")
    image.path(f"{disks.add('sdb', USB, '/media/sdb', 'cidata')}/meta-data").mkdir(parents=True)
    assert booted(image).instance_id == "own"


@pytest.mark.parametrize("setting", ["", REAPPLY])
@pytest.mark.parametrize("old_id", ["one", "two"])
def test_an_older_stick_is_refused_until_clean(image, disks, signed, setting, old_id):
    image.configure(setting)
    signed("one", 2030, folder=disks.cidata("sdb", USB, ""))
    booted(image)
    signed("two", 2032, OTHER, "/media/sdb")
    assert booted(image).instance_id == "two"
    pull(image, disks)
    booted(image)
    signed(old_id, 2031, folder=disks.cidata("sdb", USB, ""))
    assert refused_later(image, OLDER).problems == []
    image.add("/var/lib/cloud/instances/two/record.json", "")  # as after a power cut
    assert OLDER in image.boot().out
    assert stored(image).instance_id == "two"
    image.cli("clean")
    assert (booted(image).instance_id, stored(image).user_data) == (old_id, DATA.encode())


def test_a_newer_stick_replaces_the_boot_partitions_seed(image, disks, signed):
    image.configure(FROM_BOOT)
    image.add(f"{BOOT}/network-config", NETWORK)
    signed("card", 2031, meta=f"public-keys: {KEY}\n")
    signed("old", 2030, folder=disks.cidata("sdb", USB, ""))
    assert booted(image).instance_id == "card"
    signed("stick", 2032, OTHER, "/media/sdb")
    record = booted(image)
    assert (record.instance_id, record.public_keys, record.network_config) == ("stick", [], "")
    pull(image, disks)
    assert refused_later(image, OLDER).problems == []
    signed("card-2", 2033)
    assert booted(image).instance_id == "card-2"


def test_reset_goes_back_to_the_boot_partitions_older_seed(image, disks, signed):
    image.configure(FROM_BOOT)
    signed("card", 2030)
    signed("stick", 2031, folder=disks.cidata("sdb", USB, ""))
    assert booted(image).instance_id == "stick"
    pull(image, disks)
    done = image.cli("reset", "--yes")
    assert done.code == 0, done.err
    assert booted(image).instance_id == "card"


def test_a_newer_seed_with_the_same_id_is_followed_whole(image, signed):
    image.configure(FROM_BOOT + REAPPLY)
    image.add(f"{BOOT}/network-config", NETWORK)
    signed("own")
    assert booted(image).network_config == NETWORK
    image.path(f"{BOOT}/network-config").unlink()
    signed("own", 2031, OTHER)
    assert (booted(image).user_data, stored(image).network_config) == (OTHER.encode(), "")


def test_trust_holds_against_a_signed_stick(image, disks, signed):
    image.configure("manual_cache_clean: true")
    signed("one", folder=disks.cidata("sdb", USB, ""))
    booted(image)
    signed("two", 2031, folder="/media/sdb")
    refused_later(image, "manual_cache_clean is set")


def test_what_a_signed_seed_names_must_be_signed_too(image, disks, signed):
    stick = signed("own", 2035, "", disks.cidata("sdb", USB, ""), f"seedfrom: {BOOT}\n")
    seed(image, "", OTHER, BOOT)
    refused_at_first(image, f"{BOOT} is passed over: it is not signed")
    signed("", 2031, OTHER)
    assert (booted(image).instance_id, stored(image).user_data) == ("own", OTHER.encode())
    signed("", 2030)
    refused_later(image, OLDER)
    signed("", 2040)
    assert booted(image).user_data == DATA.encode()
    shutil.copytree(signed("", 2039, OTHER), stick, dirs_exist_ok=True)
    refused_later(image, OLDER)


def test_a_servers_seed_is_verified(image, signed, serve, monkeypatch):
    folder = signed("own", 2031, folder="/srv")
    web = serve(lambda asked: image.read(f"/srv{asked.path}"))
    image.configure(f"datasource: {{NoCloud: {{seedfrom: '{web.url}/', max_wait: 0}}}}")
    monkeypatch.setattr("tiny_ci.sources.Lookup.require_network", lambda _: None)
    assert booted(image).user_data == DATA.encode()
    assert web.paths.count("/user-data") == 1
    signed("old", 2030, folder="/srv")
    refused_later(image, OLDER)
    signed("new", 2032, folder="/srv")
    image.add("/srv/vendor-data", OTHER)
    refused_later(image, "vendor-data was added")
    (folder / "seed-manifest.sig").unlink()
    image.cli("clean")
    refused_at_first(image, "it is not signed")


@pytest.mark.parametrize("setting", ["", ", reapply: true"])
@pytest.mark.parametrize("bus", [USB, SATA])
def test_an_erased_seed_leaves_no_digest_and_no_error(image, disks, signed, setting, bus):
    image.configure(ERASE.replace("true", f"true{setting}"))
    folder = signed("own", folder=disks.cidata("sdb", bus, ""))
    before = vars(booted(image))
    assert [file.name for file in folder.glob("*[at]") if file.read_bytes()] == ["meta-data"]
    assert vars(booted(image)) == before
    assert "error" not in image.cli("plan").err
    image.add("/media/sdb/user-data", OTHER)
    assert refused_later(image, "its signature is erased").problems == []


@pytest.mark.parametrize(("year", "restarts"), [(None, False), (2029, False), (2031, True)])
def test_only_a_newer_late_stick_has_the_stages_run_again(
    image, disks, signed, monkeypatch, year, restarts
):
    image.configure(FROM_BOOT)
    signed("own")
    booted(image)
    stick = disks.cidata("sdb", USB, "late")
    if year:
        signed("late", year, folder=stick)
    monkeypatch.setattr(late_seed, "_is_masked", lambda *_: False)
    late_seed.pick_up(host := Host(str(image.root)))
    assert any("systemctl restart" in change.subject for change in host.changes) == restarts
    if not restarts:
        status = image.cli("status", "--long")
        assert (status.code, "/dev/sdb is passed over" in status.out) == (0, True)


def test_a_late_unsigned_stick_is_an_error_on_a_new_machine(image, disks, key):
    image.boot()
    disks.cidata("sdb", USB, "late")
    late_seed.pick_up(host := Host(str(image.root)))
    status = image.cli("status", "--long")
    assert (status.code, "it is not signed" in status.out, stored(image)) == (1, True, None)
    assert not any("systemctl" in change.subject for change in host.changes)


def test_no_damaged_manifest_passes_or_crashes(image, signed):
    folder, chance = signed("own"), random.Random(17)
    whole = (folder / "seed-manifest").read_bytes()
    files = {name: (folder / name).read_bytes() for name in ("meta-data", "user-data")}
    assert signatures.parse(whole.replace(b"\n", b"\r\n").replace(b"  ", b" *")) == (
        "2030-01-31T12:00:00.000000000Z", signatures.parse(signatures.manifest(files))[1],
    )  # fmt: skip
    for _ in range(300):
        at = chance.randrange(whole.index(b"\n"), len(whole) - 1)
        with pytest.raises(Failure):
            damaged = whole[:at] + chance.choice([b"", b"\xff", b"\0", b"g"]) + whole[at + 1 :]
            signatures.check_files(signatures.parse(damaged)[1], files)


def test_without_signers_a_signature_opens_nothing(image, disks, signed):
    signed("one", folder=disks.cidata("sdb", USB, ""))
    image.path(SIGNERS).unlink()
    booted(image)
    signed("two", 2031, folder="/media/sdb")
    refused_later(image, "a USB disk changes no machine")
    assert not lookup(image).needs_signature
