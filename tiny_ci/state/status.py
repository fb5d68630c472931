"""status.json and result.json: how this boot is going."""

from __future__ import annotations

from typing import Any

from tiny_ci.config.problems import ERROR, FAILED_ITEM, NOTICE, WARNING
from tiny_ci.host import Host, kernel
from tiny_ci.state import codec
from tiny_ci.state.layout import RUN, Layout

STAGE_KEYS = ("init-local", "init", "modules-config", "modules-final")
STATUS, RESULT = "status.json", "result.json"
LISTS = {ERROR: "errors", NOTICE: "notices", FAILED_ITEM: "failed_commands"}
OWNERS = "reported_by"  # in a stage's record: the module that reported each text
# open-vm-tools leaves vCenter's specification here for cloud-init, even after the boot has ended.
VCENTER_SPEC = "/run/vmware-imc"
NOT_CUSTOMIZED = (
    f"vCenter's customization specification in {VCENTER_SPEC} is not applied; use guestinfo, or "
    "a classic one with no `disable_vmware_customization: false` in /etc/cloud/cloud.cfg"
)


def read(host: Host, name: str = STATUS) -> dict[str, Any] | None:
    try:
        data = codec.loads(host.text(f"{RUN}/{name}"))
    except PermissionError:
        raise
    except OSError:  # it is a link to the stored copy
        return None
    found = data.get("v1") if isinstance(data, dict) else None
    return found if isinstance(found, dict) else None


def outside_errors(host: Host) -> list[str]:
    """The errors that belong to no stage, since their cause may come at any time."""
    return [NOT_CUSTOMIZED] if host.exists(VCENTER_SPEC) else []


def _unstarted() -> dict[str, Any]:
    lists: dict[str, Any] = {name: [] for name in LISTS.values()}
    return {"start": None, "finished": None, **lists, "recoverable_errors": {}, OWNERS: {}}


def _problems(stage: dict[str, Any]) -> list[tuple[str, str]]:
    warnings = [(WARNING, text) for text in stage["recoverable_errors"].get("WARNING", ())]
    return [(level, text) for level, name in LISTS.items() for text in stage[name]] + warnings


class Status:
    def __init__(self, host: Host, layout: Layout, new_boot: bool) -> None:
        self.host, self.layout = host, layout
        self.v1: dict[str, Any] = {"datasource": None, "stage": None}
        stored = {} if new_boot else read(host) or {}
        self.v1.update(
            stored, **{key: {**_unstarted(), **stored.get(key, {})} for key in STAGE_KEYS}
        )
        self.current: dict[str, Any] = _unstarted()
        self.replaced = _unstarted()  # the record of this stage's earlier run in this boot
        self.saved = codec.dumps(self.v1)
        self.told = {text for key in STAGE_KEYS for _, text in _problems(self.v1[key])}

    def forget_result(self) -> None:
        self.host.discard(f"{RUN}/{RESULT}", f"{self.layout.data}/{RESULT}")

    def forget_later_stages(self) -> None:
        """They were another instance's."""
        self.v1.update(
            {key: _unstarted() for key in STAGE_KEYS if self.v1[key] is not self.current}
        )
        self.told = set()
        self.forget_result()

    def has_started(self, key: str) -> bool:
        return self.v1[key]["start"] is not None

    def has_ended(self, key: str) -> bool:
        return self.v1[key]["finished"] is not None

    def begin(self, key: str, to_disk: bool) -> None:
        """A later process must see that the stage began, in case this one dies."""
        if not key:
            return
        self.replaced = self.v1[key]
        self.told -= {text for _, text in _problems(self.replaced)}
        self.current = self.v1[key] = {**_unstarted(), "start": kernel.uptime()}
        self.v1["stage"] = key
        if to_disk:
            self.save()
        else:  # each save there wears the flash
            self._write_in_memory(STATUS, self.v1)

    def earlier_problems(self) -> list[tuple[str, str, str]]:
        """What modules reported in this stage's earlier run: each level, text and module."""
        owners = self.replaced[OWNERS]
        return [(*each, owners[each[1]]) for each in _problems(self.replaced) if each[1] in owners]

    def add(self, level: str, text: str, module: str, key: str = "") -> None:
        if text in self.told:  # by an earlier process
            return
        stage = self.v1[key] if key else self.current
        if level == WARNING:
            stage["recoverable_errors"].setdefault("WARNING", []).append(text)
        else:
            stage[LISTS[level]].append(text)
        if module:
            stage[OWNERS][text] = module

    def revise(self, before: dict[str, str], now: dict[str, str]) -> None:
        """Put `now` in place of the warnings `before`; each has levels by text. Errors stay."""
        if not (gone := self.told & (before.keys() - now.keys())):
            return
        for stage in (self.v1[key] for key in STAGE_KEYS):
            warnings = stage["recoverable_errors"].pop("WARNING", ())
            if left := [text for text in warnings if text not in gone]:
                stage["recoverable_errors"]["WARNING"] = left
            stage["failed_commands"] = [t for t in stage["failed_commands"] if t not in gone]
        for text in (text for text in now if text not in before):
            self.add(now[text], text, "", STAGE_KEYS[-1])
        self.save()

    def end(self, is_whole: bool) -> None:
        self.current["finished"] = kernel.uptime() if is_whole else None
        self.v1["stage"] = None

    def errors(self, *keys: str) -> list[str]:
        return [text for key in keys or STAGE_KEYS for text in self.v1[key]["errors"]]

    def save(self) -> None:
        if (text := codec.dumps(self.v1)) != self.saved:
            self.saved = text
            self._publish(STATUS, self.v1)

    def save_result(self) -> None:
        self.save()  # first: whoever sees the result takes the status as final
        errors = self.errors() + outside_errors(self.host)
        self._publish(RESULT, {"datasource": self.v1["datasource"], "errors": errors})

    def _publish(self, name: str, v1: dict[str, Any]) -> None:
        """/run links to the stored copy, or holds it when the disk is full or read-only."""
        stored = f"{self.layout.data}/{name}"
        try:
            self.host.mkdir(self.layout.data)
            self.host.write_volatile(stored, codec.dumps({"v1": v1}) + "\n")
            self.host.symlink(f"{RUN}/{name}", f"../..{stored}")
        except OSError:
            self._write_in_memory(name, v1)

    def _write_in_memory(self, name: str, v1: dict[str, Any]) -> None:
        self.host.write(f"{RUN}/{name}", codec.dumps({"v1": v1}) + "\n", 0o644, follow=False)
