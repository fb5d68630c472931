"""An HTTP server that runs in the test's process and listens on a machine's own 127.0.0.1."""

from __future__ import annotations

import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler
from typing import Union


@dataclass(frozen=True)
class Request:
    method: str
    path: str  # with its query
    headers: Message
    body: bytes


@dataclass(frozen=True)
class Reply:
    status: int = 200
    body: str | bytes = b""
    headers: Mapping[str, str] = field(default_factory=dict)
    cut: bool = False  # hang up halfway through the body


# A body, a status, a whole reply, or None for 404.
Answer = Union[str, bytes, int, Reply, None]
Handler = Union[Mapping[str, Answer], Callable[[Request], Answer]]


class Mock:
    """`handler` is a mapping of path to answer, or a function of the request. It can be changed."""

    def __init__(self, handler: Handler, port: int) -> None:
        self.handler = handler
        self.port = port
        self.url = f"http://127.0.0.1:{port}"
        self.requests: list[Request] = []

    @property
    def paths(self) -> list[str]:
        return [request.path for request in self.requests]

    def reply_to(self, request: Request) -> Reply:
        self.requests.append(request)
        handler = self.handler
        answer = handler(request) if callable(handler) else handler.get(request.path)
        if isinstance(answer, (str, bytes)):
            return Reply(body=answer)
        return answer if isinstance(answer, Reply) else Reply(answer or 404)

    @contextmanager
    def listening(self, listener: socket.socket, path: str = "") -> Iterator[None]:
        """A Unix socket has a `path`."""
        with listener:
            listener.bind(path or ("127.0.0.1", self.port))
            listener.listen()
            acceptor = threading.Thread(target=self.accept, args=(listener,), daemon=True)
            acceptor.start()
            try:
                yield
            finally:
                listener.shutdown(socket.SHUT_RDWR)  # ends accept()
                acceptor.join()

    def accept(self, listener: socket.socket) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self.converse, args=listener.accept(), daemon=True).start()

    def converse(self, connection: socket.socket, client: tuple[str, int]) -> None:
        with connection, suppress(ConnectionError):
            Conversation(connection, client, self)


class Conversation(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    @property
    def disable_nagle_algorithm(self) -> bool:
        return self.request.family != socket.AF_UNIX

    def answer(self) -> None:
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, self.headers, sent)
        reply = self.server.reply_to(request)
        body = reply.body.encode() if isinstance(reply.body, str) else reply.body
        self.send_response_only(reply.status)
        for name, value in {"Content-Length": str(len(body)), **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[: len(body) // 2] if reply.cut else body)
        self.close_connection |= reply.cut

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer
