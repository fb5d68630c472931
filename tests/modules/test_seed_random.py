import base64
import gzip

import pytest

PACKED = base64.b64encode(gzip.compress(b"seed", mtime=0)).decode()


@pytest.mark.parametrize(
    "data", ["seed", "c2VlZA==, encoding: b64", f"!!binary {PACKED}, encoding: gzip"]
)
def test_the_seed_is_appended_once(image, data):
    image.add("/srv/pool", "old ")
    config = f"random_seed: {{file: /srv/pool, data: {data}}}"

    assert image.apply(config).problems == []

    assert image.read("/srv/pool") == "old seed"
    assert image.apply(config).changes == []


def test_the_datasources_seed_follows_in_a_private_file(image):
    image.boot("random_seed: {file: /srv/pool, data: a}", meta_data="random_seed: b\n")

    assert (image.read("/srv/pool"), image.mode("/srv/pool")) == ("ab", 0o600)


def test_an_image_tree_gets_no_file_in_place_of_the_device(image):
    assert image.boot("random_seed: {data: secret}").problems == []
    assert not image.path("/dev/urandom").exists()


def test_a_missing_command_is_an_error_only_if_required(image):
    assert image.apply("random_seed: {command: [pollinate]}").problems == []
    assert image.apply("random_seed: {command: [pollinate], command_required: true}").errors == [
        "seed_random: pollinate is not installed; add it to the image"
    ]


def test_bad_encoding_is_named_without_the_data(image):
    (error,) = image.apply("random_seed: {data: 'hunter2!', encoding: b64}").errors
    assert "cannot be decoded as b64" in error
    assert "hunter2" not in error


def test_gzip_that_unpacks_past_the_limit_is_refused(image):
    packed = base64.b64encode(gzip.compress(bytes(40 << 20))).decode()

    applied = image.apply(f"random_seed: {{file: /pool, data: !!binary {packed}, encoding: gzip}}")

    (error,) = applied.errors
    assert "over the limit of 16 MiB" in error
    assert not image.path("/pool").exists()
