"""PyYAML is whole though its patterns are compiled late, as a part handler may need it."""

import subprocess
import sys

from tests.support.image import PROJECT

YAML = """
import re
from tiny_ci.config.pyyaml import yaml

assert isinstance(re.compile("a"), re.Pattern)
print(yaml.safe_dump(yaml.safe_load("[yes, 'yes', 0x10, 1.5, ~, 2030-01-02]")).split()[1::2])
print(yaml.safe_load("!!binary YQ=="))
try:
    yaml.safe_load("a\\x01")
except yaml.reader.ReaderError:
    print("refused")
"""


def printed(program):
    return subprocess.check_output([sys.executable, "-c", program], text=True, cwd=PROJECT)


def test_pyyaml_and_re():
    plain = ["true", "'yes'", "16", "1.5", "null", "2030-01-02"]

    assert printed(YAML) == f"{plain}\nb'a'\nrefused\n"
