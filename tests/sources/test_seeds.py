import json
import os
import random
import shutil

import pytest

from tests.support import clouds
from tests.support.image import KEY, SEED
from tiny_ci import sources
from tiny_ci.boot import identity, networking
from tiny_ci.engine.machine import open_machine
from tiny_ci.errors import Failure
from tiny_ci.host import Host
from tiny_ci.host.storage import seed_disks

BOOT = "/boot/firmware"
FROM_BOOT = f"datasource: {{NoCloud: {{seedfrom: 'file://{BOOT}/'}}}}\n"
DATA = "#cloud-config\nfinal_message: one\n"
OTHER = "#cloud-config\nfinal_message: two\n"
NETWORK = "version: 2\nethernets: {eth0: {dhcp4: true}}\n"


@pytest.fixture(autouse=True)
def no_modules(image):
    lists = "".join(f"cloud_{stage}_modules: []\n" for stage in ("init", "config", "final"))
    image.configure(lists + "network: {config: disabled}", "10-lists.cfg")


def stored(image):
    known = image.run().machine.known
    return known and known.record


def edited(image):
    machine, instance, *_ = image.run()
    return sources.edited(identity.lookup(machine, instance, online=False), instance.record)


def seed(image, meta, user=DATA, folder=SEED):
    image.add(f"{folder}/meta-data", meta)
    image.add(f"{folder}/user-data", user)


def booted(image):
    assert image.boot().problems == []
    return stored(image)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("key", ["instance-id", "instance_id"])
def test_meta_data_is_read_as_people_save_it(image, encoding, key):
    seed(image, f"{key}: 010\r\nlocal-hostname: 1234\r\n".encode(encoding))
    record = booted(image)
    assert (record.instance_id, record.hostname) == ("010", "1234")
    assert image.read("/run/cloud-init/cloud.cfg") == "datasource_list: [ NoCloud, None ]\n"


@pytest.mark.parametrize(
    "keys",
    [f"{KEY}\n\nb c\n", [KEY, "b c"], {"x": KEY, "y": ["b c", ""]}, [{"openssh-key": KEY}, "b c"]],
)
def test_public_keys_come_in_every_form(image, keys):
    seed(image, json.dumps({"public-keys": keys}))
    assert booted(image).public_keys == [KEY, "b c"]


@pytest.mark.parametrize("line", ["local-hostname: two words", "a: b: c", "public-keys: [a"])
def test_a_mistake_in_meta_data_names_its_line_and_spares_the_user_data(image, line):
    seed(image, f"instance-id: i-1\n{line}")
    (error,) = image.boot().errors
    assert error.startswith((f"{SEED}/meta-data:2: ", f"{SEED}/meta-data:3: not valid YAML"))
    assert stored(image).user_data == DATA.encode()


def test_the_first_input_gives_meta_data_and_the_last_gives_user_data(image):
    image.add("/proc/cmdline", 'quiet "ds=nocloud;i=i-line;s=/srv/seed"')
    seed(image, "instance-id: i-dir\nlocal-hostname: dir\n")
    image.add(f"{SEED}/vendor-data", DATA)
    seed(image, "local-hostname: far\nregion: north\n", OTHER, "/srv/seed")
    record = booted(image)
    assert (record.instance_id, record.hostname, record.region) == ("i-line", "dir", "north")
    assert (record.user_data, record.vendor_data) == (OTHER.encode(), [])


@pytest.mark.parametrize("meta", [{"instance-id": "i-7"}, "instance-id: i-7"])
def test_a_seed_may_be_inline(image, meta):
    inline = {"meta-data": meta, "user-data": DATA, "network-config": {"version": 2}}
    image.configure(json.dumps({"datasource": {"NoCloud": inline}}))
    record = booted(image)
    assert (record.instance_id, record.user_data) == ("i-7", DATA.encode())
    assert (json.loads(record.network_config), edited(image)) == ({"version": 2}, False)


def test_none_takes_its_data_from_the_config(image):
    own = {"userdata_raw": DATA, "metadata": {"local-hostname": "bare"}}
    image.configure(json.dumps({"datasource_list": ["None"], "datasource": {"None": own}}))
    record = booted(image)
    assert (record.source, record.hostname, record.user_data) == ("None", "bare", DATA.encode())


def test_a_missing_user_data_file_is_named(image):
    image.add(f"{SEED}/meta-data", DATA)
    assert "has no user-data" in image.boot().warnings[0]


@pytest.mark.parametrize(("folder", "config"), [(SEED, ""), (BOOT, FROM_BOOT)])
def test_a_seed_needs_no_meta_data(image, folder, config):
    image.add(f"{folder}/user-data", DATA)
    image.configure(config)

    for _ in range(2):
        assert image.boot().problems == []
        assert (stored(image).instance_id, stored(image).user_data) == ("nocloud", DATA.encode())


def test_a_seed_that_loses_its_meta_data_is_no_new_instance(image):
    seed(image, "instance-id: i-1\n")
    image.boot()
    image.path(f"{SEED}/meta-data").unlink()

    assert image.boot().warnings
    assert stored(image).instance_id == "i-1"


def test_a_new_id_is_a_new_instance_unless_the_cache_is_trusted(image):
    for name in ("i-10", "i-1"):
        seed(image, f"instance-id: {name}\n")
        assert booted(image).instance_id == name
    image.configure("manual_cache_clean: true")
    seed(image, "instance-id: i-3\n")
    assert booted(image).instance_id == "i-1"


def test_a_machine_whose_seed_is_gone_keeps_its_identity(image):
    image.add("/proc/cmdline", "ds=nocloud")
    seed(image, "instance-id: i-1\n")
    before = vars(booted(image))
    shutil.rmtree(image.path(SEED))
    assert vars(booted(image)) == before
    assert not edited(image)


@pytest.mark.parametrize("folder", [SEED, BOOT])
def test_meta_data_cut_short_is_not_a_new_instance(image, folder):
    meta = b"# mine\nlocal-hostname: a\ninstance-id: i-123\n"
    image.configure(FROM_BOOT * (folder == BOOT))
    seed(image, meta, folder=folder)
    booted(image)
    for cut in [*(meta[:end] for end in (0, 4, 12, 25, 30, 37, 38, 41, 42)), b"\0" * len(meta)]:
        image.add(f"{folder}/meta-data", cut)
        result = image.boot()
        assert (stored(image).instance_id, result.errors) == ("i-123", [])
        assert f"{folder}/meta-data" in result.warnings[0]


def test_mangled_meta_data_never_gives_an_internal_error(image):
    chance = random.Random(6)
    keys = ["instance-id", "public-keys", "placement", "block-device-mapping", "launch-index"]
    keys += ["local-hostname", "seedfrom", "dsmode", "cloud-name"]
    values = [None, 7, True, "", "a\nb", [], [[None]], {"a": {"b": 1}}]
    for _ in range(80):
        seed(image, json.dumps({key: chance.choice(values) for key in chance.sample(keys, 3)}))
        machine = open_machine(Host(str(image.root), dry=True))
        identity.identify(machine, online=False)
        assert not [text for _, text in machine.report.problems if "internal" in text]


def test_an_edited_seed_directory_counts_only_with_reapply(image):
    seed(image, "instance-id: i-1\n")
    booted(image)
    assert not edited(image)
    for meta in ("instance-id: i-1\n", "instance-id: i-1\n# touched\n"):
        seed(image, meta, OTHER)
        assert (booted(image).user_data, edited(image)) == (DATA.encode(), True)
    image.configure("tiny_ci: {reapply: true}")
    assert (booted(image).user_data, edited(image)) == (OTHER.encode(), False)


def test_a_seed_on_the_boot_partition_is_read_again_when_edited(image):
    image.configure(FROM_BOOT)
    seed(image, "instance-id: i-1\n", folder=BOOT)
    booted(image)
    image.add(f"{BOOT}/user-data", OTHER)
    assert edited(image)
    assert booted(image).user_data == OTHER.encode()


@pytest.mark.parametrize("folder", [SEED, BOOT])
def test_an_erased_seed_lives_on_in_the_record(image, folder):
    image.configure(FROM_BOOT * (folder == BOOT) + "tiny_ci: {erase_seed: true, reapply: true}")
    seed(image, "instance-id: i-1\n", folder=folder)
    image.add(f"{folder}/network-config", NETWORK)
    booted(image)
    assert image.read(f"{folder}/user-data") == image.read(f"{folder}/network-config") == ""
    assert not edited(image)
    image.add(f"{folder}/meta-data", "instance-id: i-1\nlocal-hostname: other\n")
    record = booted(image)
    assert (record.user_data, record.network_config) == (DATA.encode(), NETWORK)
    image.add(f"{folder}/user-data", OTHER)
    assert (booted(image).user_data, image.read(f"{folder}/user-data")) == (OTHER.encode(), "")
    image.add("/var/lib/cloud/instances/i-1/record.json", "")
    assert booted(image).user_data == OTHER.encode()


def test_a_seed_that_is_copied_back_is_erased_again(image):
    image.configure("tiny_ci: {erase_seed: true}")
    image.boot("hostname: a")
    assert image.boot().notices == []

    again = image.boot("hostname: a")

    assert (again.problems, image.read(f"{SEED}/user-data")) == ([], "")


def test_a_seed_is_not_erased_after_an_error_or_before_it_is_stored(image):
    image.configure("tiny_ci: {erase_seed: true}")
    seed(image, "instance-id: i-1\n", "#cloud-config\na: [\n")
    for _ in range(2):
        assert image.boot().errors
        assert image.read(f"{SEED}/user-data")
    image.configure("")
    seed(image, "instance-id: i-2\n")
    booted(image)
    image.configure("tiny_ci: {erase_seed: true}")
    image.add(f"{SEED}/user-data", OTHER)
    booted(image)
    assert image.read(f"{SEED}/user-data") == OTHER


def test_a_config_drive_gives_its_files_once(image):
    top, cloud = "/var/lib/cloud/seed/config_drive", clouds.OpenStack(DATA)
    meta = json.loads(cloud.files.pop(cloud.meta_path))
    meta["files"] = [{"path": "/etc/given", "content_path": "/content/0000"}]
    cloud.files.update({cloud.meta_path: json.dumps(meta), "/openstack/content/0000": "given"})
    del cloud.files["/openstack"]
    for path, text in cloud.files.items():
        image.add(top + path, text)
    record = booted(image)
    assert (record.instance_id, record.cloud_id) == (clouds.UUID, "configdrive")
    assert (record.public_keys, record.user_data) == ([KEY], DATA.encode())
    assert (image.read("/etc/given"), image.mode("/etc/given")) == ("given", 0o660)
    image.add("/etc/given", "changed")
    assert not edited(image)
    image.add(top + cloud.user_data_path, OTHER)
    assert edited(image)
    assert (booted(image).user_data, image.read("/etc/given")) == (OTHER.encode(), "changed")


def test_confirming_a_seed_directory_imports_nothing_heavy(image):
    seed(image, "instance-id: i-1\n")
    booted(image)
    check = (
        "from tiny_ci import host\nfrom tiny_ci.boot import identity\n"
        "from tiny_ci.engine import machine\n"
        "run = machine.open_machine(host.Host(sys.argv[2]))\n"
        "before = set(sys.modules)\n"
        "identity.identify(run, online=False)\n"
        "print(*sorted(set(sys.modules) - before)); sys.exit()"
    )
    imported = set(image.process(before=check).out.split())
    assert imported - {"tiny_ci.config.text"} == {
        "tiny_ci.sources.nocloud",
        "tiny_ci.sources.nocloud_seeds",
    }


def test_a_mounted_seed_disk_is_read_where_all_of_it_is_mounted(image):
    image.add("/dev/sda1")  # a plain file's device number is 0:0
    image.add(
        "/proc/self/mountinfo",
        "20 1 8:2 / / rw - ext4 /dev/sda2 rw\n"
        "21 20 0:0 /overlays /srv/bound rw shared:1 - vfat /dev/sda1 rw\n"
        "22 20 0:0 / /media/my\\040card\\0111 rw shared:1 - vfat /dev/sda1 rw\n",
    )
    with seed_disks.Mounted(Host(str(image.root)), "/dev/sda1") as top:
        assert top == "/media/my card\t1"


def test_an_unknown_setting_is_named(image):
    image.configure("datasource:\n  NoCloud:\n    seed_from: /srv\n")
    seed(image, "instance-id: i-1\n")
    assert any("50-test.cfg:3: datasource.NoCloud.seed_from" in n for n in image.boot().notices)


def test_a_huge_seed_is_refused_without_being_read_whole(image):
    seed(image, "instance-id: i-1\n")
    os.truncate(image.path(f"{SEED}/user-data"), 1 << 40)
    assert "limit" in image.boot().errors[0]


@pytest.mark.parametrize(
    ("setting", "meta", "named"),
    [
        ("", "dsmode: local\n", f"{SEED}/meta-data:2: dsmode"),
        ("datasource: {nocloud: {seedfrom: /srv}}", "", "50-test.cfg:1: datasource.nocloud"),
        ("datasource: {None: {user_data: a}}", "", "datasource.None.user_data"),
    ],
)
def test_a_setting_that_has_no_effect_is_named(image, setting, meta, named):
    image.configure(setting)
    seed(image, f"instance-id: i-1\n{meta}")
    result = image.boot()
    assert (result.problems, [named in notice for notice in result.notices]) == ([], [True])


def add_config_drive(image, **more):
    path = "/config-drive/openstack/latest/meta_data.json"
    image.add(path, json.dumps({"uuid": clouds.UUID, **more}))


def test_a_config_drives_dsmode_is_named(image):
    add_config_drive(image, meta={"dsmode": "local"})
    assert any("dsmode: is taken as `net`" in notice for notice in image.boot().notices)


def break_seed(image):
    image.path(f"{SEED}/meta-data").unlink()
    image.path(f"{SEED}/meta-data").symlink_to("meta-data")


def test_a_source_that_cannot_be_probed_does_not_hide_the_next(image):
    seed(image, "instance-id: i-1\n")
    break_seed(image)
    add_config_drive(image)
    assert "NoCloud cannot be looked for" in image.boot().warnings[0]
    assert stored(image).instance_id == clouds.UUID
    assert image.cli("detect").code == 0


def test_a_known_machine_keeps_its_instance_when_its_source_cannot_be_probed(image):
    seed(image, "instance-id: i-1\n")
    booted(image)
    break_seed(image)
    add_config_drive(image)
    image.path(sources.DETECTION_FILE).mkdir()
    result = image.boot()
    assert (result.errors, image.read(identity.CONFIRMED)) == ([], "i-1\n")
    assert any("NoCloud cannot be looked for" in warning for warning in result.warnings)


def test_a_proof_that_cannot_be_understood_confirms_nothing(image):
    seed(image, "instance-id: i-1\n")
    record = booted(image)
    record.proof["dmi"] = []
    lookup = identity.lookup(*image.run()[:2], online=False)
    assert not sources.confirm(lookup, record)


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("/etc/cloud/cloud.cfg.d/90-list.cfg", "datasource_list: [ConfigDrive, None]"),
        ("/proc/cmdline", "ds=configdrive"),
    ],
)
def test_the_seed_that_built_an_image_does_not_outlast_the_choice_of_another(image, path, text):
    seed(image, "instance-id: i-builder\n")
    booted(image)
    image.add(path, text)
    add_config_drive(image)
    assert booted(image).instance_id == clouds.UUID


def test_a_copied_disk_asks_no_service_of_the_platform_that_it_left(image, serve):
    web = serve(clouds.GCE())
    image.configure(clouds.settings(web.url))
    seed(image, "instance-id: i-1\n")
    booted(image)
    shutil.rmtree(image.path(SEED))
    run = image.run()
    vars(run.instance.record).update(source="GCE", remote=True, announces=True)
    with pytest.raises(Failure, match="nothing identifies"):
        networking.read_again(run, online=True)
    assert not identity._must_announce(run.machine, run.instance.record, None)
    image.add("/sys/class/dmi/id/product_name", "Google Compute Engine\n")
    assert identity._must_announce(run.machine, run.instance.record, None)


def test_an_id_that_cloud_init_ignored_makes_no_new_instance_until_it_changes(image):
    image.add("/var/lib/cloud/instances/nocloud/obj.pkl")
    image.add("/var/lib/cloud/data/instance-id", "nocloud\n")
    for meta in ("instance_id: pi\n", "instance_id: pi\n# touched\n"):
        seed(image, meta)
        assert booted(image).instance_id == "nocloud"
    seed(image, "instance_id: other\n")
    assert booted(image).instance_id == "other"
