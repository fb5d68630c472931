"""status.json and result.json: how this boot is going."""

from __future__ import annotations

from typing import Any

from tiny_ci.config.problems import ERROR, WARNING
from tiny_ci.host import Host, kernel
from tiny_ci.state import codec
from tiny_ci.state.layout import RUN, Layout

STAGE_KEYS = ("init-local", "init", "modules-config", "modules-final")
STATUS, RESULT = "status.json", "result.json"


def read(host: Host, name: str = STATUS) -> dict[str, Any] | None:
    data = codec.loads(host.text(f"{RUN}/{name}"))
    found = data.get("v1") if isinstance(data, dict) else None
    return found if isinstance(found, dict) else None


def _unstarted() -> dict[str, Any]:
    return {"start": None, "finished": None, "errors": [], "recoverable_errors": {}, "notices": []}


def _texts(stage: dict[str, Any]) -> list[str]:
    return [*stage["errors"], *stage["recoverable_errors"].get("WARNING", ()), *stage["notices"]]


class Status:
    def __init__(self, host: Host, layout: Layout, new_boot: bool) -> None:
        self.host, self.layout = host, layout
        self.v1: dict[str, Any] = {"datasource": None, "stage": None}
        stored = {} if new_boot else read(host) or {}
        self.v1.update(
            stored, **{key: {**_unstarted(), **stored.get(key, {})} for key in STAGE_KEYS}
        )
        self.current: dict[str, Any] = _unstarted()
        self.told = {text for key in STAGE_KEYS for text in _texts(self.v1[key])}
        self.saved = ""

    def forget_result(self) -> None:
        self.host.discard(f"{RUN}/{RESULT}", f"{self.layout.data}/{RESULT}")

    def has_run(self, key: str) -> bool:
        return self.v1[key]["start"] is not None

    def begin(self, key: str) -> None:
        self.told -= set(_texts(self.v1[key]))  # the stage is being run again
        self.current = self.v1[key] = {**_unstarted(), "start": kernel.uptime()}
        self.v1["stage"] = key

    def add(self, level: str, text: str) -> None:
        if text in self.told:  # by an earlier stage's process
            return
        if level == WARNING:
            self.current["recoverable_errors"].setdefault("WARNING", []).append(text)
        else:
            self.current["errors" if level == ERROR else "notices"].append(text)

    def end(self) -> None:
        self.current["finished"], self.v1["stage"] = kernel.uptime(), None

    def errors(self) -> list[str]:
        return [text for key in STAGE_KEYS for text in self.v1[key]["errors"]]

    def save(self) -> None:
        if (text := codec.dumps(self.v1)) != self.saved:
            self.saved = text
            self._publish(STATUS, self.v1)

    def save_result(self) -> None:
        self.save()  # first: whoever sees the result takes the status as final
        self._publish(RESULT, {"datasource": self.v1["datasource"], "errors": self.errors()})

    def _publish(self, name: str, v1: dict[str, Any]) -> None:
        """/run links to the stored copy, or holds it when the disk is full or read-only."""
        text, stored = codec.dumps({"v1": v1}) + "\n", f"{self.layout.data}/{name}"
        try:
            self.host.mkdir(self.layout.data)
            self.host.write_volatile(stored, text)
            self.host.symlink(f"{RUN}/{name}", f"../..{stored}")
        except OSError:
            self.host.write(f"{RUN}/{name}", text, 0o644, follow=False)
