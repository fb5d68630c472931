"""Talking to a metadata service, within the time that `datasource.NAME` allows."""

from __future__ import annotations

import errno
import os
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tiny_ci.errors import Failure, Transient, describe
from tiny_ci.host import links, readiness
from tiny_ci.record import Record
from tiny_ci.sources import Lookup, replies

if TYPE_CHECKING:
    from tiny_ci.fetch import Reply

LINK_LOCAL = "http://169.254.169.254"
LINK_LOCAL6 = "http://[fe80::a9fe:a9fe%25{}]"
TIMEOUT, RETRIES, PAUSE, MAX_WAIT = 10, 5, 1, 120
# sshd waits for the boot, so a known machine waits less: for its seed's server, and for its cloud.
MAX_WAIT_IF_KNOWN, BRIEF_WAIT = 20, 10
# With the network up, it gives up sooner still: on a service that refuses, and on a silent one.
REFUSAL_WAIT, SILENCE_WAIT = 3, 5
SLOW = ("OpenStack", "NoCloud")  # a healthy server of theirs may take the whole TIMEOUT
GRACE = 3  # seconds after a brief wait, in which the paths that are left get one try
OPTIONAL_WAIT = 5  # seconds of retries, for all the optional parts together
OPTIONAL_TIMEOUT = 2  # for the other optional parts, once one has timed out
PAGE = (b"<html", b"<!doctype html")  # no metadata starts so, but a proxy's error page does
FIRST_PROBE = 1  # seconds, doubled each round: an address that is silent must not hide the next


class Service:
    def __init__(self, lookup: Lookup, name: str, direct: bool = True, socket: str = "") -> None:
        """A `direct` service is asked without a proxy. One on a Unix `socket` needs no network."""
        if not (socket and lookup.may_ask):
            lookup.require_network()
        from tiny_ci import fetch

        self.lookup, self.settings, self.shown = lookup, lookup.settings(name), fetch.shown
        self.pause = max(self.settings["sec_between_retries"].seconds(PAUSE), 0.01)
        self.tries = self.settings["retries"].integer(RETRIES) + 1
        self.is_brief = lookup.can_do_without(name)
        self.max_wait, self.gives_up_early = self._patience(name, bool(socket) or not direct)
        usual = SILENCE_WAIT if self.gives_up_early and name not in SLOW else TIMEOUT
        self.timeout = self.optional_timeout = max(self.settings["timeout"].seconds(usual), 0.01)
        self.deadline = time.monotonic() + (self.max_wait if self.max_wait > 0 else BRIEF_WAIT)
        self.optional_wait = float(OPTIONAL_WAIT)
        self.optional_end: float | None = None  # while an optional part is read
        self.fetcher = fetch.Fetcher(lookup.host, tries=1, metadata=direct)
        if socket:
            self.fetcher.connect_to(lookup.host.disk.prefix + lookup.host.resolve(socket))
        self.base = ""
        self.is_metadata = direct and not socket  # so a web page is a wrong reply
        self.headers: dict[str, str] = {}
        self.passing: Collection[int] = ()  # statuses to retry, besides 408, 429 and 5xx
        self.renew: Callable[[], object] | None = None  # what a 401 calls for

    def _patience(self, name: str, is_seed: bool) -> tuple[float, bool]:
        """How long to keep trying, and whether to give up sooner once the network is up."""
        known, setting = self.lookup.known, self.settings["max_wait"]
        if self.is_brief and self.lookup.is_same_machine():
            return min(setting.seconds(BRIEF_WAIT), BRIEF_WAIT), True
        if self.is_brief:
            return setting.seconds(BRIEF_WAIT), not setting.given
        if is_seed and known and known.source == name:
            has_data = known.user_data is not None
            return setting.seconds(MAX_WAIT_IF_KNOWN), has_data and not setting.given
        return setting.seconds(MAX_WAIT), False

    def urls(self, *defaults: str) -> list[str]:
        """Either spelling counts: a slip must not send requests to the default address."""
        given = self.settings["metadata_urls"].lines() or self.settings["metadata_url"].lines()
        return [url.rstrip("/") for url in given or defaults]

    def find(self, urls: Sequence[str], method: str, path: str, needed: bool = False) -> Reply:
        """Make the first of `urls` that answers the base, and give its reply."""
        patience = FIRST_PROBE if len(urls) > 1 and self.max_wait > 0 else self.timeout
        while True:
            failures, start = [], time.monotonic()
            for self.base in urls:
                try:
                    return self._once(method, path, None, min(patience, self.timeout), needed)
                except Transient as error:
                    failures.append(error)
            if self.max_wait <= 0 or not self._may_retry(failures, start):
                raise Transient("; ".join(map(str, failures)))
            patience *= 2

    def request(
        self, method: str, path: str, body: bytes | None = None, needed: bool = False
    ) -> Reply:
        """If a reply is `needed`, an empty one is tried again."""
        tried = 0
        while True:
            tried, start = tried + 1, time.monotonic()
            timeout = self.timeout if self.optional_end is None else self.optional_timeout
            try:
                reply = self._once(method, path, body, timeout, needed)
                if reply.status != 401 or not self.renew or tried >= max(self.tries, 2):
                    return reply
                self.renew()
            except Transient as error:
                if self.optional_end is not None and time.monotonic() - start >= timeout:
                    self.optional_timeout = min(timeout, OPTIONAL_TIMEOUT)
                is_last = self.max_wait <= 0 and tried >= self.tries
                if is_last or not self._may_retry([error], start):
                    raise

    def required(self, path: str) -> bytes:
        """A document that is never empty."""
        return self.optional(path, (), needed=True)

    def get(self, path: str) -> bytes:
        return self.optional(path, ())

    def optional(self, path: str, absent: Collection[int] = (404,), needed: bool = False) -> bytes:
        reply = self.request("GET", path, needed=needed)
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
        before, self.is_metadata = self.is_metadata, False
        try:
            yield
        except Failure as error:
            record.user_data, self.lookup.failed_download = None, describe(error)
        self.is_metadata = before

    def user_data(self, record: Record, path: str) -> bytes:
        """Only a 404 says that the user-data has been removed. An empty body may be a fault."""
        reply, stored = self.request("GET", path), self.lookup.stored(record)
        if reply.status == 200 and not reply.body and stored and stored.whole and stored.user_data:
            hint = "to have none, delete it or make it `#cloud-config`"
            raise Failure(f"{self._shown(path)}: the reply is empty", hint)
        return b"" if reply.status == 404 else self.body(reply, path)

    @contextmanager
    def part(self, record: Record, *fields: str) -> Iterator[None]:
        """As `replies.part`, and the boot does not wait long for it."""
        with self.briefly(), replies.part(self.lookup, record, *fields):
            yield

    @contextmanager
    def briefly(self) -> Iterator[None]:
        start = time.monotonic()
        self.optional_end = start + self.optional_wait
        try:
            yield
        finally:
            self.optional_end = None
            self.optional_wait -= time.monotonic() - start

    def _once(
        self, method: str, path: str, body: bytes | None, timeout: float, needed: bool
    ) -> Reply:
        from tiny_ci.fetch import NotFound, Reply

        left = self.deadline - time.monotonic()
        if self.is_brief and left < -GRACE:
            raise Transient(f"{self.shown(self.base)}: no time is left to ask for the rest")
        self.fetcher.timeout = min(timeout, max(left, 1)) if self.is_brief else timeout
        try:
            reply = self.fetcher.request(method, self._url(path), self.headers, body)
        except NotFound:  # FTP has no statuses
            reply = Reply(404, b"")
        if reply.status in self.passing:
            raise Transient(self._answered(reply, path))
        if needed and reply.status < 300 and not reply.body.strip():
            raise Transient(f"{self._shown(path)}: the reply is empty")
        is_metadata = self.is_metadata and method == "GET" and reply.status < 300
        if is_metadata and reply.body.lstrip()[:20].lower().startswith(PAGE):
            raise Transient(f"{self._shown(path)}: the reply is a web page")
        return reply

    def _url(self, path: str) -> str:
        return self.base + path if path.startswith("/") or "://" not in path else path

    def _shown(self, path: str) -> str:
        return self.shown(self._url(path))

    def _answered(self, reply: Reply, path: str) -> str:
        return f"{self._shown(path)}: the server answered {reply.status}"

    def _may_retry(self, failures: Sequence[Transient], start: float) -> bool:
        """Wait as long as the server asks. Past the limit, only a new machine tries once more."""
        now = time.monotonic()
        if self.gives_up_early and not self._awaits_network(failures[0]):
            limit = REFUSAL_WAIT if now - start < FIRST_PROBE else self.timeout
            self.deadline = min(self.deadline, start + limit)
        end = self.deadline if self.optional_end is None else min(self.deadline, self.optional_end)
        left = end - now if self.max_wait > 0 else MAX_WAIT  # there `retries` is the bound
        wait = max(self.pause, *(getattr(each, "retry_after", 0) for each in failures))
        is_vital = not self.is_brief and end == self.deadline
        if (self.pause if is_vital else wait) >= left:
            return False
        time.sleep(min(wait, left))
        return True

    def _awaits_network(self, failure: Transient) -> bool:
        host = self.lookup.host
        is_unreachable = os.strerror(errno.ENETUNREACH) in str(failure)
        return is_unreachable or (host.live and readiness.is_down(host))


def link_local6(lookup: Lookup) -> list[str]:
    """The service's IPv6 address on each card; or, without hardware, on the first interface."""
    found = [link for link in links.physical(lookup.host) if link.read("type") == "1"]
    cards = sorted((link for link in found if link.is_card), key=lambda link: not link.is_up)
    return [LINK_LOCAL6.format(link.name) for link in cards or found[:1]]
