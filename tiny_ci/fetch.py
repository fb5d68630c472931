"""Fetching a URL, within bounds of time and size. No message holds a URL's credentials or query."""

from __future__ import annotations

import io
import os
import select
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import unquote, urljoin, urlsplit

from tiny_ci import __version__, late, limits
from tiny_ci.errors import Failure, Transient
from tiny_ci.host import Host

CHUNK = 64 << 10
MAX_REDIRECTS = 10
MAX_RETRY_AFTER = 30
SECONDS_BETWEEN_WATCHES = 5
CREDENTIALS = ("authorization", "cookie")
SPOOL = "/var/tmp"  # /tmp is often in memory


class NotFound(Failure):
    """There is nothing at the URL."""


class Unavailable(Transient):
    """No try succeeded. The server may have said how many seconds to wait before another."""

    retry_after = 0.0


class Reply(NamedTuple):
    status: int
    body: bytes


class _Failed(Exception):
    """The attempt failed in a way that is worth a retry."""

    def __init__(self, reason: str, reply: Any = None) -> None:
        super().__init__(reason)
        self.reply = reply


def _urllib3() -> Any:
    with late.Module("importlib.metadata", "version"):  # a third of the import, and for HTTP/2
        import urllib3
    return urllib3


def shown(url: str) -> str:
    """`url` without the parts that could be secret."""
    scheme, slashes, rest = url.partition("://")
    rest, _, query = (rest if slashes else url).partition("?")
    if "@" in query and "/" not in rest:  # the `?` may stand in a password
        rest = "..."
    rest = rest.rpartition("@")[2].partition("#")[0]
    return (scheme + slashes if slashes else "") + "".join(rest.split()[:1])[:200]


def is_local(url: str) -> bool:
    return url.lower().startswith(("/", "file:"))


def local_path(url: str) -> str:
    return url if url.startswith("/") else unquote(_split(url).path)


class Fetcher:
    """An attempt times out if neither 64 KiB nor the reply's end arrives in `timeout` seconds.

    A request ends after `tries` attempts or `max_wait` seconds, whichever comes first. With
    `metadata`, no proxy is used and no redirect to another host is followed. `watch` gets the
    size so far every few seconds, and may raise to end the request.
    """

    def __init__(
        self,
        host: Host,
        *,
        timeout: float = 10,
        tries: int = 3,
        pause: float = 1,
        max_wait: float | None = None,
        metadata: bool = False,
        watch: Callable[[int], object] = int,
    ) -> None:
        self.host, self.timeout, self.tries, self.pause = host, timeout, tries, pause
        self.max_wait, self.metadata, self.watch = max_wait, metadata, watch
        self.pools: dict[str, Any] = {}

    def request(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str] | None = None,
        body: bytes | str | None = None,
    ) -> Reply:
        """Return the reply. The statuses 408, 429 and 5xx are retried, and then raise Transient."""
        data = body.encode() if isinstance(body, str) else body
        status, file = self._retry(_Request(method, url, dict(headers or {}), data), spool=False)
        return Reply(status, file.read())

    def get(self, url: str, headers: Mapping[str, str] | None = None) -> bytes:
        with self._open(url, headers, spool=False) as file:
            body = file.read(limits.BYTES + 1)
        if len(body) > limits.BYTES:
            raise _too_large(url)
        return body

    def download(self, url: str, headers: Mapping[str, str] | None = None) -> BinaryIO:
        """A file of any size, for the caller to close."""
        return self._open(url, headers, spool=True)

    def _open(self, url: str, headers: Mapping[str, str] | None, spool: bool) -> BinaryIO:
        if is_local(url):
            path = local_path(url)
            if not self.host.is_file(path):
                raise NotFound(f"{shown(url)}: no such file", "check the path")
            return self.host.open(path)
        status, file = self._retry(_Request("GET", url, dict(headers or {}), None), spool)
        if 200 <= status < 300:
            return file
        file.close()
        kind = NotFound if status == 404 else Failure
        raise kind(f"{shown(url)}: the server answered {status}", "check the URL")

    def _retry(self, request: _Request, spool: bool) -> tuple[int, BinaryIO]:
        """urllib3's Retry counts and times the tries. Inside urlopen it would miss a cut body."""
        urllib3 = _urllib3()
        end = time.monotonic() + (self.max_wait or float("inf"))
        retry = urllib3.Retry(total=self.tries - 1)
        while True:
            attempt = _Attempt(self, _spool_file() if spool else io.BytesIO(), capped=not spool)
            try:
                return attempt.run(request, end), attempt.file
            except _Failed as error:
                failure = Unavailable(f"{shown(request.url)}: {error}")
                failure.retry_after = _retry_after(error.reply.headers) if error.reply else 0
                wait = max(self.pause, min(failure.retry_after, MAX_RETRY_AFTER))
                try:
                    retry = retry.increment()
                except urllib3.exceptions.MaxRetryError:
                    raise failure from None
            if time.monotonic() + wait >= end:
                raise failure
            time.sleep(wait)

    def connect_to(self, path: str) -> None:
        """Send `http:` requests to this Unix socket, whatever host they name."""
        import socket

        urllib3 = _urllib3()

        class Connection(urllib3.connection.HTTPConnection):  # type: ignore[name-defined,misc]
            def connect(connection) -> None:
                connection.sock = socket.socket(socket.AF_UNIX)
                connection.sock.settimeout(self.timeout)
                connection.sock.connect(path)

        class Pool(urllib3.HTTPConnectionPool):  # type: ignore[name-defined,misc]
            ConnectionCls = Connection

        self.pools[""] = manager = urllib3.PoolManager()
        manager.pool_classes_by_scheme = {"http": Pool}

    def pool(self, url: str) -> Any:
        urllib3 = _urllib3()
        proxy = "" if self.metadata else _proxy(url)
        if proxy not in self.pools:
            self.pools[proxy] = (
                urllib3.ProxyManager(proxy, proxy_headers=_auth_headers(proxy, "proxy_basic_auth"))
                if proxy
                else urllib3.PoolManager()
            )
        return self.pools[proxy]


class _Request(NamedTuple):
    method: str
    url: str
    headers: dict[str, str]
    body: bytes | None


class _Attempt:
    """One transfer, in a thread: a socket timeout bounds neither DNS nor a very slow reply."""

    def __init__(self, fetcher: Fetcher, file: BinaryIO, capped: bool) -> None:
        self.fetcher, self.file, self.capped = fetcher, file, capped
        self.progress, self.size = 0.0, 0
        self.outcome: int | BaseException = _Failed("timed out")

    def run(self, request: _Request, end: float) -> int:
        transfer = self._transfer_for(request.url)
        self.progress = time.monotonic()
        # Wait on a pipe: before Python 3.11, a lock's timeout follows the wall clock.
        done, closed_when_done = os.pipe()
        waiting = select.poll()
        waiting.register(done, select.POLLIN)
        work = (transfer, request, closed_when_done)
        try:
            threading.Thread(target=self._work, args=work, daemon=True).start()
            while (left := min(self.progress + self.fetcher.timeout, end) - time.monotonic()) > 0:
                if waiting.poll(min(left, SECONDS_BETWEEN_WATCHES) * 1000):
                    break
                self.fetcher.watch(self.size)
        except BaseException:
            self.file.close()
            raise
        finally:
            os.close(done)
        if isinstance(outcome := self.outcome, BaseException):
            self.file.close()  # this also stops a transfer that is still running
            raise outcome
        self.file.seek(0)
        return outcome

    def _transfer_for(self, url: str) -> Callable[[_Request], int]:
        parts = _split(url)
        if parts.scheme not in ("http", "https", "ftp") or not parts.hostname:
            raise Failure(f"{shown(url)} is not a URL", "start it with https://, http:// or ftp://")
        if parts.scheme == "ftp":
            return self._ftp
        if parts.scheme == "https":
            import ssl  # noqa: F401  (urllib3's own message for its lack would quote the URL)
        return self._http

    def _work(self, transfer: Callable[[_Request], int], request: _Request, signal: int) -> None:
        try:
            self.outcome = transfer(request)
        except BaseException as error:
            self.outcome = error
        finally:
            os.close(signal)

    def _http(self, request: _Request) -> int:
        from http.client import HTTPException

        from urllib3.exceptions import HTTPError

        try:
            return self._follow_redirects(request)
        except ValueError:
            hint = "check the URL, the headers and the proxy settings"
            raise Failure(f"{shown(request.url)}: the request is not valid", hint) from None
        except (HTTPError, HTTPException) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error) or "doesn't match" in str(error):
                # A clock that is not set yet has the same effect.
                problem = f"{shown(request.url)}: its certificate is not trusted"
                raise Transient(problem, "check the CA certificates and the clock") from None
            raise _Failed(_reason(error)) from None

    def _follow_redirects(self, request: _Request) -> int:
        """urllib3 would keep the first URL's proxy, and 1.x reads a redirect's body unbounded."""
        for _ in range(MAX_REDIRECTS + 1):
            reply = self._send(request)
            try:
                self._copy(reply.stream(CHUNK, decode_content=True), request.url)
            except BaseException:
                reply.close()
                raise
            finally:
                reply.release_conn()
            status, target = int(reply.status), reply.get_redirect_location()
            if status in (408, 429) or status >= 500:
                raise _Failed(f"the server answered {status}", reply)
            if not target:
                return status
            request = self._redirected(request, status, urljoin(request.url, target))
        raise Failure(f"{shown(request.url)}: over the limit of {MAX_REDIRECTS} redirects")

    def _send(self, request: _Request) -> Any:
        parts = urlsplit(request.url)
        url = parts._replace(netloc=parts.netloc.rpartition("@")[2], fragment="").geturl()
        own = {"User-Agent": f"tiny-ci/{__version__}", **_auth_headers(request.url, "basic_auth")}
        given = {name.lower() for name in request.headers}
        headers = {name: value for name, value in own.items() if name.lower() not in given}
        return self.fetcher.pool(url).urlopen(
            request.method, url, body=request.body, headers={**headers, **request.headers},
            timeout=self.fetcher.timeout, retries=False, redirect=False, preload_content=False,
            enforce_content_length=True,
        )  # fmt: skip

    def _redirected(self, request: _Request, status: int, url: str) -> _Request:
        old, new = urlsplit(request.url), urlsplit(url)
        if new.scheme not in ("http", "https") or (
            self.fetcher.metadata and new.hostname != old.hostname
        ):
            raise Failure(f"{shown(request.url)}: a redirect to {shown(url)} is not followed")
        headers = request.headers
        if new[:2] != old[:2]:
            headers = {k: v for k, v in headers.items() if k.lower() not in CREDENTIALS}
        if status == 303:
            return _Request("GET", url, headers, None)
        return request._replace(url=url, headers=headers)

    def _ftp(self, request: _Request) -> int:
        import ftplib

        parts = urlsplit(request.url)
        try:
            with ftplib.FTP(timeout=self.fetcher.timeout) as ftp:
                ftp.connect(parts.hostname or "", parts.port or ftplib.FTP_PORT)
                ftp.login(unquote(parts.username or ""), unquote(parts.password or ""))
                ftp.voidcmd("TYPE I")
                command = f"RETR {unquote(parts.path[1:])}"
                with ftp.transfercmd(command) as link, link.makefile("rb") as source:
                    self._copy(iter(lambda: source.read(CHUNK), b""), request.url)
                ftp.voidresp()
        except (ftplib.error_perm, ValueError) as error:
            kind = NotFound if str(error).startswith("550") else Failure
            raise kind(f"{shown(request.url)}: the server refused", "check the URL") from None
        except ftplib.all_errors as error:
            raise _Failed(_reason(error)) from None
        return 200

    def _copy(self, chunks: Iterable[bytes], url: str) -> None:
        self.file.seek(0)
        self.file.truncate()
        for chunk in chunks:
            before = self.file.tell()
            self.file.write(chunk)
            if self.capped and self.file.tell() > limits.BYTES:
                raise _too_large(url)
            if self.file.tell() // CHUNK > before // CHUNK:
                self.progress, self.size = time.monotonic(), self.file.tell()


def _retry_after(headers: Mapping[str, str]) -> float:
    """A date counts by the server's clock, since ours may not be set yet."""
    from email.utils import mktime_tz, parsedate_tz

    asked = headers.get("Retry-After", "").strip()
    if asked.isdecimal():
        return float(asked)
    try:
        until, now = parsedate_tz(asked), parsedate_tz(headers.get("Date", ""))
        return max(mktime_tz(until) - (mktime_tz(now) if now else time.time()), 0) if until else 0
    except (ValueError, OverflowError, IndexError):
        return 0


def _split(url: str) -> Any:
    try:
        return urlsplit(url)
    except ValueError:
        raise Failure(f"{shown(url)} is not a URL", "correct it") from None


def _proxy(url: str) -> str:
    if not any(name.lower().endswith("_proxy") for name in os.environ):
        return ""
    from urllib.request import getproxies, proxy_bypass

    parts, proxies = urlsplit(url), getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(parts.netloc):
        return ""
    return proxy if "://" in proxy else f"http://{proxy}"


def _auth_headers(url: str, kind: str) -> dict[str, str]:
    from urllib3 import make_headers

    parts = urlsplit(url)
    if parts.username is None:
        return {}
    login: dict[str, Any] = {kind: unquote(f"{parts.username}:{parts.password or ''}", "latin-1")}
    return make_headers(**login)


def _reason(error: BaseException) -> str:
    """The operating system's error text. A library's message could quote the URL."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, OSError) and cause.strerror:
            return cause.strerror
        cause = cause.__cause__ or cause.__context__
    return "timed out" if "timed out" in str(error) else "the connection failed or was cut"


def _spool_file() -> BinaryIO:
    import tempfile

    return tempfile.TemporaryFile(dir=SPOOL if os.access(SPOOL, os.W_OK) else None)


def _too_large(url: str) -> Failure:
    return Failure(f"{shown(url)}: over the limit of {limits.SIZE}", "make it smaller")
