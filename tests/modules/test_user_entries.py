import random

import pytest

from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.modules import set_passwords, ssh
from tiny_ci.support import user_entries

TOP = ("users", "user", "groups", "chpasswd", "password", "ssh_keys", "ssh_authorized_keys")
KEYS = (*user_entries.KEYS, *["name"] * 9, "list", "users", "password", "type", "rsa_private")
SCALARS = (
    None,
    True,
    False,
    0,
    -1,
    2.5,
    "",
    "a",
    "b",
    "default",
    "a:b",
    "a\nb",
    "-a",
    "²",
    b"\xff",
)


def anything(chance, depth):
    shape = chance.randrange(3) if depth else 0
    parts = [anything(chance, depth - 1) for _ in range(chance.randrange(4) if shape else 0)]
    return (chance.choice(SCALARS), parts, {chance.choice(KEYS): part for part in parts})[shape]


@pytest.mark.parametrize("seed", range(3))
def test_any_shape_of_config_is_read_and_no_field_can_add_a_line(seed):
    chance = random.Random(seed)
    for _ in range(400):
        value = {key: anything(chance, 3) for key in chance.sample(TOP, 3)}

        accounts = user_entries.read(Config(value, Problems()))
        for module in (ssh, set_passwords):
            module.parse(Config(value, Problems()), Problems())

        for user in accounts.users:
            new = user.new
            assert not any(name.startswith("-") for name in (user.name, *new.groups))
            fields = (user.name, new.gecos, new.homedir, new.shell, *new.groups, *accounts.groups)
            assert not set("".join(fields)) & set(":\n")
            assert "\n" not in "".join((*user.sudo, *user.doas, *user.keys))
