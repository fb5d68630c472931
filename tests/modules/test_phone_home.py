from urllib.parse import parse_qsl

import pytest

from tiny_ci.engine.context import Context
from tiny_ci.errors import Failure, Transient
from tiny_ci.modules import phone_home
from tiny_ci.record import Record


def post(image, url):
    record = Record("NoCloud", "i 1")
    record.hostname = "web.example.test"
    settings = phone_home.Settings(url, list(phone_home.FIELDS), 1)
    phone_home.post(settings, Context(image.run(record), "phone_home"))


def test_the_form_holds_the_keys_and_the_names(image, serve):
    web = serve(lambda request: "")
    image.add("/etc/ssh/ssh_host_ed25519_key.pub", "ssh-ed25519 A+B root\n")

    post(image, f"{web.url}/$INSTANCE_ID/")

    assert web.paths == ["/i%201/"]
    assert dict(parse_qsl(web.requests[0].body.decode())) == {
        "pub_key_rsa": "N/A",
        "pub_key_ecdsa": "N/A",
        "pub_key_ed25519": "ssh-ed25519 A+B root\n",
        "instance_id": "i 1",
        "hostname": "web",
        "fqdn": "web.example.test",
    }


@pytest.mark.parametrize(("status", "kind"), [(403, Failure), (503, Transient)])
def test_only_an_outage_is_left_for_the_next_boot(image, serve, status, kind):
    with pytest.raises(Failure) as caught:
        post(image, serve(lambda request: status).url + "/?token=secret")

    assert isinstance(caught.value, Transient) == (kind is Transient)
    assert "secret" not in str(caught.value)


def test_an_image_tree_does_not_phone(image, serve):
    web = serve({})

    assert image.boot(f"phone_home: {{url: {web.url}}}").states["phone_home"] == "skipped"
    assert web.requests == []


@pytest.mark.parametrize("bad", ["{tries: 1}", "{url: /etc/passwd}"])
def test_it_needs_a_web_address(image, bad):
    assert "phone_home.url" in image.apply(f"phone_home: {bad}").errors[0]
