"""Running a stage's modules, each once the network or the services that it needs are there."""

from __future__ import annotations

import time
from collections.abc import Iterator

from tiny_ci import table
from tiny_ci.boot import reapply
from tiny_ci.boot.steps import Boot, step
from tiny_ci.config.problems import ERROR, NOTICE, WARNING, Problems
from tiny_ci.engine import leftovers, runner
from tiny_ci.engine.run import Run
from tiny_ci.state import units
from tiny_ci.state.ledger import FAILED

SECONDS_FOR_NETWORK = SECONDS_FOR_DOWNLOADS = 60
SECONDS_IF_BRIEF = 5


def due_jobs(boot: Boot, stage: units.Stage) -> Iterator[runner.Job]:
    run = boot.run
    rows = runner.listed(run.settings(), stage.group)
    own = runner.jobs(run._replace(asked=reapply.changed_keys(run)), rows)
    return _with_applied_files(run, stage, list(own)) if boot.is_on_new_root else own


def _with_applied_files(
    run: Run, stage: units.Stage, own: list[runner.Job]
) -> Iterator[runner.Job]:
    """They follow the instance's own config, but precede the last stage's scripts."""
    from tiny_ci.boot.new_root import applied_files

    later = (at for at, job in enumerate(own) if stage is units.FINAL and not job.row.is_redone)
    at = next(later, len(own))
    return iter([*own[:at], *applied_files.jobs(run, stage.group), *own[at:]])


@step("run the modules")
def run_modules(boot: Boot) -> Boot:
    if not boot.instance:
        if not boot.machine.host.exists(units.NO_DATASOURCE):
            boot.machine.report.problem(
                ERROR, "No instance datasource found; run `tiny-ci init` first"
            )
        return boot
    run, problems = boot.run, Problems()
    if table.LIST_KEYS[boot.stage.group] in run.config:
        runner.listed(run.settings(problems), boot.stage.group)
        run.report(problems)
    # All are imported now, before a command of the user's can upgrade Python under us.
    jobs = boot.jobs or list(due_jobs(boot, boot.stage))
    if boot.stage is units.FINAL:
        jobs = _postponed_jobs(boot, (table.FINAL,)) + jobs
    boot = _run_jobs(boot._replace(jobs=None), jobs)
    if jobs := _postponed_jobs(boot, (table.NETWORK, table.SERVICES)):
        boot.run.commit()
        boot.machine.host.write_volatile(units.RELEASED, "")
        boot = _run_jobs(boot, jobs)
    return boot


def _postponed_jobs(boot: Boot, reasons: tuple[str, ...]) -> list[runner.Job]:
    left, run = leftovers.postponed(boot.machine.host), boot.run
    rows = runner.listed(run.settings(), table.INIT) if left else []
    return [runner.prepare(run, *each) for each in rows if left.get(each[0].name) in reasons]


def _run_jobs(boot: Boot, jobs: list[runner.Job]) -> Boot:
    at_end = list(boot.at_end)
    met = {""} if boot.stage is boot.first else {"", table.NETWORK, table.SERVICES}
    postponed = leftovers.postponed(boot.machine.host)
    for job in jobs:
        is_postponed = postponed.pop(job.row.name, "")
        if is_postponed or runner.is_due(job.run, job.row, job.frequency):  # it may be listed twice
            need = table.NETWORK if is_postponed else runner.waits_for(job)
            # Services may follow the network, so they are waited for once, and after it.
            if need not in met and table.NETWORK in (need, *map(runner.waits_for, jobs)):
                need = table.NETWORK
                try_waiting_for_network(boot)
            if need not in met:
                wait_for_services(boot)
            met |= {need, table.SERVICES} if need else set()
            at_end += execute(boot, _within_stage(boot, job)).at_end
    return boot._replace(at_end=at_end)


def _within_stage(boot: Boot, job: runner.Job) -> runner.Job:
    """Ordinary services and sshd wait for the network stage, which limits what a job can do."""
    if boot.stage is not units.NETWORK or boot.first is not units.NETWORK:
        return job
    from tiny_ci.host import readiness

    lacks: tuple[str, ...] = ()
    if _holds_services(boot) and job.row.needs:
        is_late = readiness.needs_services(boot.machine.host)
        lacks = (table.SERVICES, table.NETWORK) if is_late else (table.SERVICES,)
    mode = job.run.mode._replace(lacks=lacks, deadline=time.monotonic() + SECONDS_FOR_DOWNLOADS)
    return job._replace(run=job.run._replace(mode=mode))


def _holds_services(boot: Boot) -> bool:
    host = boot.machine.host
    is_in_unit = boot.by_unit and boot.first is units.NETWORK and host.live
    return is_in_unit and not host.exists(units.RELEASED)


@step("check that services have waited")
def warn_if_services_came_first(boot: Boot) -> None:
    host, report = boot.machine.host, boot.machine.report
    cause = host.text(units.RELEASED).strip() if boot.first is units.NETWORK else ""
    if cause and boot.by_unit and boot.instance and boot.instance.ledger.closing:
        report.problem(WARNING, f"services started before the files and users were made: {cause}")


@step("keep the earlier run's problems")
def keep_earlier_problems(boot: Boot) -> None:
    """Running a stage again does not clear what it has not done again."""
    instance, report = boot.instance, boot.machine.report
    ledgers = (instance.ledger, instance.once_ledger) if instance else ()
    for level, text, module in boot.status.earlier_problems():
        is_unfinished = any(
            e.message == text for each in ledgers for e in each.unfinished().values()
        )
        if is_unfinished or (level in (WARNING, NOTICE) and module not in report.modules_run):
            report.module = module
            report.problem(level, text)
    report.module = ""


def execute(boot: Boot, job: runner.Job) -> runner.Outcome:
    outcome = runner.execute(job)
    if outcome.state == FAILED or outcome.changes:
        boot.machine.report.say(outcome.heading if boot.by_unit else "\n".join(outcome.lines()))
    return outcome


@step("wait for the network")
def try_waiting_for_network(boot: Boot) -> None:
    wait_for_network(boot, to_fetch=False)


@step("wait for the services")
def wait_for_services(boot: Boot) -> None:
    if boot.stage is units.FINAL and boot.by_unit and boot.machine.host.live:
        from tiny_ci.boot import waiting

        waiting.for_services(boot.machine.host, boot.machine.report.say)


def wait_for_network(boot: Boot, to_fetch: bool, is_brief: bool = False) -> None:
    host = boot.machine.host
    if host.live and not host.early:
        from tiny_ci.boot import waiting
        from tiny_ci.host import readiness, resolver

        limit = boot.run.settings()["tiny_ci"]["network_wait"].seconds(SECONDS_FOR_NETWORK)
        limit = min(limit, SECONDS_IF_BRIEF) if is_brief else limit
        said = waiting.for_network(host, limit, to_fetch, _holds_services(boot))
        if is_brief and not readiness.has_default_route():
            host.discard(readiness.WAITED)  # a module that needs the network still gets its wait
        boot.machine.report.log(said, "INFO")
        resolver.follow_networkd(host)  # its unit may be a moment behind
