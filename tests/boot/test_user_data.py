from tests.support.user_data import multipart

HANDLER = """\
handler_version = {version}
frequency = "{frequency}"

def list_types():
    return ["text/{name}"]

def handle_part(data, kind, filename, payload, *more):
    with open("/srv/{name}", "a") as log:
        print(kind, filename, payload, *more[:1], *[h.get("X-Note") for h in more[1:]], file=log)
"""


def handler(name, version, frequency="once-per-instance"):
    return HANDLER.format(name=name, version=version, frequency=frequency)


def test_each_kind_of_code_runs_as_often_as_it_should(machine):
    def script(word):
        return f"#!/bin/sh\r\necho {word} $INSTANCE_ID >> /srv/log"

    mock = machine.serve({"/script": script("included")})
    machine.write("var/lib/cloud/handlers/own.py", handler("own", 1))
    machine.write("var/lib/cloud/seed/nocloud/vendor-data", script("vendor"))
    machine.seed(
        multipart(
            ("plain", f"#cloud-boothook\n{script('boothook')}"),
            ("x-include-url", f"{mock.url}/script"),
            *((f"x-shellscript-per-{when}", script(when)) for when in ("boot", "instance", "once")),
            ("part-handler", handler("two", 2)),
            ("part-handler", handler("three", 3, "always")),
            ("part-handler", "raise SystemExit('hunter2')"),
            ("own", "a"),
            ("two", "b"),
            ("three\nX-Note: noted", "c"),
        )
    )
    machine.boot()
    status = machine.run("cloud-init status --long")
    assert status.returncode == 2, status.stdout
    assert "part-handler-002.py:1" in status.stdout and "hunter2" not in status.stdout
    machine.poweroff()
    machine.boot()

    order = ["boothook", "vendor", "once", "boot", "instance", "included", "boothook", "boot"]
    assert machine.read("/srv/log").splitlines() == [f"{word} i-lab-1" for word in order]
    assert len(mock.requests) == 1
    planned = machine.run("tiny-ci plan")
    assert "scripts_user: unchanged" in planned.stdout, planned.stdout + planned.stderr

    def parts(name):
        return [line for line in machine.read(f"/srv/{name}").splitlines() if line[0] != "_"]

    assert parts("own") == ["text/own part-009 a"]
    assert machine.read("/srv/two").splitlines() == [
        "__begin__ None None once-per-instance",
        "text/two part-010 b once-per-instance",
        "__end__ None None once-per-instance",
    ]
    assert parts("three") == [
        "text/three part-011 c once-per-instance noted",
        "text/three part-011 c always noted",
    ]
