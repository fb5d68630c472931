"""Whatever lies where a seed's optional file or a state folder should be, the owner gets in."""

import json
import os
import shutil

import pytest

from tests.network.samples import FALLBACK, enable
from tests.support import clouds
from tests.support.image import KEY, SEED, needs_root
from tiny_ci.boot import networking

pytestmark = needs_root

CLOUD, CARD, DRIVE = "/var/lib/cloud", "/boot/firmware", "/config-drive"
KEYS = "/home/debian/.ssh/authorized_keys"
DATA = f"#cloud-config\nssh_authorized_keys: [{KEY}]\n"
STRANGERS = "/srv/stranger"
LINKS = ("looping link", "user's link")
NO_FILES = (*LINKS, "folder", "pipe", "huge")
NO_FOLDERS = (*LINKS, "file")


@pytest.fixture
def image(image):
    """The seed lies outside the state. Host keys are of no interest, and slow to make."""
    image.configure(f"datasource: {{NoCloud: {{seedfrom: {CARD}}}}}")
    image.configure("ssh_genkeytypes: []", "10-keys.cfg")
    image.add(f"{CARD}/meta-data", "instance-id: i-1\n")
    image.add(f"{CARD}/user-data", DATA)
    image.path(STRANGERS).mkdir(parents=True)
    return image


def plant(image, path, odd, target=STRANGERS):
    place = image.path(path)
    place.parent.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(place) if place.is_dir() else place.unlink(missing_ok=True)
    if odd in LINKS:
        place.symlink_to(place.name if odd == "looping link" else target)
        os.lchown(place, 1234 if odd == "user's link" else 0, 0)
    elif odd in ("file", "huge"):
        place.write_text("someone's")
        os.truncate(place, 1 << 40 if odd == "huge" else 9)
    else:
        {"folder": os.mkdir, "pipe": os.mkfifo}[odd](place)


def assert_owner_is_in(image):
    assert image.read(KEYS) == f"{KEY}\n"
    assert list(image.path(STRANGERS).iterdir()) == []


@pytest.mark.parametrize("odd", NO_FILES)
def test_a_seeds_optional_files_are_named_and_ignored(image, odd):
    image.configure("")
    image.seed(DATA)
    image.add("/srv/theirs", "#cloud-config\nwrite_files: [{path: /etc/theirs}]\n")
    paths = [f"{SEED}/vendor-data", f"{SEED}/network-config"]
    for path in paths:
        plant(image, path, odd, "/srv/theirs")

    result = image.boot()

    assert_owner_is_in(image)
    assert [text.split()[0].rstrip(":") for text in result.warnings] == paths
    assert (result.errors, image.read("/etc/theirs")) == ([], None)


@pytest.mark.parametrize("odd", NO_FILES)
def test_unreadable_user_data_leaves_the_seeds_keys_and_runs_once_mended(image, odd):
    image.add(f"{CARD}/meta-data", f"instance-id: i-1\npublic-keys: [{KEY}]\n")
    plant(image, f"{CARD}/user-data", odd)

    assert f"{CARD}/user-data" in image.boot().errors[0]
    assert_owner_is_in(image)

    plant(image, f"{CARD}/user-data", "file")
    image.add(f"{CARD}/user-data", "#cloud-config\nwrite_files: [{path: /etc/a, content: a}]\n")
    assert (image.boot().problems, image.read("/etc/a")) == ([], "a")


def test_a_file_that_becomes_unreadable_is_not_taken_for_removed(image):
    image.add(f"{CARD}/vendor-data", "#cloud-config\nfinal_message: the vendor's\n")
    image.boot()
    plant(image, f"{CARD}/vendor-data", "looping link")

    (warning,) = image.boot().problems

    assert warning.startswith(f"{CARD}/vendor-data: ")
    assert "the vendor's" in image.read(f"{CLOUD}/instance/vendor-data.txt")


@pytest.mark.parametrize("odd", [*NO_FILES, "file"])
def test_a_config_drives_optional_files_are_named_and_ignored(image, odd):
    image.configure("")
    meta = {"uuid": clouds.UUID, "files": [{"path": "/etc/a", "content_path": "content/0"}]}
    image.add(f"{DRIVE}/openstack/latest/meta_data.json", json.dumps(meta))
    image.add(f"{DRIVE}/openstack/latest/user_data", DATA)
    names = [f"openstack/latest/{n}.json" for n in ("network_data", "vendor_data", "vendor_data2")]
    names += ["openstack/content/0"] * (odd != "file") + ["ec2/latest/meta-data.json"]
    for name in names:
        plant(image, f"{DRIVE}/{name}", odd)

    result = image.boot()

    assert_owner_is_in(image)
    assert (result.errors, len(result.warnings)) == ([], len(names))
    assert all(os.path.basename(name) in text for name, text in zip(names, result.warnings))


@pytest.mark.parametrize("odd", NO_FOLDERS)
@pytest.mark.parametrize("name", ["instances", "data", "sem", "instances/i-1", "instances/i-1/sem"])
def test_a_first_boot_takes_the_place_of_its_own_folders(image, name, odd):
    plant(image, f"{CLOUD}/{name}", odd)

    (warning,) = image.boot().problems

    assert warning.startswith(f"{CLOUD}/{name} ")
    assert_owner_is_in(image)
    assert image.read(f"{CLOUD}/{name}.old") == ("someone's" if odd == "file" else None)
    assert image.read(f"{CLOUD}/instance/sem/config_ssh")


@pytest.mark.parametrize("odd", NO_FOLDERS)
@pytest.mark.parametrize("name", ["handlers", "seed", "scripts/vendor"])
def test_a_folder_of_the_images_builder_is_named_and_left_as_it_is(image, name, odd):
    plant(image, f"{CLOUD}/{name}", odd)
    before = image.path(f"{CLOUD}/{name}").lstat().st_ino

    (warning,) = image.boot().problems

    assert warning.startswith(f"{CLOUD}/{name}")
    assert_owner_is_in(image)
    assert image.path(f"{CLOUD}/{name}").lstat().st_ino == before


@pytest.mark.parametrize("odd", NO_FOLDERS)
def test_with_the_whole_state_out_of_reach_the_owner_gets_in(image, odd):
    plant(image, CLOUD, odd)

    (error,) = image.boot().errors

    assert error.startswith(f"no state is kept, and no command runs: {CLOUD}")
    assert_owner_is_in(image)


@pytest.mark.parametrize("odd", LINKS)
def test_a_known_instance_leaves_the_link_and_the_next_one_takes_its_place(image, odd):
    image.boot()
    image.path(KEYS).unlink()
    plant(image, f"{CLOUD}/instances", odd)

    assert f"{CLOUD}/instances" in image.boot().errors[0]
    assert (image.path(f"{CLOUD}/instances").is_symlink(), image.read(KEYS)) == (True, None)

    image.add(f"{CARD}/meta-data", "instance-id: i-2\n")
    assert len(image.boot().problems) == 1
    assert_owner_is_in(image)


@pytest.mark.parametrize("name", ["data", "data/network.json", "data/upgraded-network"])
def test_dhcp_comes_up_so_that_a_metadata_service_can_be_asked(image, name):
    enable(image)
    plant(image, f"{CLOUD}/{name}", "looping link")

    networking.configure(image.run())

    assert "DHCP=yes" in image.read(FALLBACK)


def test_a_seed_out_of_reach_is_an_error_and_the_images_own_config_still_counts(image):
    image.configure(f"ssh_authorized_keys: [{KEY}]")
    plant(image, f"{CLOUD}/seed", "user's link")

    assert image.boot().errors[0].startswith(f"{CLOUD}/seed is a link that user 1234 made")
    assert_owner_is_in(image)
