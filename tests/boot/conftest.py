"""Fixtures that boot machines. Each machine has its own disk, cgroup and network namespace."""

from contextlib import ExitStack

import pytest

from tests.boot.harness import tools
from tests.boot.harness.machine import Machine, clean_up_when_terminated
from tests.boot.harness.vm import VM

LOGS = ("var/log/cloud-init.log", "var/log/cloud-init-output.log")


def need(programs):
    if reason := tools.obstacle(programs):
        pytest.skip(reason)


def print_logs(machine):
    """pytest shows this only beside a failure."""
    for log in LOGS:
        if text := machine.read(log):
            print(f"--- /{log}\n{text[-4000:]}")


@pytest.fixture(scope="session", autouse=True)
def can_boot():
    need(tools.FOR_CONTAINERS)
    clean_up_when_terminated()


@pytest.fixture
def make_machine():
    """Takes Machine's arguments. The machine is not yet booted, and goes with the test."""
    with ExitStack() as made:

        def make(*args, **options):
            machine = made.enter_context(Machine(*args, **options))
            made.callback(print_logs, machine)
            return machine

        yield make


@pytest.fixture
def machine(make_machine):
    return make_machine()


@pytest.fixture
def make_vm(make_machine):
    """Takes VM's arguments. It depends on make_machine so that a VM goes before its machine."""
    need(tools.FOR_VMS)
    with ExitStack() as made:
        yield lambda machine, **options: made.enter_context(VM(machine, **options))
