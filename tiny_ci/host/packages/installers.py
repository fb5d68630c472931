"""Running a package manager or another installer, and telling from its output why it failed."""

from __future__ import annotations

import os
import re
import select
import subprocess
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tiny_ci.errors import Failure, ToolFailure, Transient
from tiny_ci.host import programs

Show = Callable[[str], object]


class Wait(NamedTuple):
    pattern: str  # matches the tool's output
    subject: str
    seconds: int


ENVIRONMENT = {"DEBIAN_FRONTEND": "noninteractive", "LC_ALL": "C.UTF-8"}
WAITS = (
    Wait(
        "Could not get lock|locked by another process|transaction lock|management is locked|"
        "unable to lock database|Could not lock .*: Resource temporarily",
        "the package lock",
        600,
    ),
    Wait("not valid yet|not yet valid|Not live until", "the clock to be set", 90),
)
TRANSIENT_PATTERN = "|".join((
    *programs.PASSING_SIGNS, *(wait.pattern for wait in WAITS), "Could not connect",
    "Unable to connect", "Connection failed", "Hash Sum mismatch", "unexpected size", "Curl error",
    r"  (408|429|5\d\d)  [A-Z]", r"Status code: (408|429|5\d\d)", "enough free space",
    # opkg's, with those of the wget or curl that it downloads with
    "wget returned 4", "wget: (bad address|can't connect)", r"HTTP/1\.\d (408|429|5\d\d)",
    "Couldn't (resolve|connect)", "Timeout was reached", "Only have .* available on filesystem",
))  # fmt: skip
ERROR_LINE = r"(?i)e: |error|no provider of| \* (\w+_\w+: |Solver )"
OUTPUT_KEPT = 8192


def run_shown(argv: Sequence[str], show: Show) -> tuple[int, str]:
    """The exit code and the end of the output, which is shown as it comes."""
    env = programs.tool_environment(ENVIRONMENT)
    process = programs.start(argv, env, stderr=subprocess.STDOUT)
    output = ""
    with process:
        assert process.stdout
        # A daemon that a package starts may hold the pipe for ever.
        while (ready := select.select([process.stdout], [], [], 0.2)[0]) or process.poll() is None:
            if ready:
                text = os.read(process.stdout.fileno(), 1 << 16).decode(errors="replace")
                if not text:
                    break
                show(text)
                output = (output + text)[-OUTPUT_KEPT:]
    return process.returncode, output


def failure_of(program: str, code: int, output: str) -> Failure:
    # Only a line that is an error is quoted: dnf, for one, may end with a repository's login.
    errors = (line.lstrip(" *") for line in output.splitlines() if re.match(ERROR_LINE, line))
    message = f"{program} exited with {code}: {next(errors, 'see its output')}"
    kind = Transient if code < 0 or re.search(TRANSIENT_PATTERN, output) else ToolFailure
    return kind(without_passwords(message)[:300])


def without_passwords(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)
