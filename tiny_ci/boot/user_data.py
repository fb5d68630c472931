"""A boot's pass over an instance's data: scripts are saved, and boothooks and handlers run."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count
from typing import Any

from tiny_ci.config import keys, layers
from tiny_ci.config.problems import ERROR, NOTICE, WARNING, Problems
from tiny_ci.config.stack import stack
from tiny_ci.config.text import encode
from tiny_ci.config.values import Config
from tiny_ci.engine.context import Context
from tiny_ci.engine.session import Session
from tiny_ci.errors import Failure, MustWait, describe, may_pass
from tiny_ci.host import kernel
from tiny_ci.state.ledger import CONSUME
from tiny_ci.table import ALWAYS
from tiny_ci.userdata import kinds, mime_writing
from tiny_ci.userdata.contents import CODE, Contents
from tiny_ci.userdata.expand import Expander
from tiny_ci.userdata.kinds import Part

USER = "user-data"
CONFIG_FILES = {
    USER: "cloud-config.txt",
    "vendor-data": "vendor-cloud-config.txt",
    "vendor-data2": "vendor2-cloud-config.txt",
}
KERNEL_URL = "cloud-config-url="
KERNEL_URL_FILE = "91_kernel_cmdline_url.cfg"


class Pass:
    def __init__(self, session: Session, may_wait: bool) -> None:
        self.session, self.host, self.may_wait = session, session.host, may_wait
        self.first = not session.ledger().is_finished(CONSUME)
        self.context = Context(session, "boothook", ALWAYS)
        self.layers: list[dict[str, Any]] = []
        self.documents: list[tuple[str, str]] = []
        self.problems: list[tuple[str, str]] = []
        self.complete = True
        self.boothooks: list[str] = []
        self.every_boot: list[str] = []  # the sources with a handler that always runs
        # Where each script is, by its part's trail. When a retry gets more parts, those that
        # have run keep their names, so that none runs twice and no new one is taken for them.
        self.paths: dict[str, str] = dict((session.intake or {}).get("paths", {}))

    def run(self) -> dict[str, Any]:
        session, record = self.session, self.session.record
        if session.system.get("templates"):
            self.reread_system_config()
        self.take_kernel_url()
        if record.user_data is None:
            self.complete = False
            self.problems.append((ERROR, f"{USER}: it could not be downloaded"))
        allowed = self.settings()["allow_userdata"].flag(True)
        if record.user_data and not allowed:
            self.problems.append((NOTICE, f"{USER}: ignored, because allow_userdata is false"))
        self.take(USER, [record.user_data or b""] if allowed else [], 0, [])
        settings = self.settings()
        for name, blobs in (
            ("vendor-data", record.vendor_data),
            ("vendor-data2", record.vendor_data2),
        ):
            switches = settings[name.replace("-", "_")]
            if blobs and switches["enabled"].flag(True):
                self.take(name, blobs, 1, switches["disabled_handlers"].words())
            else:
                self.save(f"{session.instance}/{name}.txt.i", mime_writing.join([]))
        self.problems += settings.problems.report(lambda: self.documents)
        return {
            "layers": self.layers,
            "documents": self.documents,
            "problems": self.problems,
            "complete": self.complete,
            "hooks": bool(self.boothooks or self.every_boot),
            "boothooks": self.boothooks,
            "handled": self.every_boot,
            "paths": self.paths,
        }

    def settings(self) -> Config:
        below = self.session.record.config, self.session.system["config"]
        return Config(stack(*self.layers, *below), Problems())

    def variables(self) -> dict[str, Any]:
        return layers.variables(self.host, self.session.record, self.session.system["config"])

    def take(self, source: str, blobs: list[bytes], rank: int, disabled: list[str]) -> None:
        session = self.session
        index = session.record.launch_index if source == USER else None
        expander = Expander(self.fetch, self.variables, index)
        contents = Contents(index, ERROR if source == USER else WARNING)
        parts = [
            part.but(filename=part.filename or f"part-{number:03}")
            for number, part in enumerate(expander.expand(source, list(filter(None, blobs))), 1)
            if part.kind not in disabled
        ]
        self.save(f"{session.instance}/{source}.txt.i", mime_writing.join(parts))
        for number, part in enumerate(self.unhandled(source, parts), 1):
            if part.kind in CODE:
                self.take_code(source, part, number)
            else:
                contents.add(part)
        self.save(f"{session.instance}/{CONFIG_FILES[source]}", encode(contents.as_text()))
        self.layers.insert(rank, contents.config)
        self.documents += contents.documents
        self.problems += expander.problems + contents.problems
        self.complete = self.complete and expander.complete

    def unhandled(self, source: str, parts: list[Part]) -> Iterator[Part]:
        """Give the part handlers their parts, and yield the others, all in order."""
        installed = self.installed_handlers()
        if not parts or not (installed or any(part.kind == kinds.HANDLER for part in parts)):
            yield from parts
        elif self.host.live:
            self.wait()
            yield from self.through_handlers(source, parts, installed)
        else:
            self.problems.append((NOTICE, f"{source}: no part handler runs under --root"))
            yield from (p for p in parts if p.kind in kinds.ALL and p.kind != kinds.HANDLER)

    def installed_handlers(self) -> dict[str, bytes]:
        """The image's own, by path. One that cannot be read must not cost the user-data."""
        folder, found = f"{self.session.layout.cloud}/handlers", {}
        try:
            paths = [f"{folder}/{name}" for name in self.host.names(folder) if name.endswith(".py")]
        except OSError as error:
            paths = []
            self.ignore(error)
        for path in paths:
            try:
                found[path] = self.host.read(path) or b""
            except OSError as error:
                self.ignore(error)
        return found

    def ignore(self, error: OSError) -> None:
        self.session.report.problem(WARNING, f"{describe(error)}; it is ignored")

    def through_handlers(
        self, source: str, parts: list[Part], installed: dict[str, bytes]
    ) -> Iterator[Part]:
        from tiny_ci.boot.part_handlers import Handlers

        handlers, numbers = Handlers(self.session, self.first), count()
        for path, code in installed.items():
            handlers.load(path, code)
        prefix = "" if source == USER else f"{source}-"
        for part in parts:
            if part.kind == kinds.HANDLER:
                name = f"{prefix}part-handler-{next(numbers):03}.py"
                path, code = f"{self.session.instance}/handlers/{name}", kinds.tidy(part.body)
                self.save(path, code)
                handlers.load(path, code)
            elif not handlers.take(part):
                yield part
        handlers.end()
        self.every_boot += [source] * handlers.every_boot

    def replay_handlers(self, source: str) -> None:
        """On a later boot, from the parts that the first one saved."""
        from tiny_ci.userdata import mime

        parts = mime.split(self.host.read(f"{self.session.instance}/{source}.txt.i") or b"", source)
        for _ in self.unhandled(source, parts):
            continue  # what is built in was done with the first time

    def take_code(self, source: str, part: Part, number: int) -> None:
        instance, name = self.session.instance, part.saved_as(number)
        if part.kind == kinds.BOOTHOOK:
            if self.host.live:
                self.wait()
            path = self.path_for(part, f"{instance}/boothooks/{name}")
            if self.save(path, kinds.boothook(part.body), 0o700):
                self.boothooks.append(path)
                self.context.run_code(path.rpartition("/")[2], [path])
            return
        folder = f"{instance}/scripts" + "/vendor" * (source != USER)
        if part.kind in kinds.PERIODIC:
            folder = f"{self.session.layout.cloud}/scripts/{kinds.PERIODIC[part.kind]}"
        path = self.path_for(part, f"{folder}/{name}")
        if self.save(path, kinds.tidy(part.body), 0o700) and part.kind in kinds.PERIODIC:
            self.context.made("script", path)

    def path_for(self, part: Part, wanted: str) -> str:
        """`wanted`, with a number after it if another script has that name."""
        key = f"{part.trail} {part.kind}"
        if key not in self.paths:
            reserved = (f"{self.session.instance}/scripts/{name}" for name in ("runcmd", "vendor"))
            taken = {*self.paths.values(), *reserved}
            choices = (f"{wanted}.{number:03}" if number else wanted for number in count())
            self.paths[key] = next(path for path in choices if path not in taken)
        return self.paths[key]

    def wait(self) -> None:
        if not self.may_wait:
            raise MustWait

    def fetch(self, url: str, once: bool) -> bytes:
        from tiny_ci.userdata import includes

        path = includes.cache_path(self.session.instance, url) if once else ""
        body = self.host.read(path) if once else None
        if not body:  # a power cut can leave the copy empty
            body = includes.get(self.host, url, self.may_wait)
            if once and self.save(path, body):
                self.host.flush()  # the URL may never answer again
        return body

    def save(self, path: str, content: bytes, mode: int = 0o600) -> bool:
        try:
            self.host.write(path, content, mode)
        except (OSError, Failure) as error:
            if mode & 0o100:
                self.fail(f"cannot save a script: {describe(error)}", error)
            else:  # only a copy, for people to read
                self.session.report.log(f"cannot keep state: {describe(error)}", "INFO")
            return False
        return True

    def fail(self, message: str, error: Exception) -> None:
        self.problems.append((ERROR, message))
        self.complete = self.complete and not may_pass(error)

    def take_kernel_url(self) -> None:
        words = kernel.command_line(self.host).split()
        urls = [
            word[len(KERNEL_URL) :].strip("\"'") for word in words if word.startswith(KERNEL_URL)
        ]
        path = f"{self.session.system['conf_d']}/{KERNEL_URL_FILE}"
        if not urls or self.host.read(path):
            return
        try:
            body = self.fetch(urls[-1], once=False)
            if kinds.sniff(body) != kinds.CONFIG:
                raise Failure("the reply is not cloud-config", "start it with #cloud-config")
        except (Failure, OSError) as error:
            self.fail(f"cloud-config-url: {describe(error)}", error)
            return
        if self.save(path, body):
            self.context.made("secret", path)
            self.reread_system_config()
        else:
            config, problems = keys.read("cloud-config-url", kinds.text_of(body), from_image=True)
            self.layers.append(config)
            self.problems += problems

    def reread_system_config(self) -> None:
        session = self.session
        session.system = {**layers.read(self.host, session.record), "fresh": True}
        session.use(session.intake)
        session.keep_system_config()
