import random
import subprocess

from tiny_ci.host import env_file

VALUES = ["", "1", "a=b", "a#b", "'a b'", '"a #b"', "'a #b' # it's", "1\t# c", " # c"]


def test_values_are_those_that_a_shell_reads():
    chance = random.Random(1)
    for _ in range(50):
        lines = [f"{key}={chance.choice(VALUES)}" for key in ["A", " B", "A", "# A", "#B"]]
        text = "\n".join(chance.sample(lines, len(lines)))

        shown = subprocess.check_output(["sh", "-c", f'{text}\necho "$A"; echo "$B"'], text=True)

        assert env_file.parse(text) == dict(zip("AB", shown.splitlines()))


def test_crlf_and_continued_lines():
    assert env_file.parse('A = "1"\r\n;B=1\nC="-a\\\n-b"') == {"A": "1", "C": "-a -b"}
