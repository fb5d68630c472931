import copy
import random

import pytest

from tests.support.user_data import multipart, read
from tiny_ci.config import merge

OLD = "runcmd: [a, b]\ndevice_aliases: {x: 1}\nhostname: p\n"
NEW = "runcmd: [c]\ndevice_aliases: {y: 2}\nhostname: q\n"


def merged(image, body="", header=""):
    found = read(image, multipart(("cloud-config", OLD), (f"cloud-config{header}", NEW + body)))
    return " ".join("".join(value) for value in found.config.values()), found.problems


@pytest.mark.parametrize(
    ("rules", "result"),
    [
        ("list(append)+dict(recurse_array)+str()", "abc xy p"),
        ("List( prepend ) + dict(no-replace, recurse_list)", "cab xy p"),
        ("list(append)+dict(replace,recurse_list)", "c y q"),
        ("dict(recurse_list,recurse_str)+list()+str()", "cb xy q"),
        ("dict(recurse_list,recurse_str)+list(no_replace)+str(append)", "ab xy pq"),
        ("dict()", "ab xy p"),
        ("list(append)", "abc xy p"),
    ],
)
def test_rules_in_the_body_or_a_header(image, rules, result):
    assert merged(image, f"merge_how: {rules}") == (result, [])
    assert merged(image, f"merge_type: {rules}") == (result, [])
    assert merged(image, header=f"\nX-Merge-Type: {rules}") == (result, [])


def test_rules_as_a_list_outrank_the_header(image):
    body = "merge_how: [{name: list, settings: [append]}, [dict, recurse_list]]"
    assert merged(image, body, "\nMerge-Type: list(prepend)") == ("abc xy p", [])


def test_without_rules_lists_are_joined_and_another_key_replaces_and_says_so(image):
    result, problems = merged(image)
    assert result == "abc y q"
    assert problems[0][0] == "notice"
    assert problems[0][1].startswith("user-data[2]:2: device_aliases: replaces")


@pytest.mark.parametrize("rule", ["append", "list(append", "list((append)"])
def test_bad_rule_is_a_warning_and_the_part_is_kept(image, rule):
    result, problems = merged(image, f"merge_how: {rule}")
    assert result == "abc y q"
    assert problems[0][0] == "warning" and problems[0][1].startswith("user-data[2]:4: merge_how")


def test_null_deletes_only_when_allowed():
    assert merge.merge({"a": 1}, {"a": None}, {"dict": {"allow_delete"}}) == {}
    assert merge.merge({"a": 1}, {"a": None}, {"dict": set()}) == {"a": 1}


def anything(chance, depth):
    kind = chance.randrange(3) if depth else 0
    if kind == 0:
        return chance.choice([None, True, 1, 2.5, "a", "b", b"c"])
    return mapping(chance, depth) if kind == 1 else list(mapping(chance, depth).values())


def mapping(chance, depth=3):
    return {key: anything(chance, depth - 1) for key in chance.sample("abcd", chance.randrange(5))}


def test_any_merge_leaves_its_inputs_alone_and_loses_no_key():
    chance = random.Random(1)
    for _ in range(3000):
        old, new = mapping(chance), mapping(chance)
        how = {
            kind: set(chance.sample(options, chance.randrange(4)))
            for kind, options in merge.OPTIONS.items()
            if kind == "dict" or chance.random() < 0.7
        }
        before = copy.deepcopy((old, new))
        result = merge.merge(old, new, how)
        assert (old, new) == before
        assert all(result[key] == {**old, **new}[key] for key in old.keys() ^ new.keys())
        for key in (old.keys() & new.keys()) - result.keys():
            assert new[key] is None and "allow_delete" in how["dict"]
        assert merge.merge(old, {}, how) == old


def test_any_value_of_merge_how_gives_rules_or_a_problem():
    chance = random.Random(2)
    for _ in range(500):
        value = anything(chance, 3)
        how, data, problems = merge.take_rules({"merge_how": value, "a": 1}, "f", "")
        assert data == {"a": 1}
        assert how or problems or not any(value if isinstance(value, list) else [value])
