import json
import random

import pytest

from tests.support.accounts import HASHES, fields
from tests.support.image import KEY, SEED, needs_root
from tests.support.user_data import multipart, read
from tiny_ci.config import joining

OTHER_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f other"
NO_MODULES = "".join(f"cloud_{stage}_modules: []\n" for stage in ("init", "config", "final"))
NO_MODULES += "network: {config: disabled}\n"


def parts(*texts):
    return multipart(*(("cloud-config", text) for text in texts))


def test_any_split_into_parts_gives_the_same_lists(image):
    chance = random.Random(1)
    for _ in range(100):
        whole, pieces = {}, []
        for _ in range(chance.randrange(1, 5)):
            pieces.append({})
            for key in chance.sample(joining.JOINED, 4):
                items = chance.choices("abc", k=chance.randrange(3))
                whole.setdefault(key, []).extend(items)
                short = items[0] if len(items) == 1 else items or None
                pieces[-1][key] = chance.choice([items, short])

        found = read(image, parts(*map(json.dumps, pieces)))

        assert {key: joining.items(key, value) for key, value in found.config.items()} == whole
        assert found.problems == []


@needs_root
def test_every_parts_keys_and_users_are_installed(image):
    first = (
        f"ssh_authorized_keys: [{KEY}]\nusers: [default, {{name: a, ssh_authorized_keys: {KEY}}}]"
    )
    second = f"users: {{a: {{ssh_authorized_keys: [{OTHER_KEY}]}}, b: true, c: false}}"

    result = image.boot(parts(first, second, f"ssh_authorized_keys: {OTHER_KEY}"))

    assert result.problems == []
    assert sorted(home.name for home in image.path("/home").iterdir()) == ["a", "b", "debian"]
    for user in ("a", "debian"):
        assert image.read(f"/home/{user}/.ssh/authorized_keys").splitlines() == [KEY, OTHER_KEY]


def test_a_repeated_list_is_joined_and_keeps_its_lines(image):
    result = image.apply("write_files:\n- path: /a\nwrite_files:\n- path: /b/\n")

    assert image.read("/a") == ""
    assert result.errors[0].startswith("user-data:5: write_files[1].path")


@pytest.mark.parametrize(
    ("rules", "commands", "notices"),
    [
        ("", "u", ["1 item of vendor-data", "2 items of the image's config"]),
        (
            "list(append)+dict(no_replace,recurse_list)+str()",
            "vu",
            ["2 items of the image's config"],
        ),
        ("list(prepend)", "uv", ["2 items of the image's config"]),
    ],
)
def test_a_list_replaces_the_vendors_with_a_notice_unless_rules_join_them(
    image, rules, commands, notices
):
    image.configure(f"{NO_MODULES}runcmd: [i, j]")
    image.add(f"{SEED}/vendor-data", "#cloud-config\nruncmd: [v]\nhostname: vendors\n")

    result = image.boot(f"runcmd: [u]\nhostname: mine\nmerge_how: {rules}")

    config = image.run().config  # as a later boot has it
    assert ("".join(config["runcmd"]), config["hostname"]) == (commands, "mine")
    assert [text.partition(" replaces ")[2].partition(";")[0] for text in result.notices] == notices


def test_rules_reach_the_images_nested_lists_but_not_its_modules(image):
    image.configure("cloud_init_modules: [migrator]\nntp: {servers: [i], enabled: false}")

    image.boot("ntp: {servers: [u]}\ncloud_init_modules: []\nmerge_how: list(append)")

    config = image.run().config
    assert (config["ntp"]["servers"], config["cloud_init_modules"]) == (["i", "u"], [])


def test_rules_bring_back_no_default_user_that_the_list_leaves_out(image):
    image.configure(NO_MODULES)

    assert image.boot("users: [deploy]\nmerge_how: list(append)").notices == []
    assert image.run().config["users"] == ["deploy"]


def test_a_config_stored_before_the_rules_reached_across_keeps_its_meaning(image):
    image.configure(f"{NO_MODULES}bootcmd: [i]")
    image.boot("bootcmd: [u]\nmerge_how: list(append)")
    stored = image.path("/var/lib/cloud/instances/i-1/user-config.json")
    data = json.loads(stored.read_text())
    del data["joins"]
    stored.write_text(json.dumps({**data, "format": 1}))

    image.boot()

    assert image.run().config["bootcmd"] == ["u"]


def test_a_list_that_one_of_the_images_files_replaces_is_named(image):
    image.configure("packages: [a]", "10-low.cfg")
    image.configure(f"{NO_MODULES}packages: [b]")

    assert "10-low.cfg: packages: a higher file replaces 1 item" in image.boot("").notices[0]


def test_layers_are_joined_in_order_down_to_the_first_without_rules():
    chance = random.Random(2)
    for _ in range(500):
        layers = [{"runcmd": [at]} if chance.random() < 0.8 else {} for at in range(5)]
        ends = chance.choices(["append", "prepend", ""], k=3)
        joins = [joining.lists_in(layer, end) if end else {} for layer, end in zip(layers, ends)]
        before, wanted = repr(layers), []
        for layer, end in reversed(list(zip(layers, [*ends, "", ""]))):
            if own := layer.get("runcmd"):
                wanted = {"append": wanted + own, "prepend": own + wanted, "": own}[end]

        joined = joining.across(layers, joins)

        assert next((layer["runcmd"] for layer in joined if layer), []) == wanted
        assert repr(layers) == before


@needs_root
def test_parts_lose_no_key_to_a_spelling_and_no_password(image):
    part = "users: [{name: a, %s: [%s]}, b]\nchpasswd: {users: [{name: %s, password: '%s'}]}"
    first = part % ("ssh-authorized-keys", KEY, "a", HASHES[0])
    second = part % ("ssh_authorized_keys", OTHER_KEY, "b", HASHES[1])

    result = image.boot(parts(first, second))

    assert (result.problems, "replaces" in str(result.notices)) == ([], False)
    assert image.read("/home/a/.ssh/authorized_keys").splitlines() == [KEY, OTHER_KEY]
    assert [fields(image, "shadow", name)[1] for name in "ab"] == HASHES[:2]
