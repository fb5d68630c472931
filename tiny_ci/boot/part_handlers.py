"""Part handlers: the user's Python code, called for the MIME types that it lists."""

from __future__ import annotations

import io
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from types import ModuleType, SimpleNamespace
from typing import Any

from tiny_ci.config.problems import WARNING
from tiny_ci.engine.run import Run
from tiny_ci.state.ledger import CONSUME, DONE, ENTRY, STARTED, Entry
from tiny_ci.table import ALWAYS, INSTANCE
from tiny_ci.userdata.kinds import Part

LEDGER_NAME = "part_handler"


class Handlers:
    """The part handlers of one source, such as the user-data."""

    def __init__(self, run: Run) -> None:
        self.host, self.report = run.machine.host, run.machine.report
        self.ledger = run.instance.ledger
        self.first = not self.ledger.is_closed(CONSUME)  # the instance's first pass over the source
        self.by_type: dict[str, ModuleType] = {}
        self.begun: list[ModuleType] = []
        self.every_boot = False
        record = run.instance.record
        self.data = SimpleNamespace(get_instance_id=lambda: record.instance_id, datasource=record)

    def load(self, path: str, source: bytes) -> None:
        module = ModuleType(path.rpartition("/")[2].removesuffix(".py"))
        module.__file__ = path

        def register() -> None:
            exec(compile(source, path, "exec"), vars(module))
            self.by_type.update({kind.lower(): module for kind in module.list_types()})

        if self._guarded(module, register):
            self.every_boot = self.every_boot or _frequency(module) == ALWAYS
            if _frequency(module) == ALWAYS or (self.first and _frequency(module) == INSTANCE):
                self.begun.append(module)
                self._call(module, "__begin__")

    def take(self, part: Part) -> bool:
        """Whether the part is a handler's, even one that is not due."""
        module = self.by_type.get(part.kind)
        if module and module in self.begun:
            if _frequency(module) == ALWAYS:
                self._call(module, part.kind, part)
            else:
                self._call_at_most_once(module, part)
        return module is not None

    def end(self) -> None:
        for module in self.begun:
            self._call(module, "__end__")

    def _call_at_most_once(self, module: ModuleType, part: Part) -> None:
        key = LEDGER_NAME, part.trail
        last = self.ledger.entries.get(key)
        if last and last.state == STARTED:
            problem = f"{part.name}: its handler was cut short, and is not run again"
            self.report.problem(WARNING, problem)
        elif not last:
            try:
                self.ledger.set_now(ENTRY, key, Entry(STARTED))
            except OSError:
                pass  # with nowhere to keep state, the work matters more than its record
            self._call(module, part.kind, part)
            self.host.unflushed.update(("/", "/etc", "/var"))
            self.ledger.set(ENTRY, key, Entry(DONE))

    def _call(self, module: ModuleType, kind: str, part: Part | None = None) -> None:
        payload: str | bytes | None = part.body if part else None
        if part and kind.startswith("text/"):
            payload = part.body.decode(errors="surrogateescape")
        headers = {key.title(): text for key, text in part.headers.items()} if part else {}
        arguments = (
            self.data, kind, part.filename if part else None, payload,
            INSTANCE if self.first else ALWAYS, {**headers, "Content-Type": kind},
        )  # fmt: skip
        count = {"2": 5, "3": 6}.get(str(getattr(module, "handler_version", 1)), 4)
        self._guarded(module, lambda: module.handle_part(*arguments[:count]))

    def _guarded(self, module: ModuleType, action: Callable[[], object]) -> bool:
        report, printed = self.report, io.StringIO()
        try:
            with redirect_stdout(printed), redirect_stderr(printed):
                action()
        except (Exception, SystemExit) as error:
            place = f"{module.__file__}:{_line(error, module)}"
            problem = f"{place}: the part handler fails ({type(error).__name__}); correct it"
            report.problem(WARNING, problem)
            return False
        finally:
            report.out.write(printed.getvalue())
        return True


def _frequency(module: ModuleType) -> Any:
    return getattr(module, "frequency", INSTANCE)


def _line(error: BaseException, module: ModuleType) -> int:
    from traceback import walk_tb

    frames = walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if frame.f_code.co_filename == module.__file__]
    return lines[-1] if lines else getattr(error, "lineno", 1)
