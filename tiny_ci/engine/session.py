"""What one run knows: the machine, its instance, and the config that results."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tiny_ci.config import system
from tiny_ci.config.problems import Problems
from tiny_ci.config.stack import stack
from tiny_ci.config.values import Config
from tiny_ci.errors import Failure
from tiny_ci.host import Host, kernel
from tiny_ci.record import NONE_ID, Record
from tiny_ci.state import cache, instances
from tiny_ci.state.layout import CLOUD_DIR, RUN, STAND_IN, Layout
from tiny_ci.state.ledger import Ledger
from tiny_ci.state.report import Report

# Why modules run. Only a boot obeys semaphores, resumes from the ledger, or makes new host keys.
BOOT, SINGLE, APPLY = "boot", "single", "apply"
DOCUMENTS = "documents.json"
RESULTS = f"{RUN}/module-results"


class Session:
    def __init__(self, host: Host, cause: str = BOOT, debug: bool = False) -> None:
        self.host, self.cause = host, cause
        self.report = Report(host, debug)
        self.run_commands = True
        self.trace = False
        self.results: dict[str, str] = {}  # how each module ended, until the next commit
        self.at_end: list[Callable[[], object]] = []  # run once everything is recorded
        self.system = _system_config(host)
        self.layout = Layout(self.system["cloud_dir"])
        self.known = instances.known(host, self.layout)
        if not self.known and kernel.is_read_only(host, self.layout.cloud):
            self.layout = Layout(self.layout.cloud, STAND_IN)
            self.known = instances.known(host, self.layout)
        self.changed_keys: set[str] = set()  # of a seed that is being applied again
        self.record = Record("None", NONE_ID)
        self.has_instance = False
        # User-data's `layers` and `problems`, whether it is `complete`, and if it has `hooks`.
        self.intake: dict[str, Any] | None = None
        self.given: list[dict[str, Any]] = []  # the same for each --file
        self.config: dict[str, Any] = self.system["config"]
        self._ledgers: dict[bool, Ledger] = {}

    @property
    def instance(self) -> str:
        layout = self.layout
        return layout.instance(self.record.instance_id) if self.has_instance else layout.no_instance

    @property
    def forgets(self) -> bool:
        """Whether the next boot will know nothing of this one."""
        return kernel.is_in_memory(self.host, self.layout.state)

    def become(self, record: Record) -> None:
        self.record, self.has_instance, self._ledgers = record, True, {}
        self.use(cache.load(self.host, f"{self.instance}/{instances.INTAKE}"))

    def use(self, intake: dict[str, Any] | None) -> None:
        self.intake = intake
        layers = [layer for one in (*self.given, intake) if one for layer in one["layers"]]
        self.config = stack(*layers, self.record.config, self.system["config"])

    def keep(self, intake: dict[str, Any]) -> None:
        """Use `intake`, and store it so that no later boot parses it again."""
        self.use(intake)
        cache.save(self.host, f"{self.instance}/{DOCUMENTS}", {"documents": intake["documents"]})
        kept = {key: value for key, value in intake.items() if key != "documents"}
        cache.save(self.host, f"{self.instance}/{instances.INTAKE}", kept)

    def keep_system_config(self) -> None:
        if self.system.pop("fresh", False):
            try:
                cache.save(self.host, f"{self.layout.data}/{system.CACHE}", self.system)
            except OSError:
                return  # it is only a cache

    def ledger(self, once: bool = False) -> Ledger:
        """This instance's ledger, or the machine's for what runs once ever."""
        if once not in self._ledgers:
            self._ledgers[once] = (
                Ledger(self.host, self.layout.data, f"{self.layout.state}/sem", ".once")
                if once
                else Ledger(self.host, self.instance, f"{self.instance}/sem")
            )
        return self._ledgers[once]

    def results_of_this_boot(self) -> dict[str, str]:
        return dict(line.partition(" ")[::2] for line in self.host.text(RESULTS).splitlines())

    def commit(self) -> None:
        if self.results:
            lines = "".join(f"{name} {state}\n" for name, state in self.results.items())
            self.host.append(RESULTS, lines, 0o644)
            self.results = {}
        self.host.flush()
        if not self.has_instance and any(ledger.pending for ledger in self._ledgers.values()):
            self.host.mkdir(f"{self.instance}/sem")
        if self.host.is_dir(self.instance):  # a script may have run `clean`, to bake an image
            for ledger in self._ledgers.values():
                ledger.commit()

    def settings(self, problems: Problems | None = None) -> Config:
        return Config(self.config, problems or Problems())

    def documents(self) -> list[tuple[str, str]]:
        """The name and text of everything that the config came from, the most important first."""
        from tiny_ci.config import layers

        stored = self.intake or {}
        if self.intake and "documents" not in stored:
            stored = cache.load(self.host, f"{self.instance}/{DOCUMENTS}") or {}
        own = [document for one in (*self.given, stored) for document in one.get("documents", ())]
        return [*own, *layers.documents(self.host, self.system["conf_d"])]

    def tell(self, problems: Problems) -> list[tuple[str, str]]:
        lines = problems.report(self.documents)
        for level, text in lines:
            self.report.problem(level, text)
        return lines

    def tell_input_problems(self) -> None:
        for one in (*self.given, self.intake, self.system):
            for level, text in one["problems"] if one else ():
                self.report.problem(level, text)

    def require_known_instance(self) -> None:
        if not self.known:
            raise Failure("this machine has no instance yet", "boot it, or run `tiny-ci init`")
        self.become(self.known)


def _system_config(host: Host) -> dict[str, Any]:
    cached = cache.load(host, f"{CLOUD_DIR}/data/{system.CACHE}")
    if cached and cached.get("identity") == system.identity(host, cached.get("conf_d", "")):
        return cached
    from tiny_ci.config import layers

    return {**layers.read(host), "fresh": True}
