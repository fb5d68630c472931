"""The four stages, each a short list of steps: see STEPS at the end."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tiny_ci import __version__, limits, table
from tiny_ci.boot import identity, intake, networking, reapply
from tiny_ci.config.problems import ERROR, WARNING, Problems
from tiny_ci.engine import runner
from tiny_ci.engine.context import Context
from tiny_ci.engine.session import Session
from tiny_ci.errors import MustWait, describe
from tiny_ci.host import kernel
from tiny_ci.state import instance_data, instances, output, units
from tiny_ci.state.ledger import CONSUME, FAILED, TRIED, Entry
from tiny_ci.state.report import timestamp
from tiny_ci.state.status import Status
from tiny_ci.support.ssh import host_keys

SECONDS_FOR_NETWORK = 60


class Boot:
    """What the stages of one process share."""

    def __init__(self, session: Session, first: units.Stage, by_unit: bool) -> None:
        self.session, self.host, self.report = session, session.host, session.report
        self.first, self.by_unit = first, by_unit
        self.stage = first  # the one that is running
        self.files: Sequence[str] = ()
        self.force = False
        self.status = Status(self.host, session.layout, new_boot=first is units.LOCAL)
        self.report.status = self.status
        self.no_datasource = False
        self.taken_in = False
        self._plans: dict[str, runner.Plan] = {}

    def plan(self, stage: units.Stage) -> runner.Plan:
        if stage.group not in self._plans:
            if not self._plans and reapply.is_on(self.session):
                self.session.changed_keys = reapply.changed_keys(self.session)
            self._plans[stage.group] = runner.Plan(self.session, stage.group)
        return self._plans[stage.group]

    def take(self, *steps: Callable[[Boot], None]) -> None:
        """A step that fails is reported, and the boot goes on: the owner still needs a way in."""
        for step in steps:
            try:
                step(self)
            except Exception as error:
                self.report.log_traceback()
                doing = step.__name__.replace("_", " ")
                self.report.problem(ERROR, f"cannot {doing}: {describe(error)}")


def start_afresh(boot: Boot) -> None:
    stale = (identity.CONFIRMED, units.NO_DATASOURCE, *(stage.marker for stage in units.STAGES))
    boot.session.has_instance = False
    boot.host.discard(*stale, f"{boot.session.layout.link}/boot-finished")
    boot.host.write_volatile(units.ENABLED, "")
    boot.session.keep_system_config()


def make_up_for_the_local_stage(boot: Boot) -> None:
    """Amazon Linux replaces the local unit's command with a drop-in."""
    if not boot.status.has_run(units.LOCAL.key):
        boot.stage = units.LOCAL
        boot.take(*STEPS[units.LOCAL])
        boot.stage = units.NETWORK


def find_the_instance(boot: Boot) -> None:
    session = boot.session
    if not session.has_instance and not boot.no_datasource:
        try:
            boot.no_datasource = not identity.identify(session, online=False, force=boot.force)
        except MustWait:
            if boot.stage is units.LOCAL:
                return
            _wait_for_network(boot)
            boot.no_datasource = not identity.identify(session, online=True, force=boot.force)
        if boot.no_datasource:
            _disable_the_rest(boot)
    if session.has_instance:
        boot.status.v1["datasource"] = session.record.description


def _disable_the_rest(boot: Boot) -> None:
    boot.report.log("No instance datasource found.", "INFO")
    boot.host.discard(units.ENABLED)
    for marker in (units.NO_DATASOURCE, *(stage.marker for stage in units.STAGES[1:])):
        boot.host.write_volatile(marker, "")


def recover_the_instance(boot: Boot) -> None:
    """An earlier stage of this boot found the instance, but had nowhere to store it."""
    if boot.session.intake is None and not boot.taken_in and boot.host.exists(identity.CONFIRMED):
        find_the_instance(boot)
        take_in_user_data(boot)


def take_in_user_data(boot: Boot) -> None:
    """In the local stage, only if that needs no network and runs none of the user's code."""
    if boot.taken_in or not boot.session.has_instance:
        return
    try:
        _take_in(boot.session, may_wait=False)
    except MustWait:
        if boot.stage is units.LOCAL:
            return
        _wait_for_network(boot)
        _take_in(boot.session, may_wait=True)
    boot.taken_in = True


def _take_in(session: Session, may_wait: bool) -> None:
    stored, ledger = session.intake, session.ledger()
    if not session.record.whole and not session.record.user_data:
        return
    if stored and stored["complete"] and ledger.is_finished(CONSUME) and not stored.get("hooks"):
        return
    taken = intake.take_in(session, may_wait)
    if not taken["complete"]:
        ledger.set(CONSUME, "", Entry(TRIED))
        taken["complete"] = ledger.tries[CONSUME] >= limits.BOOTS_TO_TRY
    try:
        session.keep(taken)
    except OSError as error:  # it is in use all the same
        session.report.problem(ERROR, f"cannot store the user-data: {describe(error)}")
        return
    if taken["complete"] and not ledger.is_finished(CONSUME):
        ledger.close(CONSUME, runner.CHANGED)


def name_the_host(boot: Boot) -> None:
    """Early, so that a new instance's first DHCP request carries the name."""
    session, row = boot.session, table.BY_NAME["set_hostname"]
    is_new = not session.known or session.known.instance_id != session.record.instance_id
    if session.has_instance and is_new:
        frequency = dict(runner.listed(session.settings(), table.INIT)).get(row)
        if frequency and runner.is_due(session, row, frequency):
            _run_job(boot, runner.Job(row, table.ALWAYS, session))


def configure_the_network(boot: Boot) -> None:
    if not boot.no_datasource:
        networking.configure(boot.session)


def show_the_network(boot: Boot) -> None:
    if not boot.no_datasource:
        networking.show(boot.session)


def read_given_files(boot: Boot) -> None:
    if not boot.session.given:
        intake.give(boot.session, boot.files)


def redirect_output(boot: Boot) -> None:
    problems = Problems()
    settings = boot.session.settings(problems)["output"]
    boot.report.redirect(*output.targets(settings, boot.stage.group))
    boot.session.tell(problems)


def publish_the_config(boot: Boot) -> None:
    session = boot.session
    if not session.has_instance:
        return
    session.tell_input_problems()
    instance_data.publish(boot.host, session.record, session.system["config"], session.config)
    if session.settings()["manual_cache_clean"].flag():
        boot.host.write(f"{session.instance}/{instances.TRUST_MARKER}", "")


def check_that_state_lasts(boot: Boot) -> None:
    session = boot.session
    if session.has_instance and not session.ledger().closed.keys() - {CONSUME} and session.forgets:
        boot.report.problem(
            WARNING,
            f"{session.layout.cloud} is read-only or in memory, so every boot is a first boot and "
            "replaces the host keys; set system_info.paths.cloud_dir to a persistent partition",
        )


def run_modules(boot: Boot) -> None:
    session = boot.session
    if not session.has_instance:
        if not boot.host.exists(units.NO_DATASOURCE):
            boot.report.problem(ERROR, "No instance datasource found; run `tiny-ci init` first")
        return
    plan = boot.plan(boot.stage)
    session.tell(plan.problems)
    first_to_wait = plan.first_to_wait((table.NETWORK,)) if boot.stage is boot.first else None
    boot.host.meanwhile = [plan.begin, lambda: boot.take(begin_the_next_stage)]
    for job in plan:
        if job is first_to_wait:
            boot.take(wait_for_the_system)
        _run_job(boot, job)
    boot.host.meanwhile = []


def wait_for_the_system(boot: Boot) -> None:
    boot.host.begin_flush()
    _wait_for_network(boot)
    if boot.stage is units.FINAL and boot.by_unit and boot.host.live:
        from tiny_ci.host import readiness

        readiness.wait_for_services(lambda: boot.take(import_the_modules, record_the_work))


def import_the_modules(boot: Boot) -> None:
    """All of them now, before a command of the user's can upgrade Python under us."""
    list(boot.plan(boot.stage))


def _run_job(boot: Boot, job: runner.Job) -> None:
    outcome = runner.run(boot.session, job)
    if outcome.state == FAILED or outcome.changes:
        boot.report.say(repr(outcome) if boot.by_unit else "\n".join(outcome.lines()))


def _wait_for_network(boot: Boot) -> None:
    if boot.host.live and not boot.host.early:
        from tiny_ci.host import readiness

        limit = boot.session.settings()["tiny_ci"]["network_wait"].seconds(SECONDS_FOR_NETWORK)
        boot.report.log(readiness.wait_for_network(boot.host, limit), "INFO")


def mend_host_keys(boot: Boot) -> None:
    if boot.stage is units.NETWORK or boot.no_datasource:
        host_keys.mend(Context(boot.session, "ssh", table.ALWAYS))


def record_the_work(boot: Boot) -> None:
    boot.session.commit()


def begin_flush(boot: Boot) -> None:
    boot.host.begin_flush()


def plan_the_next_stage(boot: Boot) -> None:
    """Importing its modules takes about as long as a flush does."""
    _plan_that_runs_on(boot)


def begin_the_next_stage(boot: Boot) -> None:
    """Start its slow tools. `end_unwanted_tools` stops them if it does not run here after all."""
    if plan := _plan_that_runs_on(boot):
        plan.begin()


def _plan_that_runs_on(boot: Boot) -> runner.Plan | None:
    """The next stage's plan, if nothing in it has to wait for its own unit."""
    is_settled = boot.session.has_instance and (boot.taken_in or boot.stage is units.CONFIG)
    if not (boot.by_unit and is_settled) or boot.stage is units.FINAL:
        return None
    plan = boot.plan(units.STAGES[units.STAGES.index(boot.stage) + 1])
    return None if plan.first_to_wait() else plan


def end_unwanted_tools(boot: Boot) -> None:
    if boot.host.begun:
        from tiny_ci.host import aside

        aside.abandon(boot.host)


def close_the_boot(boot: Boot) -> None:
    session = boot.session
    if session.has_instance and boot.host.is_dir(session.instance):
        runner.tell_unfinished(session, boot.status.errors())
        if reapply.is_on(session):
            reapply.remember(session)
        finished = f"{kernel.uptime():.2f} - {timestamp()} - v. {__version__}\n"
        boot.host.write_volatile(f"{session.instance}/boot-finished", finished)


def tell_the_datasource(boot: Boot) -> None:
    if boot.session.has_instance:
        identity.after_stage(boot.session, boot.stage.name, clean=not boot.status.errors())


STEPS: dict[units.Stage, tuple[Callable[[Boot], None], ...]] = {
    units.LOCAL: (
        start_afresh,
        find_the_instance,
        take_in_user_data,
        name_the_host,
        configure_the_network,
        mend_host_keys,
        begin_flush,
        plan_the_next_stage,
        record_the_work,
    ),
    units.NETWORK: (
        make_up_for_the_local_stage,
        find_the_instance,
        configure_the_network,
        take_in_user_data,
        read_given_files,
        redirect_output,
        show_the_network,
        publish_the_config,
        check_that_state_lasts,
        run_modules,
        mend_host_keys,
        begin_flush,
        begin_the_next_stage,
        record_the_work,
        tell_the_datasource,
    ),
    units.CONFIG: (
        recover_the_instance,
        read_given_files,
        run_modules,
        begin_flush,
        plan_the_next_stage,
        record_the_work,
    ),
    units.FINAL: (
        recover_the_instance,
        read_given_files,
        run_modules,
        record_the_work,
        close_the_boot,
        tell_the_datasource,
    ),
}
