"""puppet, chef, salt_minion, mcollective and ansible."""

import configparser
import json
import random

import pytest
import yaml

from tiny_ci.modules import chef, puppet
from tiny_ci.support import ini

CHEF = "chef: {server_url: 'http://127.0.0.1', validation_name: v, %s}"


def apply_twice(image, config):
    before = image.snapshot()
    planned = image.apply(config, dry=True)
    assert image.snapshot() == before
    done = image.apply(config)
    assert (done.problems, done.changes) == ([], planned.changes)
    assert image.apply(config).changes == []


def test_puppets_settings_are_merged_and_comments_stay(image):
    image.add("/etc/puppet/puppet.conf", "# mine\n[agent]\nserver=old\nnoop = true\n\n[user]\n")

    apply_twice(image, """
        fqdn: Web.Example
        puppet:
          conf: {agent: {server: new, certname: '%f'}, main: {splay: no}, ca_cert: CA}
          csr_attributes: {custom_attributes: {1.2.840: secret}}
    """)  # fmt: skip

    assert image.read("/etc/puppet/puppet.conf") == (
        "# mine\n[agent]\nserver = new\nnoop = true\ncertname = web.example\n\n[user]\n"
        "[main]\nsplay = false\n"
    )
    assert image.read("/var/lib/puppet/ssl/certs/ca.pem") == "CA"
    assert image.mode("/etc/puppet/csr_attributes.yaml") == 0o600


def test_editing_an_ini_file_sets_what_is_asked_and_keeps_the_rest():
    chance = random.Random(1)

    def some():
        return {
            name: {key: str(chance.random()) for key in chance.sample(["k", "k.2", "kk"], 2)}
            for name in chance.sample("abc", chance.randrange(4))
        }

    for _ in range(200):
        old, new = some(), some()
        text = ini.edit(ini.edit("# k = note", old), new)
        parser = configparser.ConfigParser()
        parser.read_string(text)
        assert {name: dict(parser[name]) for name in parser.sections()} == {
            name: {**old.get(name, {}), **new.get(name, {})} for name in {*old, *new}
        }
        assert text.startswith("# k = note\n")
        assert ini.edit(text, new) == text


def test_chefs_key_and_attributes_are_private(image):
    apply_twice(image, CHEF % "validation_cert: KEY, run_list: [a], initial_attributes: {b: 1.50}")

    assert image.read("/etc/chef/validation.pem") == "KEY"
    assert "ssl_verify_mode :verify_peer\n" in image.read("/etc/chef/client.rb")
    assert json.loads(image.read("/etc/chef/firstboot.json")) == {"run_list": ["a"], "b": 1.5}
    assert image.mode("/etc/chef/validation.pem") == image.mode("/etc/chef/firstboot.json") == 0o600
    assert "chef_server_url 'http://127.0.0.1'\n" in image.read("/etc/chef/client.rb")


def test_a_registered_node_does_not_get_its_deleted_validation_key_back(image):
    image.add("/etc/chef/client.pem")

    image.apply(CHEF % "validation_cert: KEY, delete_validation_post_exec: true")

    assert image.read("/etc/chef/validation.pem") is None


def test_chef_loads_no_installer_when_nothing_differs(image):
    image.add("/usr/bin/chef-client", mode=0o755)
    image.boot(CHEF % "validation_cert: system")
    told = "import atexit; atexit.register(lambda: print(*sys.modules))"

    said = image.process("single", "--name=chef", before=told).out

    assert "chef: unchanged" in said
    assert "provision" not in said


def test_the_default_installers_are_the_makers_own():
    assert chef.INSTALLER == "https://www.chef.io/chef/install.sh"
    assert puppet.INSTALLER == (
        "https://raw.githubusercontent.com/puppetlabs/install-puppet/main/install.sh"
    )


def test_salts_key_is_private_and_where_the_minion_reads_it(image):
    apply_twice(image, """
        salt_minion:
          conf: {master: [a, b], ipv6: no, id: '010'}
          grains: {ports: {80: web}, since: 2020-01-02}
          public_key: PUBLIC
          private_key: PRIVATE
    """)  # fmt: skip

    conf = yaml.safe_load(image.read("/etc/salt/minion"))
    assert conf == {"master": ["a", "b"], "ipv6": False, "id": "010"}
    assert image.read("/etc/salt/pki/minion/minion.pem") == "PRIVATE"
    assert image.mode("/etc/salt/pki/minion/minion.pem") == 0o600


def test_clean_removes_chefs_attributes_and_names_salts_settings(image):
    image.boot(CHEF % "initial_attributes: {token: a}" + "\nsalt_minion: {conf: {pass: b}}\n")

    run = image.cli("clean", "--all")

    assert image.read("/etc/chef/firstboot.json") is None
    assert "/etc/salt/minion" in run.out + run.err


def test_mcollectives_key_is_private_and_named_in_its_settings(image):
    image.add("/etc/mcollective/server.cfg", "securityprovider = psk\n[a]\nb = c\n")

    apply_twice(image, "mcollective: {conf: {private-cert: KEY, a: {d: 1}}}")

    assert image.mode("/etc/mcollective/ssl/server-private.pem") == 0o600
    assert image.read("/etc/mcollective/server.cfg") == (
        "securityprovider = ssl\n"
        "plugin.ssl_server_private = /etc/mcollective/ssl/server-private.pem\n"
        "[a]\nb = c\nd = 1\n"
    )


@pytest.mark.parametrize(
    ("config", "place"),
    [
        ("chef: {validation_name: v}", "chef.server_url"),
        (CHEF % "log_level: ':a; b'", "chef.log_level"),
        (r'puppet: {conf: {agent: {a: "b\nc = d"}}}', "puppet.conf.agent.a"),
        ("puppet: {conf: {agent: {a = b: c}}}", "puppet.conf.agent.a = b"),
        ("puppet: {conf: {server: a}}", "puppet.conf.server"),
        ("salt_minion: {conf: [a]}", "salt_minion.conf"),
        ("ansible: {pull: {url: a}}", "ansible.pull.playbook_names"),
        ("ansible: {install_method: brew}", "ansible.install_method"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_half_done(image, config, place):
    result = image.apply(config)

    (error,) = result.errors
    assert f": {place}: " in error
    assert result.changes + result.skipped == []


def test_clean_all_removes_the_keys_and_passwords_but_no_other_setting(image):
    image.add("/usr/bin/dnf", mode=0o755)
    booted = image.boot("""
        users: []
        ssh_genkeytypes: []
        apt:
          proxy: http://u:s3cret@127.0.0.1
          sources_list: deb http://u:other@127.0.0.1 a b
          conf: APT::Get::Assume-Yes "true";
          sources: {a: {source: 'deb http://u:s3cret@127.0.0.1 a b'}}
        yum_repos: {a: {baseurl: 'http://127.0.0.1', password: s3cret}}
        wireguard: {interfaces: [{name: wg0, config_path: /srv/wg.conf, content: s3cret}]}
        puppet: {csr_attributes: {custom_attributes: {1.2.840: s3cret}}}
        chef: {server_url: a, validation_name: b, validation_cert: s3cret}
        mcollective: {conf: {private-cert: s3cret, plugin.psk: s3cret}}
        salt_minion: {conf: {master: a}, public_key: a, private_key: s3cret}
    """)

    def holders():
        return [name for name in image.snapshot() if "s3cret" in (image.read(f"/{name}") or "")]

    assert (booted.problems, len(holders())) == ([], 10)

    cleaned = image.cli("clean", "--all")

    assert (cleaned.code, holders()) == (1, [])
    assert "private file /etc/apt/sources.list" in cleaned.out + cleaned.err
    assert image.read("/etc/salt/minion") and image.read("/etc/apt/apt.conf.d/94cloud-init-config")


@pytest.mark.parametrize(
    ("path", "own", "config"),
    [
        (
            "/etc/apt/sources.list",
            "deb file:/own ./\n",
            "apt: {sources: {/etc/apt/sources.list: {source: 'deb http://u:p@127.0.0.1 a b'}}}",
        ),
        (
            "/etc/apt/sources.list.d/a.list",
            "deb http://u:p@127.0.0.1 a b\n",
            "apt: {sources: {a: {source: deb file:/new ./}}}",
        ),
        ("/etc/mcollective/server.cfg", "a = b\n", "mcollective: {conf: {plugin.psk: p}}"),
    ],
)
def test_clean_all_takes_only_our_login_out_of_an_images_file(image, path, own, config):
    image.add(path, own)
    image.boot(f"users: []\nssh_genkeytypes: []\n{config}")

    cleaned = image.cli("clean", "--all")

    assert image.read(path).removesuffix("deb file:/new ./\n") == own
    assert image.mode(path) == 0o600
    assert cleaned.code == (f"private file {path}" in cleaned.out) == ("u:p@" in own)
