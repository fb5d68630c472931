"""Speed, guarded without a clock: how often Python starts, what it runs, and how much of it."""

from tests.boot.harness import scenarios, typical
from tests.support import clouds

SPY = """\
trace = os.open("/run/trace", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
def note(kind, name):
    os.write(trace, f"{kind} {name}\\n".encode())
def spy(event, arguments):
    if event == "subprocess.Popen":
        note("program", os.path.basename(arguments[1][0]))
    elif event == "ctypes.dlsym/handle":
        note("call", arguments[1])
    elif event == "compile" and arguments[1].endswith(".py"):
        note("compiled", arguments[1])
note("start", sys.argv[1])
at_start = set(sys.modules)
sys.addaudithook(spy)
counted = [0]
def count(code, offset):
    counted[0] += 1
sys.monitoring.use_tool_id(0, "economy")
sys.monitoring.register_callback(0, sys.monitoring.events.INSTRUCTION, count)
sys.monitoring.set_events(0, sys.monitoring.events.INSTRUCTION)
"""
ENDING = "[note('import', name) for name in set(sys.modules) - at_start]\n"
ENDING += "note('instructions', counted[0])\n"
HEAVY = {
    "argparse", "dataclasses", "email", "hashlib", "jinja2", "json", "logging",
    "pathlib", "shutil", "ssl", "tempfile", "typing", "urllib", "urllib3",
}  # fmt: skip


def traced_boot(machine):
    assert machine.boot() == "running"
    assert (typical.missing(machine), typical.runcmd_runs(machine)) == ([], 1)
    found = {
        "start": [],
        "program": [],
        "call": [],
        "import": [],
        "compiled": [],
        "instructions": [],
    }
    for kind, name in map(str.split, machine.read("run/trace").splitlines()):
        found[kind].append(name)
    machine.poweroff()
    return found


def add_spy(machine):
    launcher = machine.read("usr/bin/tiny-ci")
    launcher = launcher.replace("from tiny_ci.cli", f"{SPY}from tiny_ci.cli")
    machine.write("usr/bin/tiny-ci", launcher.replace("os._exit", f"{ENDING}os._exit"), 0o755)


def test_a_boot_pays_only_for_its_work(machine):
    add_spy(machine)
    machine.seed_from(typical.SEED)
    # Or the count would depend on how long the stage has to wait.
    order = "[Unit]\nAfter=systemd-tmpfiles-setup.service\n"
    machine.write("etc/systemd/system/cloud-init-local.service.d/a.conf", order)

    first, quiet = traced_boot(machine), traced_boot(machine)

    assert first["start"] == ["init", "modules"]
    assert sorted(name for name in first["program"] if name != "systemctl") == [
        "sh", "ssh-keygen", "ssh-keygen", "sshd", "tee", "useradd", "useradd", "visudo",
    ]  # fmt: skip
    assert HEAVY.intersection(first["import"]) == set()
    assert sum(map(int, first["instructions"])) < 1_550_000  # of Python's, in both starts together
    assert first["compiled"] == []
    # One at the end of each stage, and one before the command.
    assert first["call"].count("syncfs") == 5

    assert (quiet["start"], quiet["program"], quiet["call"]) == (["init"], [], [])
    ours = [name for name in quiet["import"] if name.startswith("tiny_ci")]
    assert set(quiet["import"]) - set(ours) <= {"_json", "_operator", "_socket", "errno", "fcntl"}
    assert int(quiet["instructions"][0]) < 310_000  # a tenth of them read the units' ordering


def test_a_cloud_adds_only_what_its_requests_need(machine):
    cloud = clouds.Ec2(typical.SEED.read_text())
    scenarios.use_ec2(machine, cloud)
    add_spy(machine)

    first = traced_boot(machine)

    assert sorted(first["start"]) == ["hold-services", "init", "init", "modules"]
    assert {"importlib.metadata", "inspect", "tempfile"}.isdisjoint(first["import"])
