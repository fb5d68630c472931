"""Reading an instance's user-data at boot: scripts are saved, and boothooks and handlers run."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

from tiny_ci.config import keys, template
from tiny_ci.config.problems import ERROR, NOTICE, WARNING
from tiny_ci.config.system import KERNEL_URL_FILE
from tiny_ci.config.text import encode
from tiny_ci.engine.context import Context, Kind
from tiny_ci.engine.machine import cache_system_config, read_system_config
from tiny_ci.engine.run import Run
from tiny_ci.errors import Failure, describe, may_pass
from tiny_ci.host import kernel
from tiny_ci.record import UserData
from tiny_ci.sources import SIGNERS, has_signers
from tiny_ci.state import instance_data, roots
from tiny_ci.state.instances import CONFIG_FILES
from tiny_ci.support import secret_files
from tiny_ci.userdata import kinds, mime_writing
from tiny_ci.userdata.contents import CODE, Contents
from tiny_ci.userdata.kinds import Part
from tiny_ci.userdata.reading import USER, Reader

# A script that the user-data put outside the instance's folder.
SCRIPT = Kind("script", lambda host, path, _: host.remove(path))


class BootReader(Reader):
    """`wait(to_fetch)` is called before anything is fetched, and before any user's code runs."""

    def __init__(self, run: Run, wait: Callable[[bool], object]) -> None:
        self.run, self.machine, self.wait = run, run.machine, wait
        host, (record, earlier, folder, *_) = run.machine.host, run.instance
        super().__init__(host, self._variables, record.launch_index, folder)
        self.has_templates = bool(self.machine.system.templates)
        # If an outage kept some data back, a later boot must run its modules again.
        self.complete = not set(record.missing) - {"network_config", "extra"}
        self.context = Context(run, "boothook")
        self.boothooks: list[str] = []
        self.handled: list[str] = []
        # When a retry gets more parts, the scripts that have run keep their names, so that none
        # runs twice and no new one is taken for them.
        self.paths = dict((earlier and earlier.paths) or {})

    def read(self) -> UserData:
        """Afterwards `machine` has the image's config as this instance sees it."""
        if self.machine.system.templates:
            from tiny_ci.config import layers

            self._read_system_config_again()
            texts = layers.documents(self.host, self.machine.system.conf_d)
            if any(template.is_jinja(text) and "device." in text for _, text in texts):
                self._device()
        self._fetch_kernel_config()
        found = self.read_record(self.run.instance.record, self.machine.system.config)
        found = found._replace(has_templates=self.has_templates)
        return found._replace(boothooks=self.boothooks, handled=self.handled, paths=self.paths)

    def _variables(self) -> dict[str, Any]:
        self.has_templates = True
        record = self.run.instance.record
        found = instance_data.variables(self.host, record, self.machine.system.config)
        return {**found, "device": self._device}

    def _device(self) -> dict[str, str]:
        from tiny_ci.state import device

        facts = device.facts(self.host, self.machine.layout.data)
        if not self.context.recall(*roots.RENDERED_FOR):
            self.context.remember(*roots.RENDERED_FOR, facts.get("id"))
        return facts

    def replay_handlers(self, source: str) -> None:
        """Run the part handlers on a later boot, with the parts that the first one saved."""
        from tiny_ci.userdata import mime

        parts = mime.split(self.host.read(f"{self.folder}/{source}.txt.i") or b"", source)
        list(self._unhandled(source, parts))  # the other parts were dealt with the first time

    def fetch(self, url: str, once: bool) -> bytes:
        from tiny_ci.fetch import is_local
        from tiny_ci.userdata import includes

        path = includes.cache_path(self.folder, url) if once else ""
        body = self.host.read(path) if once else None
        if not body:  # a power cut can leave the copy empty
            if not is_local(url):
                self.wait(True)
            body = includes.get(self.host, url)
            if once and self._save(path, body):
                self.host.flush()  # the URL may never answer again
        return body

    def take(self, source: str, parts: list[Part], contents: Contents) -> None:
        self._save(f"{self.folder}/{source}.txt.i", mime_writing.join(parts))
        for number, part in enumerate(self._unhandled(source, parts), 1):
            if part.kind == kinds.BOOTHOOK:
                self._run_boothook(part, number)
            elif part.kind in CODE:
                self._save_script(source, part, number)
            else:
                contents.add(part)
        self._save(f"{self.folder}/{CONFIG_FILES[source]}", encode(contents.as_text()))

    def pass_over(self, source: str) -> None:
        self._save(f"{self.folder}/{source}.txt.i", mime_writing.join([]))

    def _unhandled(self, source: str, parts: list[Part]) -> Iterator[Part]:
        """Give the part handlers their parts, and yield the others, all in order."""
        installed = self._installed_handlers()
        if not parts or not (installed or any(part.kind == kinds.HANDLER for part in parts)):
            yield from parts
        elif self.host.live:
            self.wait(False)
            yield from self._through_handlers(source, parts, installed)
        else:
            self.problems.append((NOTICE, f"{source}: no part handler runs under --root"))
            yield from (p for p in parts if p.kind in kinds.ALL and p.kind != kinds.HANDLER)

    def _installed_handlers(self) -> dict[str, bytes]:
        """The image's part handlers, by path. An unreadable one must not cost the user-data."""
        folder, found = f"{self.machine.layout.cloud}/handlers", {}
        try:
            paths = [f"{folder}/{name}" for name in self.host.names(folder) if name.endswith(".py")]
        except OSError as error:
            paths = []
            self.machine.report.problem(WARNING, f"{describe(error)}; it is ignored")
        for path in paths:
            try:
                found[path] = self.host.read(path) or b""
            except OSError as error:
                self.machine.report.problem(WARNING, f"{describe(error)}; it is ignored")
        return found

    def _through_handlers(
        self, source: str, parts: list[Part], installed: dict[str, bytes]
    ) -> Iterator[Part]:
        from tiny_ci.boot.part_handlers import Handlers

        handlers, numbers = Handlers(self.run), count()
        for path, code in installed.items():
            handlers.load(path, code)
        prefix = "" if source == USER else f"{source}-"
        for part in parts:
            if part.kind == kinds.HANDLER:
                name = f"{prefix}part-handler-{next(numbers):03}.py"
                path, code = f"{self.folder}/handlers/{name}", kinds.tidy(part.body)
                self._save(path, code)
                handlers.load(path, code)
            elif not handlers.take(part):
                yield part
        handlers.end()
        if handlers.every_boot:
            self.handled.append(source)

    def _run_boothook(self, part: Part, number: int) -> None:
        if self.host.live:
            self.wait(False)
        path = self._path_for(part, f"{self.folder}/boothooks/{part.saved_as(number)}")
        if self._save(path, kinds.boothook(part.body), 0o700):
            self.boothooks.append(path)
            self.context.run_command(path.rpartition("/")[2], [path])

    def _save_script(self, source: str, part: Part, number: int) -> None:
        folder = f"{self.folder}/scripts" if source == USER else f"{self.folder}/scripts/vendor"
        if part.kind in kinds.PERIODIC:
            folder = f"{self.machine.layout.cloud}/scripts/{kinds.PERIODIC[part.kind]}"
        path = self._path_for(part, f"{folder}/{part.saved_as(number)}")
        with self.context.making(SCRIPT, [path] if part.kind in kinds.PERIODIC else []):
            self._save(path, kinds.tidy(part.body), 0o700)

    def _path_for(self, part: Part, wanted: str) -> str:
        """`wanted`, with a number after it if another script has that name."""
        key = f"{part.trail} {part.kind}"
        if key not in self.paths:
            reserved = (f"{self.folder}/scripts/{name}" for name in ("runcmd", "vendor"))
            taken = {*self.paths.values(), *reserved}
            choices = (f"{wanted}.{number:03}" if number else wanted for number in count())
            self.paths[key] = next(path for path in choices if path not in taken)
        return self.paths[key]

    def _save(self, path: str, content: bytes, mode: int = 0o600) -> bool:
        try:
            self.host.write(path, content, mode)
        except (OSError, Failure) as error:
            if mode & 0o100:
                self._fail("cannot save a script", error)
            else:  # only a copy, for people to read
                self.context.log(f"cannot keep state: {describe(error)}")
            return False
        return True

    def _fail(self, what: str, error: Exception) -> None:
        self.problems.append((ERROR, f"{what}: {describe(error)}"))
        self.complete = self.complete and not may_pass(error)

    def _fetch_kernel_config(self) -> None:
        url = kernel.option(self.host, "cloud-config-url").strip("'")
        path = f"{self.machine.system.conf_d}/{KERNEL_URL_FILE}"
        if not url or self.host.read(path):
            return
        if has_signers(self.host):
            text = f"cloud-config-url is ignored: it is not signed, and the image has {SIGNERS}"
            self.problems.append((WARNING, text))
            return
        try:
            body = self.fetch(url, once=False)
            if kinds.sniff(body) != kinds.CONFIG:
                raise Failure("the reply is not cloud-config", "start it with #cloud-config")
        except (Failure, OSError) as error:
            self._fail("cloud-config-url", error)
            return
        with self.context.making(secret_files.OURS, [path]):
            is_saved = self._save(path, body)
        if is_saved:
            self._read_system_config_again()
        else:
            config, problems = keys.read("cloud-config-url", kinds.text_of(body), from_image=True)
            self.layers.append(config)
            self.problems += problems

    def _read_system_config_again(self) -> None:
        system = read_system_config(self.host, self.run.instance.record)
        self.machine = self.machine._replace(system=system)
        cache_system_config(self.machine)


class Rereader(BootReader):
    """It fetches as a boot does, but saves nothing and runs no code."""

    take, pass_over = Reader.take, Reader.pass_over
