"""A mock HTTP server on 127.0.0.1."""

import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    method: str
    path: str
    headers: object
    body: bytes
    port: int  # the client's: the same port means the same connection


@dataclass
class Reply:
    status: int = 200
    body: object = b""
    headers: dict = field(default_factory=dict)
    cut: bool = False  # close the connection half way through the body


class Web:
    """`answers` maps a path to, or is a function of a Request that gives: a body, a status, a
    Reply, or None for 404."""

    def __init__(self, answers, tls=None):
        self.answers, self.requests = answers, []
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.web, self.server.handle_error = self, lambda *_: None
        if tls:
            self.server.socket = tls.wrap_socket(self.server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def paths(self):
        return [request.path for request in self.requests]

    def reply_to(self, request):
        self.requests.append(request)
        answer = self.answers(request) if callable(self.answers) else self.answers.get(request.path)
        if answer is None or isinstance(answer, int):
            return Reply(answer or 404)
        return answer if isinstance(answer, Reply) else Reply(body=answer)

    def stop(self):
        self.server.shutdown()
        self.server.server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, self.headers, sent, self.client_address[1])
        reply = self.server.web.reply_to(request)
        body = reply.body.encode() if isinstance(reply.body, str) else reply.body
        self.send_response(reply.status)
        for name, value in {"Content-Length": len(body), **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if reply.cut else body)
        self.close_connection = self.close_connection or reply.cut

    do_GET = do_PUT = do_POST = answer

    def log_message(self, *_):
        pass
