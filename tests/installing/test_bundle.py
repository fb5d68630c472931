"""The byte-code that `install` makes has no types, yet does what the sources do."""

import json
import os
import subprocess
import sys

import pytest

from tests.modules.test_examples import EXAMPLES, example
from tests.support import byte_code
from tests.support.image import PROJECT
from tiny_ci.bundle import archive

DESCRIBE = """
import builtins, dis, json, types

def codes(code):
    yield code
    for inner in code.co_consts:
        yield from codes(inner) if isinstance(inner, types.CodeType) else ()

def missing_globals(module, owner):
    for value in vars(owner).values():
        function = getattr(value, "fget", value)
        if isinstance(value, type) and value.__module__ == module.__name__:
            yield from missing_globals(module, value)
        elif getattr(function, "__globals__", None) is vars(module):
            steps = (step for code in codes(function.__code__) for step in dis.Bytecode(code))
            names = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
            yield from names - {*vars(module), *vars(builtins)}

found = {"missing": [], "tuples": {}}
for name in sys.argv[1:]:
    __import__(name)
    module = sys.modules[name]
    found["missing"] += [f"{name}.{each}" for each in missing_globals(module, module)]
    for key, kind in vars(module).items():
        if isinstance(kind, type) and getattr(kind, "_fields", 0) and kind.__module__ == name:
            required = len(kind._fields) - len(kind.__new__.__defaults__ or ())
            found["tuples"][f"{name}.{key}"] = repr(kind(*range(required))._replace())
print(json.dumps(found))
"""
LOAD = """
before = set(sys.modules)
for name in sys.argv[1:]:
    __import__(f"tiny_ci.{name}")
print(*set(sys.modules) - before)
"""
USUALLY_IDLE = "migrator rmc rightscale_userdata disable_ec2_metadata chef growpart resizefs"
PLAN = """
from tiny_ci.cli import main
for file in sys.argv[2:]:
    print(main(["tiny-ci", "plan", "--root", sys.argv[1], file]))
"""


@pytest.fixture(scope="module")
def both_ways(tmp_path_factory):
    """Gives what a program prints with the sources, and with the byte-code alone."""
    folder = tmp_path_factory.mktemp("bundle")
    for name, content in archive.byte_code(archive.pack(archive.sources())).items():
        (folder / name).write_bytes(content)
    starts = (
        f"import sys; sys.path.insert(0, {str(PROJECT)!r})",
        f"import sys; sys.path.insert(0, {str(folder)!r}); import {archive.LOADER}",
    )

    def run(program, *words, flags=()):
        commands = ([sys.executable, *flags, "-c", start + program, *words] for start in starts)
        return [subprocess.check_output(argv, text=True, cwd=folder) for argv in commands]

    return run


def test_no_name_is_lost_and_tuples_look_the_same(both_ways):
    paths = (path for path in archive.sources() if path.endswith(".py") and "__main__" not in path)
    names = [path[:-3].removesuffix("/__init__").replace("/", ".") for path in paths]

    sources, installed = map(json.loads, both_ways(DESCRIBE, *names))

    assert installed == sources
    assert installed["missing"] == []
    assert "uid=1, gid=2" in installed["tuples"]["tiny_ci.host.accounts.user_db.Account"]


def test_modules_that_are_usually_idle_import_nothing_heavy(both_ways):
    names = [f"modules.{name}" for name in USUALLY_IDLE.split()]

    loaded = both_ways(LOAD, *names, flags=["-S"])[1].split()

    assert not {"typing", "re", "subprocess", "collections"} & {*loaded}


def test_the_manuals_examples_are_planned_alike(both_ways, image, tmp_path):
    files = [tmp_path / f"{number}.yaml" for number in range(len(EXAMPLES))]
    for file, heading in zip(files, EXAMPLES):
        file.write_text(example(heading))

    sources, installed = both_ways(PLAN, image.root, *files)

    assert installed == sources
    assert "+++ " in installed


def test_the_suite_runs_on_byte_code_when_it_is_asked_to(image):
    told = "print(type(tiny_ci.cli.__spec__.loader).__name__)"
    loader = "Finder" if os.environ.get(byte_code.FOLDER) else "SourceFileLoader"

    assert type(archive.__spec__.loader).__name__ == loader
    assert image.process("features", before=told).out.startswith(f"{loader}\n")
