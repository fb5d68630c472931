"""systemd's credentials as a NoCloud seed. tests/boot has systemd itself pass them."""

import shutil

import pytest

from tests.sources.test_seeds import DATA, NETWORK, OTHER, edited, seed, stored
from tests.sources.test_seeds import no_modules as no_modules
from tests.support.clouds import UUID
from tests.support.image import KEY, STAGES

FOLDER = "/run/credentials/@system"
PRODUCT_UUID = "/sys/class/dmi/id/product_uuid"


def boot(image, **credentials):
    shutil.rmtree(image.path("/run"), ignore_errors=True)
    image.add(f"{FOLDER}/system.hostname", "systemds-own")
    for name, content in credentials.items():
        image.add(f"{FOLDER}/cloud-init.{name.replace('_', '-')}", content, 0o400)
    for stage in STAGES:
        image.cli(*stage)
    status = image.status()
    assert (status["errors"], status["recoverable_errors"]) == ([], {})
    return stored(image)


def test_all_four_are_read_and_none_is_a_path_for_clean_to_empty(image):
    meta = f"instance-id: i-1\npublic-keys: {KEY}"
    record = boot(image, meta_data=meta, user_data=DATA, vendor_data=OTHER, network_config=NETWORK)
    assert (record.instance_id, record.seed_paths) == ("i-1", [])
    assert record.content == (DATA.encode(), ([OTHER.encode()], []), NETWORK, "", [KEY])


def test_credentials_of_others_are_no_seed_and_a_network_config_alone_is_named(image):
    assert boot(image) is None
    assert boot(image, network_config=NETWORK) is None
    assert "add cloud-init.user-data" in image.cli("detect").err


@pytest.mark.parametrize("others", [(), ("meta-data",)])
def test_a_misspelt_name_is_a_warning(image, others):
    for name in ("userdata", *others):
        image.add(f"{FOLDER}/cloud-init.{name}", "")
    image.cli("init", "--local")
    warning = image.status()["recoverable_errors"]["WARNING"][0]
    assert warning.startswith("the credential cloud-init.userdata is ignored")
    assert image.cli("status").code == 2


def test_credentials_that_come_to_a_seeded_instance_are_named(image):
    seed(image, "instance-id: own\n")
    boot(image)
    assert boot(image, user_data=OTHER).user_data == DATA.encode()
    assert "systemd-credentials is passed over" in image.status()["notices"][0]


def test_with_no_id_an_edit_is_the_same_instance_and_a_clone_is_another(image):
    image.add(PRODUCT_UUID, UUID.upper())
    assert boot(image, user_data=DATA).instance_id == UUID
    record = boot(image, user_data=OTHER)
    assert (record.instance_id, record.user_data) == (UUID, OTHER.encode())

    image.add(PRODUCT_UUID, UUID.replace("aa01", "aa02"))
    assert boot(image, user_data=OTHER).instance_id.endswith("aa02")


def test_an_id_that_is_left_out_later_still_holds(image):
    image.add(PRODUCT_UUID, UUID)
    boot(image, user_data=DATA, meta_data="instance-id: i-1\n")
    assert boot(image, user_data=DATA).instance_id == "i-1"


@pytest.mark.parametrize("setting", ["", "tiny_ci: {reapply: true}"])
@pytest.mark.parametrize("meta", [{}, {"meta_data": "instance-id: i-1\n"}])
@pytest.mark.parametrize("images_own", [None, "", "local-hostname: image\n", "instance-id: own\n"])
def test_a_boot_without_them_changes_nothing(image, setting, meta, images_own):
    image.configure(setting)
    image.add(PRODUCT_UUID, UUID)
    if images_own is not None:
        seed(image, images_own, OTHER)
    first = boot(image, user_data=DATA, **meta)
    assert first.user_data == DATA.encode()
    assert vars(boot(image)) == vars(first)
    assert not edited(image)


def test_a_tree_that_has_the_builders_run_takes_none_of_its_credentials(image):
    image.add("/proc/self/status")
    assert boot(image, user_data=DATA) is None
