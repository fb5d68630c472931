"""What is read before any work starts: the image's config, and the instance that is stored."""

from __future__ import annotations

from typing import NamedTuple

from tiny_ci.config import system
from tiny_ci.config.problems import NOTICE
from tiny_ci.config.system import SystemConfig
from tiny_ci.host import Host, kernel
from tiny_ci.record import NONE_ID, Record, UserData
from tiny_ci.state import cache, instance_data, instances
from tiny_ci.state.layout import CONFIG_CACHE, STAND_IN, Layout
from tiny_ci.state.ledger import Ledger
from tiny_ci.state.originals import Originals
from tiny_ci.state.report import Report


class Instance(NamedTuple):
    record: Record  # what the datasource said
    user_data: UserData | None  # parsed; None until a boot has read it
    folder: str
    ledger: Ledger
    once_ledger: Ledger  # the machine's, for what runs once ever


class Machine(NamedTuple):
    host: Host
    report: Report
    system: SystemConfig
    layout: Layout
    known: Instance | None  # the instance that the machine last was

    @property
    def forgets(self) -> bool:
        """Whether the next boot will know nothing of this one."""
        return kernel.is_in_memory(self.host, self.layout.state)

    def keep_originals(self, by_hand: bool = False) -> None:
        """From now on, record for `reset` how each thing was before this run changed it."""

        def tell(what: str) -> None:
            self.report.log(f"cannot keep the original of {what}, for reset", "INFO")
            self.report.problem(NOTICE, "a reset will not undo all of this run; the log says what")

        if not self.host.dry:
            self.host.disk.recorder = Originals(self.host, self.layout, tell, by_hand)

    def instance(self, record: Record | None) -> Instance:
        """The stored state of `record`'s instance. Work done without one has a folder too."""
        host, layout = self.host, self.layout
        folder = layout.instance(record.instance_id) if record else layout.no_instance
        return Instance(
            record or Record("None", NONE_ID),
            instances.load_user_data(host, folder),
            folder,
            Ledger(host, folder),
            Ledger(host, layout.data, f"{layout.state}/sem", ".once"),
        )


def open_machine(host: Host, debug: bool = False) -> Machine:
    config = cache.load_as(SystemConfig, host, CONFIG_CACHE)
    if not config or config.identity != system.identity(host, config.conf_d):
        config = read_system_config(host)
    layout = Layout(config.cloud_dir)
    record = instances.known(host, layout)
    if not record and kernel.is_read_only(host, layout.cloud):
        layout = Layout(layout.cloud, STAND_IN)
        record = instances.known(host, layout)
    machine = Machine(host, Report(host, debug), config, layout, None)
    return machine._replace(known=machine.instance(record)) if record else machine


def read_system_config(host: Host, record: Record | None = None) -> SystemConfig:
    """Templates among its files see `record`, or else the stored one."""
    from tiny_ci.config import layers

    plain = layers.read(host)
    if not plain.templates:
        return plain
    record = record or instances.known(host, Layout(plain.cloud_dir))
    return layers.read(host, instance_data.variables(host, record, plain.config), bool(record))


def cache_system_config(machine: Machine) -> None:
    if not machine.system.is_cached:
        data = machine.system._replace(is_cached=True)._asdict()
        host, path = machine.host, f"{machine.layout.data}/{system.CACHE}"
        try:
            cache.save(host, path, data)
            if host.resolve(path) != host.resolve(CONFIG_CACHE):  # only the config knows its place
                host.symlink(CONFIG_CACHE, path)
        except OSError:
            return  # the next boot reads the files again
