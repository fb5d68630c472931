"""Where a stage's output goes: the console and cloud-init-output.log, or what `output` says."""

from __future__ import annotations

import os
from subprocess import Popen

from tiny_ci.config.values import Config
from tiny_ci.errors import Failure
from tiny_ci.host import Host
from tiny_ci.state.logs import open_log

SECONDS_TO_DRAIN = 0.2  # a daemon that a script started may hold the pipe for ever


def targets(output: Config, stage: str) -> tuple[str, str]:
    """The targets of standard output and error in `stage`: init, config or final."""
    output.only("all", "init", "config", "final")
    given = output[stage] if stage in output else output["all"]
    if given.is_mapping:
        out, err = given.only("output", "error")["output"].line(), given["error"].line()
    else:
        both = [item.line() for item in given.items()] or [""]
        out, err = both[0], both[-1]
    return out, out if err == "&1" else err


class Sink:
    """One target: `> FILE`, `>> FILE`, `FILE`, `| COMMAND`, or nothing for the inherited stream."""

    def __init__(self, host: Host, target: str, inherited: int) -> None:
        self.host, self.target = host, target
        self.pipe: Popen[bytes] | None = None
        self.descriptors = [inherited]
        self.command = target[1:].strip() if target.startswith("|") else ""
        words = self.command.split()
        # If the user's filter ended early, their commands would die of a broken pipe.
        self.argv = ["/bin/sh", "-c", f"{self.command}\nexec cat"]
        try:
            if len(words) == 3 and words[:2] == ["tee", "-a"] and words[2].startswith("/"):
                self.argv = words
                # Until another program needs the pipe, doing tee's work saves starting it.
                self.descriptors.append(open_log(host, words[2]))
            elif self.command:
                self.for_child()
            elif target:
                self.descriptors = [open_log(host, target.lstrip("> "))]
                if target.startswith(">") and not target.startswith(">>"):
                    os.ftruncate(self.descriptors[0], 0)
        except (OSError, Failure):
            self.command = ""  # a full or read-only disk must not stop the boot

    def for_child(self) -> int:
        if self.command and not self.pipe and self.host.live:
            from tiny_ci.host import programs

            reader, writer = os.pipe()
            try:
                self.pipe = programs.start(self.argv, programs.tool_environment(), reader, 1, 2)
                self._replace([writer])
            except (OSError, Failure):
                os.close(writer)
            os.close(reader)
        return self.descriptors[0]

    def write(self, text: str) -> None:
        for descriptor in self.descriptors:
            try:
                os.write(descriptor, text.encode(errors="replace"))
            except OSError:
                continue

    def close(self) -> None:
        self._replace([])
        if self.pipe:
            from tiny_ci.host import programs

            programs.linger(self.pipe, SECONDS_TO_DRAIN)

    def _replace(self, descriptors: list[int]) -> None:
        for descriptor in self.descriptors:
            if descriptor > 2:
                os.close(descriptor)
        self.descriptors = descriptors
