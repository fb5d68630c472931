"""What the steps of a stage pass on to each other, and how one of them fails alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from tiny_ci.config.problems import ERROR
from tiny_ci.engine import runner
from tiny_ci.engine.machine import Instance, Machine
from tiny_ci.engine.run import Mode, Run, new_run
from tiny_ci.errors import ShuttingDown, describe
from tiny_ci.record import UserData
from tiny_ci.state import roots, units
from tiny_ci.state.status import Status

if TYPE_CHECKING:
    Step = Callable[["Boot"], "Boot | None"]


class Boot(NamedTuple):
    """What one process knows so far. A step that learns more returns a new one."""

    machine: Machine
    status: Status
    first: units.Stage  # the one that this process was started for
    stage: units.Stage  # the one that is running
    by_unit: bool
    is_new_boot: bool  # not a stage that is run again
    paths: Sequence[str] = ()  # of --file
    force: bool = False
    obstacle: str = ""  # why no step may run
    mode: Mode = Mode()
    instance: Instance | None = None
    no_datasource: bool = False
    recognised: str = ""  # the folder of the instance whose ledger is known to describe this root
    has_read_user_data: bool = False
    given: Sequence[UserData] = ()
    jobs: list[runner.Job] | None = None  # the stage's, if they were prepared ahead
    at_end: Sequence[Callable[[], object]] = ()

    @property
    def is_on_new_root(self) -> bool:
        return bool(self.instance and roots.NEW in self.instance.ledger.notes)

    @property
    def run(self) -> Run:
        return new_run(self.machine, self.instance, self.mode, self.given)


def step(doing: str) -> Callable[[Step], Callable[[Boot], Boot]]:
    """A step that fails is reported, and the boot goes on: the owner still needs a way in."""

    def guard(work: Step) -> Callable[[Boot], Boot]:
        def guarded(boot: Boot) -> Boot:
            try:
                return work(boot) or boot
            except ShuttingDown:
                record_work(boot)
                raise
            except Exception as error:
                boot.machine.report.log_traceback()
                boot.machine.report.problem(ERROR, f"cannot {doing}: {describe(error)}")
                return boot

        return guarded

    return guard


@step("record the work")
def record_work(boot: Boot) -> None:
    if boot.machine.host.unflushed:
        boot.machine.report.keep_details()
    boot.run.commit()
