import random
import subprocess

from tiny_ci.host import Host
from tiny_ci.support import variables

LINES = ["# A=1", "", "A=1", "export A='2'", ' B="3"', "AB=4", "C=5"]


def test_a_shell_reads_the_new_values_and_the_other_lines_stay(image):
    chance, host = random.Random(1), Host(str(image.root))
    for _ in range(30):
        lines = chance.choices(LINES, k=chance.randrange(6))
        image.add("/etc/file", "\n".join([*lines, "Z=0"]))

        variables.assign(host, "/etc/file", {"A": "x(y)", "B": "3"}, quote='"')

        show = ["sh", "-c", '. "$0"; echo "$A $B"', image.path("/etc/file")]
        assert subprocess.check_output(show, text=True) == "x(y) 3\n"
        assert {*lines} - {"A=1", "export A='2'"} <= {*image.read("/etc/file").splitlines()}
        assert not variables.assign(host, "/etc/file", {"A": "x(y)", "B": "3"})
