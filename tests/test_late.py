"""A module whose import was put off is whole for whoever uses it, as a part handler may."""

import subprocess
import sys

import pytest

from tests.support.image import PROJECT

USES = {
    "from importlib.metadata import version": "version('urllib3')[0].isdigit()",
    "from importlib.metadata import PackageNotFoundError as e": "issubclass(e, ImportError)",
    "import importlib.metadata": "importlib.metadata.distribution('urllib3').version > '1'",
}


def printed(program):
    return subprocess.check_output([sys.executable, "-c", program], text=True, cwd=PROJECT).split()


@pytest.mark.parametrize("statement", USES)
def test_each_way_of_importing_gives_the_real_thing_at_its_first_use(statement):
    program = f"""
import sys
from tiny_ci import late
with late.Module("importlib.metadata", "version"):
    {statement}
print("importlib.metadata" in sys.modules, {USES[statement]})
import importlib.metadata
print(importlib.metadata.__spec__.name)
"""

    is_loaded = str("PackageNotFoundError" in statement)
    assert printed(program) == [is_loaded, "True", "importlib.metadata"]


def test_subprocess_still_has_text_pipes_and_threads():
    program = """
import tiny_ci.host.programs, subprocess
print(subprocess.check_output(["echo", "a"], text=True))
subprocess.threading.Thread(target=print, args="b").start()
"""

    assert printed(program) == ["a", "b"]
