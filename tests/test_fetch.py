import base64
import socket
import ssl
import subprocess
import threading
import time

import pytest

from tests.support.web import Reply
from tiny_ci import limits
from tiny_ci.errors import Failure, Transient
from tiny_ci.fetch import Fetcher, NotFound, shown
from tiny_ci.host import Host


@pytest.fixture
def fetcher(image):
    return lambda **options: Fetcher(Host(str(image.root)), **{"pause": 0, **options})


@pytest.fixture
def talk():
    """A loopback server that hands its one connection to a function."""
    with socket.create_server(("127.0.0.1", 0)) as server:

        def answer(speaker):
            try:
                with server.accept()[0] as connection:
                    speaker(connection)
            except OSError:
                pass

        def start(speaker):
            threading.Thread(target=answer, args=(speaker,), daemon=True).start()
            return f"127.0.0.1:{server.getsockname()[1]}"

        yield start


def test_connection_is_reused(fetcher, serve):
    web, client = serve({"/a": "1", "/b": "2"}), fetcher()
    assert (client.get(f"{web.url}/a"), client.get(f"{web.url}/b")) == (b"1", b"2")
    assert web.requests[0].port == web.requests[1].port


def test_404_is_not_retried_and_shows_no_secret(fetcher, serve):
    web = serve({})
    with pytest.raises(NotFound) as caught:
        fetcher().get(web.url.replace("//", "//me:s%40cret@") + "/a?token=hidden")
    assert str(caught.value) == f"{web.url}/a: the server answered 404; check the URL"
    (request,) = web.requests
    assert base64.b64decode(request.headers["Authorization"].split()[1]) == b"me:s@cret"


@pytest.mark.parametrize("mark", "?#/@:")
def test_no_part_of_a_password_is_shown_whatever_it_holds(mark):
    assert "SECRET" not in shown(f"https://me:SECRET{mark}SECRET@127.0.0.1/a?b=SECRET")


@pytest.mark.parametrize("trouble", [408, 429, 503, Reply(body="long reply", cut=True)])
def test_passing_trouble_is_retried(fetcher, serve, trouble):
    answers = [trouble, trouble, "ok", trouble, trouble, trouble]
    web = serve(lambda _: answers.pop(0))
    assert fetcher().get(web.url) == b"ok"
    with pytest.raises(Transient):
        fetcher().get(web.url)
    assert not answers


def test_request_returns_other_statuses(fetcher, serve):
    web = serve(lambda request: Reply(403, request.body))
    assert fetcher().request("PUT", web.url, body=b"x") == (403, b"x")


def test_retry_after_cannot_outlast_max_wait(fetcher, serve):
    web = serve(lambda _: Reply(503, headers={"Retry-After": "86400"}))
    with pytest.raises(Transient, match="503"):
        fetcher(max_wait=5).get(web.url)
    assert len(web.requests) == 1


@pytest.mark.parametrize("head", [b"X: ", b"Content-Length: 99999\r\n\r\n"])
def test_dripping_reply_times_out(fetcher, talk, head):
    def drip(connection):
        connection.sendall(b"HTTP/1.1 200 OK\r\n" + head)
        while True:
            connection.sendall(b"x")
            time.sleep(0.02)

    with pytest.raises(Transient, match="timed out"):
        fetcher(timeout=0.2, tries=1).get(f"http://{talk(drip)}/")


def test_only_a_download_may_exceed_the_limit(fetcher, serve):
    web = serve({"/": bytes(limits.BYTES + 1)})
    with pytest.raises(Failure, match="limit"):
        fetcher().get(web.url)
    with fetcher().download(web.url) as file:
        assert len(file.read()) == limits.BYTES + 1


def test_proxy_is_used_except_for_no_proxy_and_metadata(fetcher, serve, monkeypatch):
    web, proxy = serve(lambda _: "direct"), serve(lambda _: "proxied")
    monkeypatch.setenv("http_proxy", proxy.url.replace("//", "//me:pw@"))
    assert fetcher().get(web.url) == b"proxied"
    assert proxy.requests[0].headers["Proxy-Authorization"] == "Basic bWU6cHc="
    assert fetcher(metadata=True).get(web.url) == b"direct"
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert fetcher().get(web.url) == b"direct"


def test_redirect_to_another_host_drops_credentials_and_is_refused_for_metadata(fetcher, serve):
    other = serve({"/": "there"})
    target = other.url.replace("127.0.0.1", "localhost")
    web = serve({"/": Reply(302, "moved", {"Location": target})})
    with pytest.raises(Failure, match="not followed"):
        fetcher(metadata=True).get(web.url)
    assert fetcher().get(web.url, {"Authorization": "secret"}) == b"there"
    assert ["Authorization" in request.headers for request in other.requests] == [False]


@pytest.mark.parametrize(("target", "reason"), [("/", "limit"), ("file:///a", "not followed")])
def test_bad_redirect_is_refused(fetcher, serve, target, reason):
    with pytest.raises(Failure, match=reason):
        fetcher().get(serve({"/": Reply(302, headers={"Location": target})}).url)


@pytest.mark.needs("openssl")
def test_certificate_is_verified(fetcher, serve, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext "
    command += "subjectAltName=IP:127.0.0.1"
    files = ["-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *files], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    web = serve({"/": "safe"}, tls)
    with pytest.raises(Failure, match="certificate"):
        fetcher().get(web.url)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert fetcher().get(web.url) == b"safe"


def test_files_come_from_the_image(fetcher, image):
    image.add("/srv/a b", "text")
    assert fetcher().get("/srv/a b") == fetcher().get("file:///srv/a%20b") == b"text"
    with pytest.raises(NotFound):
        fetcher().get("file:///proc/version")


def test_ftp(fetcher, talk):
    def speak(connection):
        with socket.create_server(("127.0.0.1", 0)) as data:
            passive = "227 (127,0,0,1,{},{})".format(*divmod(data.getsockname()[1], 256))
            connection.sendall(b"220 hello\r\n")
            for line in connection.makefile():
                replies = {"USER": "230 in", "PASV": passive, "RETR": "150 coming"}
                connection.sendall(f"{replies.get(line[:4], '200 ok')}\r\n".encode())
                if line.startswith("RETR"):
                    with data.accept()[0] as link:
                        link.sendall(line[5:].strip().encode())
                    connection.sendall(b"226 sent\r\n")

    assert fetcher().get(f"ftp://{talk(speak)}/pub/a%20b") == b"pub/a b"


@pytest.mark.parametrize(
    "url", ["", "words", "http://", "http://[", "http://127.0.0.1:x/", "a://b"]
)
def test_bad_url_is_a_plain_failure(fetcher, url):
    with pytest.raises(Failure) as caught:
        fetcher().get(url)
    assert not isinstance(caught.value, Transient)
