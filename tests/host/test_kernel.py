import pytest

from tiny_ci.host import Host, kernel


@pytest.mark.parametrize(
    ("line", "words", "value"),
    [
        ("", [], ""),
        (" ro\ta=1  b=2=3 a\n", ["ro", "a=1", "b=2=3", "a"], "2=3"),
        ('a="1 2" ro', ["a=1 2", "ro"], "1 2"),
        ('"a=1 2" ro', ["a=1 2", "ro"], "1 2"),
        ('a=1 note="not a=2"', ["a=1", "note=not a=2"], "1"),
        ('a="never closed', ["a=never closed"], "never closed"),
        ("'a=1;2' ro", ["a=1;2", "ro"], "1;2"),
        ("a=1 a=", ["a=1", "a="], ""),
    ],
)
def test_double_quotes_group_words_and_the_last_option_counts(image, line, words, value):
    image.add("/proc/cmdline", line)
    host = Host(str(image.root))

    assert (kernel.words(host), kernel.option(host, "a", "b")) == (words, value)
