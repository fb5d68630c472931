import subprocess

import pytest

from tests.support.user_data import read
from tiny_ci.config.problems import Problems
from tiny_ci.config.values import Config
from tiny_ci.support import shell


@pytest.mark.parametrize(
    ("command", "printed"),
    [
        ("echo level: high", "level: high"),
        ("echo 'a: b'", "a: b"),
        ("[echo, off, 010, 2.50, null, 2030-01-02, 1:30]", "off 010 2.50 null 2030-01-02 1:30"),
        ("[echo, a: b, $HOME]", "a: b $HOME"),
    ],
)
def test_command_runs_as_typed(image, command, printed):
    config = read(image, f"#cloud-config\nruncmd:\n- {command}\n").config
    script = shell.script(Config(config, Problems())["runcmd"])
    assert subprocess.check_output(["sh", "-c", script], text=True) == f"{printed}\n"


@pytest.mark.parametrize(
    "line",
    [
        "password: 'hunter2",
        "password: [hunter2",
        "password: {a: hunter2",
        "password: !hunter2!x y",
        "password: *hunter2",
        "password: !hunter2",
        "password: a: hunter2",
        "password: @hunter2",
        'password: "\\hunter2"',
        "password: !!int hunter2",
        "password: {{ hunter2 }}",
        "password: hunter2\x01",
        "\tpassword: hunter2",
    ],
)
def test_bad_yaml_names_its_line_and_quotes_nothing(image, line):
    ((level, text),) = read(image, f"#cloud-config\nhostname: a\n{line}\n").problems
    assert (level, text[:12]) == ("error", "user-data:3:")
    assert "unter2" not in text


def test_an_open_bracket_is_named_in_a_whole_sentence(image):
    ((_, text),) = read(image, "#cloud-config\nhostname: [a\n").problems
    assert text.startswith("user-data:2: not valid YAML (")
    assert "expected ',' or ']'); add the comma, close the bracket" in text


@pytest.mark.parametrize("text", ["fqdn:\xa0a\nlocale: C", "users:\n\xa0\xa0- name: a"])
def test_no_break_space_is_named(image, text):
    problems = read(image, f"#cloud-config\n{text}\n").problems
    assert "no-break space" in problems[0][1]


def test_a_markdown_fence_is_named(image):
    image.add("/srv/net.yaml", "```yaml\nversion: 2\n```\n")

    run = image.cli("schema", "-t", "network-config", "-c", image.path("/srv/net.yaml"))

    assert "net.yaml:1: not valid YAML" in run.err + run.out
    assert "remove the ``` lines" in run.err + run.out
