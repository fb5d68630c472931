"""The suite itself keeps tests off this machine's root and off other hosts."""

import sys

import pytest

from tests.support import guard
from tiny_ci import cli
from tiny_ci.errors import Failure
from tiny_ci.host import Host


@pytest.mark.parametrize("root", ["/", "/etc/..", "//"])
def test_no_test_can_get_a_host_for_the_live_root(root):
    with pytest.raises(Failure, match="out of bounds"):
        Host(root)


@pytest.mark.parametrize("words", [["reset", "--yes", "--force"], ["reset", "--dry-run"]])
def test_reset_is_refused_before_it_has_a_disk(words, monkeypatch, capfd):
    """With no `Disk` to be had, a broken guard still reaches nothing."""
    monkeypatch.setattr("tiny_ci.host.Disk", lambda root: pytest.fail("the guard let it pass"))

    assert cli.main(["tiny-ci", *words]) == 1
    assert "out of bounds" in capfd.readouterr().err


def test_a_link_to_the_live_root_is_refused_too(tmp_path):
    (tmp_path / "root").symlink_to("/")

    with pytest.raises(Failure, match="out of bounds"):
        Host(str(tmp_path / "root"))


@pytest.mark.parametrize(
    "event",
    [
        ("socket.connect", None, ("192.0.2.1", 80)),
        ("socket.getaddrinfo", "host.invalid", 80),
        ("socket.connect", None, "/dev/no-such-folder/sock"),
        ("socket.connect", None, b"/tmp/../no-such-folder/sock"),
        ("socket.connect", None, "\0no-such-name"),
    ],
)
def test_reaching_for_another_host_stops_the_test(event):
    """It raises only the event that Python raises before such a call, so nothing is sent."""
    with pytest.raises(guard.OutsideHost):
        sys.audit(*event)

    assert len(guard.refused) == 1
    guard.refused.clear()
