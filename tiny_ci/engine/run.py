"""One run of the engine: a machine, an instance, the config that they give, and a mode."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from tiny_ci.config import locate
from tiny_ci.config.problems import Problems
from tiny_ci.config.stack import Layer, stack
from tiny_ci.config.values import Config
from tiny_ci.engine.machine import Instance, Machine
from tiny_ci.record import Script, UserData
from tiny_ci.state import instance_data, instances

if TYPE_CHECKING:
    from tiny_ci.userdata.reading import Reader


class Mode(NamedTuple):
    """What a run may do. The defaults are a boot's; each command changes a few."""

    resumes: bool = True  # semaphores and the ledger say what is still to do
    unattended: bool = True  # nobody asked for this run, and the next boot may repeat it
    keeps_failures: bool = True  # later boots report and retry them
    repeats: bool = True  # an action may be done though the same one has succeeded before
    prunes: bool = True  # what we wrote earlier, and the config no longer has, is removed
    more_follow: bool = True  # the later modules run too
    saves_commands: bool = True  # they are stored for the final stage, not run at once
    runs_commands: bool = True
    traces: bool = False  # the shell shows each command
    makes_host_keys: bool = True
    changes_power: bool = True
    erases: bool = True  # `overwrite: true` is obeyed
    locks_passwords: bool = True  # also those of which the config says nothing
    names_edits: bool = False  # a login that someone has changed since is named
    keeps_edits: bool = False  # and left as it is
    lacks: tuple[str, ...] = ()  # of table.NETWORK and SERVICES, what comes later in this stage
    deadline: float = 0  # by the monotonic clock; a slower download goes on in the final stage
    new_root: bool = False  # the work was done before, on a root that has been replaced
    is_own: bool = True  # the config is the instance's, with no file laid over it
    is_stored: bool = True  # and is the one that later boots will use


class Run(NamedTuple):
    machine: Machine
    instance: Instance
    mode: Mode
    config: Layer
    given: Sequence[UserData] = ()  # files given by hand, the most important first
    asked: frozenset[str] = frozenset()  # keys that wake their modules, whatever the semaphores say
    under_file: Layer | None = None  # set when a module merges a given file with this by itself
    scripts: Sequence[Script] = ()  # to run in place of the instance's own

    @property
    def has_instance(self) -> bool:
        return self.instance.folder != self.machine.layout.no_instance

    def settings(self, problems: Problems | None = None) -> Config:
        return Config(self.config, problems or Problems())

    def documents(self) -> list[tuple[str, str]]:
        """The name and text of everything that the config came from, the most important first."""
        from tiny_ci.config import layers

        host, user_data = self.machine.host, self.instance.user_data
        own = user_data.documents if user_data else []
        if own is None:
            own = instances.load_documents(host, self.instance.folder)
        given = [document for file in self.given for document in file.documents or ()]
        return [*given, *own, *layers.documents(host, self.machine.system.conf_d)]

    def report(self, problems: Problems) -> list[tuple[str, str]]:
        """Report these problems with their files and lines, and return them so."""
        return self.machine.report.all(locate.lines(problems, self.documents))

    def commit(self) -> None:
        """Flush the work so far, and record it."""
        host, (_, _, folder, *ledgers) = self.machine.host, self.instance
        host.flush()
        if not self.has_instance and any(each.pending for each in ledgers):
            host.mkdir(f"{folder}/sem")
        if host.is_dir(folder):  # a script may have run `clean`, to bake an image
            for ledger in ledgers:
                ledger.commit()


def new_run(
    machine: Machine, instance: Instance | None, mode: Mode, given: Sequence[UserData] = ()
) -> Run:
    """Stack the layers: given files, user-data, vendor-data, the datasource's and the image's."""
    instance = instance or machine.instance(None)
    user_data = instance.user_data
    layers = [
        *(user_data.layers if user_data else ()),
        instance.record.config,
        machine.system.config,
    ]
    if user_data and user_data.joins:
        from tiny_ci.config import joining

        layers = joining.across(layers, user_data.joins)
    config = stack(*(layer for file in given for layer in file.layers), *layers)
    if given:
        mode = mode._replace(is_own=False, is_stored=False)
    return Run(machine, instance, mode, config, given)


def reader_for(run: Run) -> Reader:
    """One that saves nothing and runs no code."""
    from tiny_ci.userdata.reading import Reader

    host, config, record = run.machine.host, run.machine.system.config, run.instance.record
    return Reader(
        host,
        lambda: instance_data.variables(host, record, config),
        record.launch_index,
        run.instance.folder,
    )


def read_files(run: Run, paths: Sequence[str]) -> list[UserData]:
    """Files of the running system that were given by hand, and then $CLOUD_CFG's."""
    given = []
    for path in filter(None, (*paths, os.environ.get("CLOUD_CFG"))):
        with open(path, "rb") as file:
            given.append(reader_for(run).read_file(path, file.read()))
    return given
