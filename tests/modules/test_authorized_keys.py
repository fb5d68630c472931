import random

import pytest

from tiny_ci.support.ssh.authorized_keys import Key, merged, parse_line

PIECES = [
    "ssh-rsa", "ssh-ed25519", "sk-ssh-ed25519@openssh.com", "AAAA", "BBBB", "#", '"', "\\", "\r",
    'command="a \\" ssh-rsa BBBB b"', "no-pty,", " ", " ", " ", "\t", "\udcff", "\x0c", "\n",
    "ssh-rsa AAAA ", "ssh-rsa BBBB ",
]  # fmt: skip


def test_a_key_inside_quoted_options_is_not_the_key():
    options = 'no-pty,command="echo \\" ssh-rsa BBBB"'

    assert parse_line(f"{options} ssh-rsa AAAA a b\r") == Key(options, "ssh-rsa", "AAAA", "a b")


def test_line_for_the_same_key_is_replaced_where_it_stands():
    keys = [parse_line("ssh-rsa AAAA new"), parse_line("ssh-rsa BBBB")]

    text = merged("# ssh-rsa BBBB\nno-pty ssh-rsa AAAA old\njunk", keys)

    assert text == "# ssh-rsa BBBB\nssh-rsa AAAA new\njunk\nssh-rsa BBBB\n"


@pytest.mark.parametrize("seed", range(3))
def test_editor_keeps_other_lines_and_changes_nothing_the_second_time(seed):
    def noise(most):
        return "".join(chance.choices(PIECES, k=chance.randrange(most)))

    def others(text):
        lines = filter(None, text.split("\n"))
        return [line for line in lines if getattr(parse_line(line), "blob", None) not in wanted]

    chance = random.Random(seed)
    for _ in range(1000):
        text, keys = noise(40), list(filter(None, (parse_line(noise(8)) for _ in range(8))))
        wanted = {key.blob: key for key in keys}

        once = merged(text, keys)

        assert others(once) == others(text)
        assert set(wanted.values()) <= set(map(parse_line, once.split("\n")))
        assert merged(once, keys) == once
