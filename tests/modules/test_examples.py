"""Every row of the table, through the examples in the manual."""

import copy
import random
import re

import pytest
import yaml

from tests.support.image import PROJECT, needs_root
from tiny_ci import table

PARTS = re.split(r"(?m)^### (.*)\n", (PROJECT / "docs/modules.md").read_text())
SECTIONS = dict(zip(PARTS[1::2], PARTS[2::2]))
EXAMPLES = {
    heading: found[1]
    for heading, text in SECTIONS.items()
    if (found := re.search(r"(?s)```yaml\n(.*?)```", text))
}
CERTIFICATE = "MIGB" + "A" * 172  # has the shape of one
MARK = "smuggled!"  # no valid name, since a list of names may be typed on several lines
BROKEN_LINES = [f"a\n{MARK}", f"/a\n{MARK}", f"a\r{MARK}", f"1\n{MARK} 2\n"]
ODD = [
    *(None, True, False, 0, -1, 1.5, 10**30, float("inf"), "", " ", "-x", "--", "a b", "'", '"'),
    *("/", ".", "..", "/etc/hosts/a", "\0", "é\u2028", "%s", "${", "[", "\\", "x" * 300, b"\xff"),
    *([], {}, [None], [[]], [{}], [["a"]], {"a": None}, {1: 2}, {None: []}, {"a": {"b": ["c"]}}),
    *BROKEN_LINES,
]
# Their values are whole files, or several lines of one.
MANY_LINES = {"content", "data", "configs", "template", "sources_list", "sudo", "doas"}
MANY_LINES |= {"validation_cert", "ca_cert", "private-cert", "public-cert"}


@pytest.fixture
def image(image):
    image.add("/usr/share/zoneinfo/Asia/Tokyo", "TZif")
    image.add("/etc/selinux/config", "SELINUX=permissive\n")
    image.add("/usr/share/i18n/SUPPORTED", "de_DE.UTF-8 UTF-8\n")
    image.add("/boot/firmware/config.txt")
    image.add("/boot/firmware/cmdline.txt", "rootwait\n")
    for program in ("dnf", "ssh-import-id"):
        image.add(f"/usr/bin/{program}", mode=0o755)
    return image


def example(heading):
    return EXAMPLES[heading].replace("(your certificate)", CERTIFICATE)


def places(node, trail=()):
    """Each container in a config with each of its keys, and the keys that lead there."""
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key, (*trail, key)
        yield from places(node[key], (*trail, key))


def mutant(heading, chance, values):
    """The example with one of `values` as a value, as a key, or under a key that its text names."""
    config, odd = yaml.safe_load(example(heading)), copy.deepcopy(chance.choice(values))
    node, key, trail = chance.choice(list(places(config)))
    how = chance.choice(("value", "item", "key", "sibling", "sibling", "sibling"))
    if how == "key" and isinstance(node, dict) and isinstance(odd, str):
        node[odd] = node.pop(key)
    elif how == "sibling" and isinstance(node, dict):
        other = chance.choice(re.findall(r"`(?:\w+\.)*([a-z][\w-]*)`", SECTIONS[heading]) or [key])
        node[other], trail = odd, (*trail[:-1], other)
    else:
        node[key] = [odd] if how == "item" else odd
    return yaml.safe_dump(config), trail


def test_the_manual_has_a_section_for_each_row_and_an_example_for_each_with_keys():
    names = [name for heading in SECTIONS for name in heading.split(", ")]
    shown = {name for heading in EXAMPLES for name in heading.split(", ")}

    assert sorted(names) == sorted(table.BY_NAME)
    assert [row.name for row in table.ROWS if row.keys and row.name not in shown] == []


@pytest.mark.parametrize("heading", EXAMPLES)
def test_an_example_passes_the_checks(image, heading):
    image.add("/example.yaml", EXAMPLES[heading])

    checked = image.cli("schema", "--config-file", image.path("/example.yaml"))

    assert (checked.code, checked.err) == (0, "")


@needs_root
@pytest.mark.parametrize("heading", EXAMPLES)
def test_applying_an_example_again_changes_nothing(image, heading):
    image.boot("ssh_genkeytypes: []")
    assert image.apply(example(heading)).problems == []
    before = image.snapshot()

    again = image.apply(example(heading))

    assert (again.problems, again.changes) == ([], [])
    assert image.snapshot() == before


@pytest.mark.parametrize("heading", EXAMPLES)
def test_no_config_causes_an_internal_error(image, heading):
    chance = random.Random(heading)
    for _ in range(20):
        config, _ = mutant(heading, chance, ODD)

        result = image.apply(config, dry=True)

        assert "internal error" not in f"{result.problems}{result.out}", config


@needs_root
@pytest.mark.parametrize("heading", EXAMPLES)
def test_a_line_break_in_a_value_adds_no_line_to_a_file(image, heading):
    chance = random.Random(heading)
    for _ in range(10):
        config, trail = mutant(heading, chance, BROKEN_LINES)
        if MANY_LINES.isdisjoint(trail) and trail not in (("apt", "conf"), ("rsyslog",)):
            image.apply(config)

            for name in image.snapshot():
                lines = (image.read(f"/{name}") or "").splitlines()
                assert not any(line.startswith(MARK) for line in lines), (name, config)


def test_single_succeeds_for_each_module_with_nothing_to_do(image):
    image.boot("users: []\nssh_genkeytypes: []")

    codes = {row.name: image.cli("single", "--name", row.name).code for row in table.ROWS}

    assert codes == dict.fromkeys(table.BY_NAME, 0)
    assert image.cli("single", "--name", "no_such_module").code == 1
