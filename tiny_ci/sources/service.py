"""Talking to a metadata service, within the time that `datasource.NAME` allows."""

from __future__ import annotations

import base64
import json
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from tiny_ci.errors import Failure, Transient, describe
from tiny_ci.record import Record
from tiny_ci.sources import Lookup

if TYPE_CHECKING:
    from tiny_ci.fetch import Reply

LINK_LOCAL = "http://169.254.169.254"
TIMEOUT, RETRIES, PAUSE, MAX_WAIT = 10, 5, 1, 120
MAX_WAIT_IF_KNOWN = 20  # sshd waits too, and such a machine can do without
FIRST_PROBE = 1  # seconds, doubled each round: an address that is silent must not hide the next


class Service:
    def __init__(self, lookup: Lookup, name: str, direct: bool = True) -> None:
        lookup.require_network()
        from tiny_ci import fetch

        self.lookup, self.settings, self.shown = lookup, lookup.settings(name), fetch.shown
        self.timeout = max(self.settings["timeout"].seconds(TIMEOUT), 0.01)
        self.pause = max(self.settings["sec_between_retries"].seconds(PAUSE), 0.01)
        self.tries = self.settings["retries"].integer(RETRIES) + 1
        is_known = lookup.known and lookup.known.source == name
        self.max_wait = self.settings["max_wait"].seconds(
            MAX_WAIT_IF_KNOWN if is_known else MAX_WAIT
        )
        self.deadline = time.monotonic() + self.max_wait
        self.fetcher = fetch.Fetcher(lookup.host, tries=1, metadata=direct)
        self.base = ""
        self.headers: dict[str, str] = {}
        self.passing: Collection[int] = ()  # statuses to retry, besides 408, 429 and 5xx
        self.renew: Callable[[], object] | None = None  # what a 401 calls for

    def urls(self, *defaults: str) -> list[str]:
        """Either spelling counts: a slip must not send requests to the default address."""
        given = self.settings["metadata_urls"].lines() or self.settings["metadata_url"].lines()
        return [url.rstrip("/") for url in given or defaults]

    def find(self, urls: Sequence[str], method: str, path: str) -> Reply:
        """Make the first of `urls` that answers the base, and give its reply."""
        patience = FIRST_PROBE if len(urls) > 1 and self.max_wait > 0 else self.timeout
        while True:
            failures = []
            for self.base in urls:
                try:
                    return self._once(method, path, None, min(patience, self.timeout))
                except Transient as error:
                    failures.append(str(error))
            if not self._may_retry():
                raise Transient("; ".join(failures))
            patience *= 2

    def request(self, method: str, path: str, body: bytes | None = None) -> Reply:
        tried = 0
        while True:
            tried += 1
            try:
                reply = self._once(method, path, body, self.timeout)
                if reply.status != 401 or not self.renew or tried >= max(self.tries, 2):
                    return reply
                self.renew()
            except Transient:
                # With no max_wait, `retries` is the bound.
                if self.max_wait <= 0 and tried < self.tries:
                    time.sleep(self.pause)
                elif not self._may_retry():
                    raise

    def get(self, path: str) -> bytes:
        return self.optional(path, ())

    def optional(self, path: str, absent: Collection[int] = (404,)) -> bytes:
        reply = self.request("GET", path)
        return b"" if reply.status in absent else self.body(reply, path)

    def text(self, path: str) -> str:
        return self.get(path).decode(errors="replace").strip()

    def body(self, reply: Reply, path: str) -> bytes:
        if not 200 <= reply.status < 300:
            raise Failure(self._answered(reply, path))
        return reply.body

    @contextmanager
    def downloading(self, record: Record) -> Iterator[None]:
        """A failure inside costs the user-data alone: the instance still gets its keys."""
        record.remote = True
        record.subplatform = f"metadata ({self.shown(self.base)})"
        try:
            yield
        except Failure as error:
            record.user_data, self.lookup.failed_download = None, describe(error)

    def _once(self, method: str, path: str, body: bytes | None, timeout: float) -> Reply:
        from tiny_ci.fetch import NotFound, Reply

        self.fetcher.timeout = timeout
        try:
            reply = self.fetcher.request(method, self.base + path, self.headers, body)
        except NotFound:  # FTP has no statuses
            reply = Reply(404, b"")
        if reply.status in self.passing:
            raise Transient(self._answered(reply, path))
        return reply

    def _answered(self, reply: Reply, path: str) -> str:
        return f"{self.shown(self.base + path)}: the server answered {reply.status}"

    def _may_retry(self) -> bool:
        if time.monotonic() + self.pause >= self.deadline:
            return False
        time.sleep(self.pause)
        return True


def from_json(raw: bytes, name: str, kind: type = dict) -> Any:
    try:
        data = json.loads(raw)
    except (ValueError, RecursionError):
        raise Failure(f"{name} is not valid JSON") from None
    if not isinstance(data, kind):
        raise Failure(f"{name} is not a JSON object")
    return data


def from_base64(text: str, name: str) -> bytes:
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise Failure(f"{name} is not valid base64") from None


def identified(record: Record, platform: str = "") -> Record:
    if not record.instance_id or len(record.instance_id.split()) > 1:
        raise Failure("the metadata has no instance id")
    record.cloud_name = platform or record.platform
    record.metadata["instance-id"] = record.instance_id
    return record
