import base64
import json
import random
import subprocess

import pytest

from tests.support import tools
from tiny_ci.errors import Failure
from tiny_ci.host import Host
from tiny_ci.support.apt import apt_keys

LISTS = "/etc/apt/sources.list.d"
OWN = f"{LISTS}/debian.sources"
STANZAS = """\
# the image's own
Types: deb
URIs: http://127.0.0.1/own
Suites: trixie
 trixie-updates
Components: main contrib

Types: deb
URIs: http://127.0.0.1/own-security
Suites: trixie-security
Components: main
"""
needs_apt = pytest.mark.needs("apt-get")


def ask_apt(image, *argv):
    """Neither command that the tests give uses the network."""
    image.add("/apt.conf", f'Dir "{image.root}/";\nAPT::Architecture "amd64";\n')
    image.add("/var/lib/dpkg/status")
    env = {"APT_CONFIG": str(image.path("/apt.conf")), "PATH": "/usr/bin:/bin"}
    return subprocess.run(argv, env=env, capture_output=True, text=True, check=True).stdout


def repositories(image):
    shape = "--format=$(REPO_URI) $(RELEASE)"
    return set(ask_apt(image, "apt-get", "indextargets", "--no-release-info", shape).splitlines())


def apply_twice(image, config):
    assert image.apply(config).problems == []
    before = image.snapshot()
    assert set(image.apply(config).states.values()) == {"unchanged"}
    assert image.snapshot() == before


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """Two real keys: each one's fingerprint, its armour and its bytes."""
    tools.need("gpg")
    home = tmp_path_factory.mktemp("gpg")

    def gpg(*words):
        argv = ["gpg", "--homedir", home, "--batch", "--passphrase=", *words]
        return subprocess.run(argv, capture_output=True, check=True).stdout

    made = []
    for name, kind in (("first", "ed25519"), ("second", "rsa2048")):
        gpg("--quick-generate-key", name, kind)
        listing = gpg("--with-colons", "--fingerprint", name).decode()
        fingerprint = listing.partition("fpr:")[2].strip(":")[:40]
        armour = gpg("--armor", "--comment=a: b", "--export", name).decode()
        made.append((fingerprint, armour, gpg("--export", name)))
    subprocess.run(["gpgconf", "--homedir", home, "--kill", "all"], check=True)
    return made


def test_debians_own_setting_does_nothing_and_loads_nothing(image):
    image.configure("apt: {preserve_sources_list: true}")
    image.add(OWN, STANZAS)
    told = "import atexit; atexit.register(lambda: print(*sys.modules))"

    assert image.boot("").states["apt_configure"] == "skipped"
    loaded = image.process("single", "--name=apt_configure", before=told).out
    assert "apt_configure" in loaded
    assert "apt_settings" not in loaded
    assert image.read(OWN) == STANZAS


@needs_apt
def test_a_source_is_added_once_and_the_images_own_stay(image):
    image.add(OWN, STANZAS)
    image.add(f"{LISTS}/my_repo.list", "deb http://127.0.0.1/old a main")

    apply_twice(
        image, "apt: {sources: {my repo: {source: deb http://127.0.0.1/new $RELEASE main}}}"
    )

    assert image.read(OWN) == STANZAS
    assert {"http://127.0.0.1/old/ a", "http://127.0.0.1/new/ trixie"} < repositories(image)


@needs_apt
def test_a_stanza_named_after_the_distro_is_added_to_the_images_own(image):
    image.add(OWN, STANZAS)
    stanza = r"Types: deb\nURIs: http://127.0.0.1/new\nSuites: sid\nComponents: main"

    apply_twice(image, f'apt: {{sources: {{debian: {{source: "{stanza}"}}}}}}')

    assert {"http://127.0.0.1/own/ trixie", "http://127.0.0.1/new/ sid"} < repositories(image)


def test_a_stanza_that_is_the_distros_whole_file_already_is_not_added_again(image):
    image.add(OWN, STANZAS)

    result = image.apply(json.dumps({"apt": {"sources": {"debian": {"source": STANZAS}}}}))

    assert (result.problems, result.changes) == ([], [])


@needs_apt
@pytest.mark.parametrize(
    "rest",
    [
        "Suites : sid\nComponents : main\n",
        "Suites: sid\n \nComponents: main\n",
        "Suites: sid\r\nComponents: main\r\n\r\nTypes: deb\r\nEnabled: off\r\n",
        "Suites: sid\nComponents: main\n\n\nTypes: deb\nEnabled: 0\n",
    ],
)
def test_a_stanza_may_be_typed_as_loosely_as_apt_allows(image, rest):
    text = f"Types: deb\nURIs: http://127.0.0.1/a\n{rest}"

    apply_twice(image, json.dumps({"apt": {"sources_list": text}}))

    assert repositories(image) == {"http://127.0.0.1/a/ sid"}


@needs_apt
def test_a_mirror_replaces_the_images_sources(image):
    image.add("/etc/apt/sources.list", "deb http://127.0.0.1/old trixie main\n")
    image.add("/var/lib/dpkg/status", "Package: dpkg\nArchitecture: riscv64\n")

    apply_twice(image, """
        apt:
          primary:
            - {arches: [default], uri: http://127.0.0.1/other}
            - {arches: [riscv64], uri: http://127.0.0.1/m}
          security: [{arches: [default], uri: http://127.0.0.1/s}]
          disable_suites: [backports]
    """)  # fmt: skip

    assert repositories(image) == {
        "http://127.0.0.1/m/ trixie",
        "http://127.0.0.1/m/ trixie-updates",
        "http://127.0.0.1/s/ trixie-security",
    }


@needs_apt
def test_disabling_suites_keeps_the_rest_of_the_images_sources(image):
    image.add(OWN, STANZAS)
    image.add("/etc/apt/sources.list", "deb [a=b c=d] http://127.0.0.1/x trixie-updates main\n")

    apply_twice(image, "apt: {disable_suites: [updates, $RELEASE-security]}")

    assert repositories(image) == {"http://127.0.0.1/own/ trixie"}
    assert "Components: main contrib" in image.read(OWN)


@needs_apt
def test_every_stanza_that_apt_reads_is_accepted(image):
    flat = "Types: deb\nURIs: http://127.0.0.1/flat\n# a note\nSuites:\n ./\n"
    text = f"{STANZAS}\n# only a note\n\n{flat}\nTypes: deb\nEnabled: no\n"

    apply_twice(image, json.dumps({"apt": {"sources_list": text}}))

    assert len(repositories(image)) == 4


@pytest.mark.parametrize(
    "config",
    [
        "apt: {primary: [{uri: file:/a b}], security: [{uri: file:/s}]}",
        "apt: {sources_list: deb $MIRROR ./}\napt_mirror: file:/a b",
    ],
)
def test_a_mistyped_mirror_leaves_the_images_sources_alone(image, config):
    image.add(OWN, STANZAS)

    result = image.apply(config)

    assert (len(result.errors), result.changes) == (1, [])


def test_preserved_sources_win_over_a_mirror_with_a_notice(image):
    image.configure("apt: {preserve_sources_list: true}")
    image.add(OWN, STANZAS)

    result = image.apply("apt: {primary: [{arches: [default], uri: http://127.0.0.1/m}]}")

    assert "preserve_sources_list: is true" in result.notices[0]
    assert image.read(OWN) == STANZAS


@pytest.mark.parametrize(
    ("info", "arch", "mirror"),
    [
        ("distro: debian", "arm64", "https://deb.debian.org/debian"),
        ("distro: ubuntu", "amd64", "http://archive.ubuntu.com/ubuntu"),
        ("distro: ubuntu", "armhf", "http://ports.ubuntu.com/ubuntu-ports"),
        ("package_mirrors: [{arches: [default], failsafe: {primary: 'file:/m'}}]", "a", "file:/m"),
    ],
)
def test_the_default_mirror_suits_the_image(image, info, arch, mirror):
    image.configure(f"system_info: {{{info}}}")
    image.add("/var/lib/dpkg/status", f"Package: dpkg\nArchitecture: {arch}\n")

    image.apply("apt: {sources_list: deb $MIRROR $RELEASE main}")

    assert image.read("/etc/apt/sources.list") == f"deb {mirror} trixie main\n"


@needs_apt
def test_apt_reads_the_proxies_the_conf_and_the_depth(image):
    apply_twice(image, """
        apt_pipelining: off
        apt_https_proxy: http://u:secret@127.0.0.1:2
        apt: {proxy: 'http://127.0.0.1:1', conf: 'A::B "c";'}
    """)  # fmt: skip

    assert {
        'Acquire::http::Proxy "http://127.0.0.1:1";',
        'Acquire::https::Proxy "http://u:secret@127.0.0.1:2";',
        'Acquire::http::Pipeline-Depth "0";',
        'A::B "c";',
    } < set(ask_apt(image, "apt-config", "dump").splitlines())
    assert image.mode("/etc/apt/apt.conf.d/90cloud-init-aptproxy") == 0o600


@pytest.mark.parametrize("depth", ["true", "6", "many"])
def test_a_bad_depth_is_a_warning(image, depth):
    result = image.apply(f"apt_pipelining: {depth}")

    assert (len(result.warnings), result.errors, result.changes) == (1, [], [])


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ("source: deb http://127.0.0.1/a $(lsb_release -cs) main", "write $RELEASE"),
        ("source: deb http://127.0.0.1/a stable", "line 1 is no source"),
        ("source: http://127.0.0.1/a", "line 1 is no source"),
        (r'source: "Types: deb\nURIs: file:/a\nComponents: main"', "a stanza has no Suites"),
        (r'source: "Types: deb\nURIs: file:/a\nSuites: sid"', "a stanza has no Components"),
        ("source: 'deb [signed-by=$KEY_FILE] file:/a ./'", "give it a key"),
        ("source: 'deb file:/a ./', key: nonsense", "not an OpenPGP public key"),
    ],
)
def test_a_source_that_would_break_apt_fails_alone(image, entry, said):
    result = image.apply(
        f"apt: {{sources: {{bad: {{{entry}}}, good: {{source: deb file:/a ./}}}}}}"
    )

    (error,) = result.errors
    assert said in error
    assert [path.name for path in image.path(LISTS).iterdir()] == ["good.list"]


def test_sources_that_share_a_file_keep_all_their_keys(image, keys):
    entries = [{"source": f"deb file:/{key[0]} ./", "key": key[1]} for key in keys]

    apply_twice(image, f"apt_sources: {json.dumps(entries)}")

    written = image.path("/etc/apt/trusted.gpg.d/cloud_config_sources.gpg").read_bytes()
    assert written == keys[0][2] + keys[1][2]
    assert len(image.read(f"{LISTS}/cloud_config_sources.list").splitlines()) == 2


def test_only_the_key_that_was_asked_for_is_taken_from_a_keyserver(image, keys, serve):
    web, host = serve(lambda request: keys[0][1] + keys[1][1]), Host(str(image.root))

    for fingerprint, _, raw in keys:
        for keyid in (fingerprint, fingerprint[-16:], fingerprint[-8:]):
            assert apt_keys.fetch(host, web.url, keyid) == raw
    with pytest.raises(Failure, match="the keyserver has no key 01234567"):
        apt_keys.fetch(host, web.url, "01234567")


@pytest.mark.parametrize(
    ("server", "start"),
    [
        ("", "https://keyserver.ubuntu.com"),
        ("keys.example", "http://keys.example:11371"),
        ("hkp://keys.example:80", "http://keys.example:80"),
        ("hkps://keys.example/", "https://keys.example"),
    ],
)
def test_a_keyserver_is_spelled_as_for_gpg(server, start):
    assert apt_keys.lookup_url(server, "AB") == f"{start}/pks/lookup?op=get&options=mr&search=0xAB"


def test_a_key_is_read_however_it_was_pasted(keys):
    for _, armour, raw in keys:
        folded = armour.replace("Comment: a: b\n", "").replace("\n", " ")
        for text in (armour.replace("\n", "\r\n"), armour.replace("\n", "\n  "), folded):
            assert apt_keys.dearmour(text) == raw


def test_a_damaged_key_never_raises(keys):
    chance, (fingerprint, _, raw) = random.Random(1), keys[0]
    for _ in range(500):
        damaged = bytearray(raw[: chance.randrange(1, len(raw))])
        damaged[chance.randrange(len(damaged))] = chance.randrange(256)
        body = base64.b64encode(damaged).decode()
        text = f"-----BEGIN PGP PUBLIC KEY BLOCK-----\n\n{body}\n-----END PGP PUBLIC KEY BLOCK-----"
        assert apt_keys.dearmour(text) in (b"", damaged)
        assert apt_keys.select(bytes(damaged), fingerprint) in damaged


def test_a_proxy_outlasts_applying_other_apt_keys_but_not_its_instance(image):
    proxy = "/etc/apt/apt.conf.d/90cloud-init-aptproxy"
    image.boot("apt: {proxy: 'http://127.0.0.1:3128'}")

    image.apply("apt: {conf: // a}")
    assert "3128" in image.read(proxy)

    image.boot("apt: {conf: // a}", instance_id="i-2")
    assert image.read(proxy) is None
