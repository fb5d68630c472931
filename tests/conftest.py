import os

import pytest

from tests.support import guard, tools
from tests.support.image import Image
from tests.support.launched import launch  # noqa: F401
from tests.support.web import Web

PROXY_SETTINGS = ("http_proxy", "https_proxy", "ftp_proxy", "all_proxy", "no_proxy")
IN_MEMORY, ROOM = "/dev/shm", 1 << 30


def pytest_configure():
    """Every stage flushes its root's filesystem, which on a disk is most of a test's time."""
    found = os.statvfs(IN_MEMORY) if os.access(IN_MEMORY, os.W_OK) else None
    if found and not found.f_flag & os.ST_NOEXEC and found.f_bavail * found.f_frsize > ROOM:
        os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", IN_MEMORY)


def pytest_runtest_setup(item):
    for marker in item.iter_markers("needs"):
        tools.need(*marker.args)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """In CI a skip would pass for a success."""
    report = yield
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome = "failed"
    return report


@pytest.fixture(autouse=True)
def no_outside_host():
    yield
    refused, guard.refused[:] = list(guard.refused), []
    assert not refused, "the test tried to reach a host other than loopback"


@pytest.fixture
def image(tmp_path, capfd, monkeypatch):
    for name in list(os.environ):
        if name.lower() in PROXY_SETTINGS or name in ("CLOUD_CFG", "DEBUG_PROC_CMDLINE"):
            monkeypatch.delenv(name)
    return Image(tmp_path / "root", capfd)


@pytest.fixture
def serve():
    servers = []

    def start(answers, tls=None):
        servers.append(Web(answers, tls))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


def pytest_collection_modifyitems(items):
    """VMs take minutes, the disks' most. Started first, they run beside all the rest."""
    items.sort(
        key=lambda item: ("make_vm" not in item.fixturenames, "test_disks_are" not in item.name)
    )
