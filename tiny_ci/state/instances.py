"""The instance that this machine last was, and becoming another."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator

from tiny_ci.errors import describe
from tiny_ci.host import Host
from tiny_ci.record import Record, UserData
from tiny_ci.state import cache
from tiny_ci.state.layout import Layout

RECORD = "record.json"
PARSED, DOCUMENTS = "user-config.json", "documents.json"
USER_DATA = "user-data.txt"
# Each source's merged cloud-config, the most important first.
CONFIG_FILES = {
    "user-data": "cloud-config.txt",
    "vendor-data2": "vendor2-cloud-config.txt",
    "vendor-data": "vendor-cloud-config.txt",
}
SIGNED = "signed-seed.json"  # in data/: when the seed in use was signed
NEWEST = "newest-seeds.json"  # in data/: when the newest from each kind of place was
TRUST_MARKER = "manual-clean"


def known(host: Host, layout: Layout) -> Record | None:
    """The stored record. If only the instance's name is left, a record that is not `whole`."""
    try:  # a power cut can empty a file, but not a link
        name = os.path.basename((host.link(layout.link) or "").rstrip("/"))
    except OSError:
        return None
    name = name or text(host, f"{layout.data}/instance-id")
    if not name:
        return None
    folder = layout.instance(name)
    if stored := load_record(host, folder):
        return stored
    written_id = text(host, f"{layout.data}/instance-id")
    kind, _, description = text(host, f"{folder}/datasource").partition(": ")
    record = Record(
        kind.removeprefix("DataSource") or "None",
        written_id if layout.instance(written_id) == folder else name,
    )
    if is_inherited(host, folder):
        record.user_data = read(host, f"{folder}/{USER_DATA}")
    record.description, record.whole = description or record.description, False
    return record


def load_record(host: Host, folder: str) -> Record | None:
    stored = cache.load(host, f"{folder}/{RECORD}")
    if not stored or not {"source", "instance_id"} <= stored.keys():
        return None
    if "seed_paths" not in stored:
        from tiny_ci.state import format1

        stored["seed_paths"] = format1.seed_paths(stored)
    return Record.restore(stored)


def load_user_data(host: Host, folder: str) -> UserData | None:
    return cache.load_as(UserData, host, f"{folder}/{PARSED}")


def load_documents(host: Host, folder: str) -> list[tuple[str, str]]:
    return list((cache.load(host, f"{folder}/{DOCUMENTS}") or {}).get("documents", ()))


def save_user_data(host: Host, folder: str, user_data: UserData) -> None:
    """The texts go into a file of their own, which only a message with a line number needs."""
    if user_data.documents is not None:
        cache.save(host, f"{folder}/{DOCUMENTS}", {"documents": user_data.documents})
    cache.save(host, f"{folder}/{PARSED}", user_data._replace(documents=None, scripts=())._asdict())


def is_inherited(host: Host, folder: str) -> bool:
    """Whether it was cloud-init that set this instance up."""
    return is_marked(host, f"{folder}/obj.pkl")


def is_marked(host: Host, marker: str) -> bool:
    try:
        return host.exists(marker)
    except OSError:
        return False


def read(host: Host, path: str) -> bytes:
    """A file of the state. One that cannot be read is as if empty: writing it names the trouble."""
    try:
        return host.read(path) or b""
    except OSError:
        return b""


def text(host: Host, path: str) -> str:
    return read(host, path).decode(errors="surrogateescape").strip()


def drop_stray_semaphores(host: Host, folder: str) -> None:
    """They count only in the folder of an instance that this machine has been."""
    signs = (f"{folder}/{name}" for name in (RECORD, "datasource", "obj.pkl"))
    sem = f"{folder}/sem"
    if is_marked(host, sem) and host.is_dir(sem) and not any(is_marked(host, s) for s in signs):
        host.remove(sem)
        host.flush()  # before a record makes them count


def clear_the_way(host: Host, layout: Layout, instance_id: str) -> Iterator[str]:
    """Give our folders their places, and say what was in them.

    Only for a new instance: what a known one has done may be recorded behind such a link.
    """
    for folder in layout.own_folders(instance_id):
        if not (fault := fault_at(host, folder)):
            continue
        if (target := host.link(folder)) is not None:
            fault = f"{folder} was a link to {target} that could not be used"
        elif host.is_file(folder):
            with host.open(folder) as file:
                host.write(f"{folder}.old", file, 0o600, follow=False)
            fault += f", and is kept as {folder}.old"
        host.remove(folder)
        yield f"{fault}; a folder has taken its place"


def make_folders(host: Host, layout: Layout, instance_id: str) -> Iterator[str]:
    """Say which of the builder's cannot be used. They stay as they are, for the owner to mend."""
    for folder in layout.own_folders(instance_id):
        host.mkdir(folder)
    passed_over: tuple[str, ...] = ()
    for folder in layout.builders_folders():
        if folder.startswith(passed_over):
            continue
        if fault := fault_at(host, folder):
            passed_over += (f"{folder}/",)
            yield f"{fault}; it is ignored"
        else:
            host.mkdir(folder)


def fault_at(host: Host, folder: str) -> str:
    """Why no folder can be at this path; empty if one is, or can be made."""
    try:
        is_taken = not host.is_dir(folder) and host.exists(folder)
    except OSError as error:
        return describe(error)
    return f"{folder} is not a folder" if is_taken else ""


def adopt(
    host: Host, layout: Layout, record: Record, previous: Record | None, keep_parsed: bool
) -> None:
    """Store `record` as this machine's instance. The link comes last, once it leads to it all."""
    folder = layout.instance(record.instance_id)
    if not keep_parsed:
        host.remove(f"{folder}/{PARSED}")
    if "signed" in record.proof:
        cache.save(host, f"{layout.data}/{SIGNED}", {"times": record.proof["signed"]})
        cache.save(host, f"{layout.data}/{NEWEST}", {"times": record.proof.get("newest", {})})
    cache.save(host, f"{folder}/{RECORD}", vars(record))
    host.write(f"{folder}/{USER_DATA}", record.user_data or b"", 0o600)
    host.write(f"{folder}/vendor-data.txt", b"\n".join(record.vendor_data), 0o600)
    host.write(f"{folder}/vendor-data2.txt", b"\n".join(record.vendor_data2), 0o600)
    host.write(f"{folder}/datasource", f"{record.heading}\n")
    if not previous or previous.instance_id != record.instance_id:
        last_id = previous.instance_id if previous else "NO_PREVIOUS_INSTANCE_ID"
        host.write(f"{layout.data}/previous-instance-id", f"{last_id}\n")
        host.write(f"{layout.data}/previous-datasource", f"{(previous or record).heading}\n")
    host.write(f"{layout.data}/python-version", "{}.{}".format(*sys.version_info))
    point_at(host, layout, record)


def point_at(host: Host, layout: Layout, record: Record) -> None:
    if host.link(layout.link) is None:
        host.remove(layout.link)  # a folder, made by something that wrote there too early
    host.symlink(layout.link, layout.instance(record.instance_id))
    host.write(f"{layout.data}/instance-id", f"{record.instance_id}\n")
