"""Reporting to the user: the log, the output and the status."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterable

from tiny_ci.config.problems import ERROR, FAILED_ITEM, NOTICE, WARNING
from tiny_ci.config.system import OUTPUT_LOG
from tiny_ci.host import Host
from tiny_ci.state import logs
from tiny_ci.state.layout import LOG
from tiny_ci.state.output import Sink
from tiny_ci.state.status import Status

LOG_LEVELS = {ERROR: "ERROR", WARNING: "WARNING", FAILED_ITEM: "INFO", NOTICE: "INFO"}


def timestamp(seconds: float | None = None) -> str:
    return time.strftime("%a, %d %b %Y %H:%M:%S +0000", time.gmtime(seconds))


def _log_line(text: str, level: str) -> str:
    now = time.time()
    clock = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(now))
    return f"{clock},{int(now % 1 * 1000):03d} - tiny_ci.py[{level}]: {text}\n"


class Report:
    def __init__(self, host: Host, debug: bool = False) -> None:
        self.host, self.debug = host, debug
        self.out, self.err = Sink(host, "", 1), Sink(host, "", 2)
        self.status: Status | None = None
        self.scope = "single"  # the first part of an event's name
        self.is_quiet = False  # problems are only gathered
        self.module = ""  # the one that is running
        self.modules_run: set[str] = set()
        self.problems: dict[tuple[str, str], None] = {}
        self.excused: set[str] = set()  # errors that count as warnings
        self.log_descriptor: int | None = None

    def __del__(self) -> None:
        if self.log_descriptor is not None:
            os.close(self.log_descriptor)

    def start_log(self, may_hold: bool = False) -> None:
        if not may_hold:
            logs.release(self.host)
        self.__del__()
        try:
            self.log_descriptor = None if self.host.dry else logs.open_log(self.host, LOG)
        except OSError:
            self.log_descriptor = None  # a full or read-only disk must not stop the boot

    def keep_details(self) -> None:
        """This boot has something to tell, so all that it logs goes to disk."""
        if self.status and logs.is_held(self.host):
            self.start_log()
            self._open_sinks(self.out.target, self.err.target)

    def redirect(self, out: str, err: str) -> None:
        if not self.host.dry and (out, err) != (self.out.target, self.err.target):
            self._open_sinks(out, err)

    def _open_sinks(self, out: str, err: str) -> None:
        self.close()
        self.out = Sink(self.host, out, 1)
        self.err = self.out if out and out == err else Sink(self.host, err, 2)

    def close(self) -> None:
        for sink in {self.out, self.err}:
            sink.close()

    def log(self, text: str, level: str = "DEBUG") -> None:
        line = _log_line(text, level)
        if self.debug:
            self.err.write(line)
        if self.log_descriptor is not None:
            try:
                os.write(self.log_descriptor, line.encode(errors="replace"))
            except OSError:
                return  # the disk may have room again later

    def log_traceback(self) -> None:
        """Only with --debug: the text of an unforeseen error could quote a secret."""
        if self.debug and sys.exc_info()[1]:
            import traceback

            traceback.print_exc()

    def event(self, edge: str, name: str, text: str) -> None:
        """A `start` or `finish` line, from which `analyze` times the boot."""
        self.log(
            f"{edge}: {self.scope}/{name}: {text}" if name else f"{edge}: {self.scope}: {text}"
        )

    def say(self, text: str) -> None:
        self.out.write(text + "\n")

    def announce(self, text: str) -> None:
        """A banner, for standard error and the log."""
        self.err.write(text + "\n")
        self.log(text, "INFO")

    def announce_end(self, text: str, usual: str) -> None:
        """Scripts wait for the `usual` line in the log, so it reaches the disk on any boot."""
        self.announce(text)
        if text != usual:
            self.log(usual, "INFO")
        if logs.is_held(self.host):
            logs.append(self.host, LOG, _log_line(usual, "INFO").encode(errors="replace"))
            if self.err.target.endswith(OUTPUT_LOG):
                logs.append(self.host, OUTPUT_LOG, f"{text}\n".encode(errors="replace"))

    def show_on_console(self, text: str) -> None:
        """A secret, for the terminal or the console alone: standard output may be the journal."""
        at_boot = self.host.live and self.status and not os.isatty(1)
        descriptor = os.open("/dev/console", os.O_WRONLY | os.O_NOCTTY) if at_boot else os.dup(1)
        with open(descriptor, "w") as console:
            console.write(f"\n{text}\n\n")

    def problem(self, level: str, text: str, stage_key: str = "") -> None:
        if level == ERROR and text in self.excused:
            level = WARNING
        if level != NOTICE:
            self.keep_details()
        text = " ".join(text.splitlines())
        if (level, text) not in self.problems:
            self.problems[level, text] = None
            if not self.is_quiet:
                self.err.write(f"{level}: {text}\n")
            self.log(text, LOG_LEVELS[level])
            if self.status:
                self.status.add(level, text, self.module, stage_key)

    def all(self, lines: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
        """Report each level and text, and return them."""
        lines = list(lines)
        for level, text in lines:
            self.problem(level, text)
        return lines

    @property
    def failed(self) -> bool:
        return any(level == ERROR for level, _ in self.problems)
