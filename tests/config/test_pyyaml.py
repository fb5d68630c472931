import subprocess
import sys

from tests.support.image import PROJECT

PROGRAM = """
import re
from tiny_ci.config.pyyaml import yaml

assert isinstance(re.compile("a"), re.Pattern)
print(yaml.safe_dump(yaml.safe_load("[yes, 'yes', 0x10, 1.5, ~, 2030-01-02]")).split()[1::2])
try:
    yaml.safe_load("a\\x01")
except yaml.reader.ReaderError:
    print("refused")
"""


def test_pyyaml_and_re_are_whole_for_a_part_handler_that_uses_them():
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM], text=True, cwd=PROJECT)

    assert printed == """['true', "'yes'", '16', '1.5', 'null', '2030-01-02']\nrefused\n"""
