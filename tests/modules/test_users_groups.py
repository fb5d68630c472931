import os
import subprocess

import pytest

from tests.support.accounts import HASHES, fields, groups_of, is_password, without_programs
from tests.support.image import KEY, needs_root

pytestmark = needs_root
SUDOERS = "/etc/sudoers.d/90-cloud-init-users"
FULL = f"""
groups: [{{staff: [root, ann]}}, plain]
users:
  - name: ann
    gecos: Ann Lee, Room 1
    homedir: /srv/ann
    shell: /bin/dash
    uid: 1500
    primary_group: team
    groups: adm, docker
    expiredate: 2030-01-02
    inactive: 5
    no_log_init: true
    plain_text_passwd: "two: words"
    lock_passwd: false
    sudo: ["ALL=(ALL) NOPASSWD:ALL", "ALL=(root) /bin/ls"]
    doas: [permit nopass ann as root]
    ssh_authorized_keys: [{KEY}]
  - {{name: daemon2, system: true}}
  - {{name: homeless, no_create_home: true, no_user_group: true}}
  - default
"""


def names(image):
    return [line.split(":")[0] for line in image.read("/etc/passwd").splitlines()][1:]


def assert_consistent(image):
    for checker in ("pwck", "grpck"):
        argv = [f"/usr/sbin/{checker}", "-rq", "--root", image.root]
        done = subprocess.run(argv, capture_output=True, text=True)
        assert (done.returncode, done.stdout) == (0, "")


def test_every_key_takes_effect_and_a_second_run_changes_nothing(image):
    assert image.apply(FULL).problems == []

    team = fields(image, "group", "team")[2]
    expected = ["1500", team, "Ann Lee, Room 1", "/srv/ann", "/bin/dash"]
    assert fields(image, "passwd", "ann")[2:] == expected
    assert fields(image, "shadow", "ann")[6:8] == ["5", "21916"]
    assert is_password(image, "ann", "two: words")
    assert groups_of(image, "ann") == {"adm", "docker", "staff"}
    assert groups_of(image, "root") == {"staff"}
    assert fields(image, "group", "plain")
    assert image.owner("/srv/ann/.profile") == (1500, int(team))
    assert image.read("/srv/ann/.ssh/authorized_keys") == f"{KEY}\n"
    assert "ann ALL=(ALL) NOPASSWD:ALL\nann ALL=(root) /bin/ls\n" in image.read(SUDOERS)
    assert image.mode(SUDOERS) == 0o440
    assert "permit nopass ann as root\n" in image.read("/etc/doas.conf")
    assert int(fields(image, "passwd", "daemon2")[2]) < 1000
    assert fields(image, "passwd", "homeless")[3] == "100"
    assert os.listdir(image.path("/home")) == ["debian"]
    assert_consistent(image)
    before = image.snapshot()
    assert image.apply(FULL).changes == []
    assert image.snapshot() == before


def test_dry_run_lists_what_a_real_run_does_and_touches_nothing(image):
    before = image.snapshot()

    planned = image.apply(FULL, dry=True)

    assert (planned.problems, image.snapshot()) == ([], before)
    assert planned.changes == image.apply(FULL).changes


@pytest.mark.parametrize(
    ("config", "made"),
    [
        ("users: [default, a]", ["a", "debian"]),
        ("users: a, b", ["a", "b"]),
        ("users: ['a,b', [c, default]]", ["a", "b", "c", "debian"]),
        ("users: {a: {gecos: A}, b: true, c: false}", ["a", "b"]),
        ("users: {name: a}", ["a"]),
        ("users: [{gecos: Someone}]", ["debian"]),
        ("users: [debian, default, a]", ["a", "debian"]),
        ("users: []", []),
        ("{user: a, users: [b]}", ["b", "a"]),
        ("user: {name: a}", ["a"]),
        ("users: [{name: a, uid: ''}, {name: a.b@c}]", ["a", "a.b@c"]),
    ],
)
def test_each_spelling_of_users_makes_these_accounts_in_order(image, config, made):
    assert image.apply(config).problems == []
    assert names(image) == made


@pytest.mark.parametrize("groups", ["[adm, x]", "adm,x", "'adm, x'", "{adm: , x: }", "[4, x]"])
def test_each_spelling_of_a_users_groups(image, groups):
    assert image.apply(f"users:\n- name: a\n  groups: {groups}").problems == []
    assert groups_of(image, "a") == {"adm", "x"}


def test_dashed_keys_work_with_a_notice(image):
    result = image.apply(f"users: [{{name: a, primary-group: adm, ssh-authorized-keys: {KEY}}}]")

    assert (result.problems, len(result.notices)) == ([], 2)
    assert image.owner("/home/a/.ssh/authorized_keys") == (1000, 4)


def test_default_user_and_its_name_merge(image):
    image.apply("users: [default, {name: debian, groups: [sudo], gecos: Mine}]")

    assert groups_of(image, "debian") == {"adm", "sudo"}
    assert fields(image, "passwd", "debian")[4] == "Mine"


@pytest.mark.parametrize(
    "bad",
    [
        'name: "x\\nevil::0:0::/:/bin/sh"',
        "name: 'evil:x'",
        "name: --root",
        "name: 1234",
        "name: evil, uid: 0",
        "name: evil, uid: many",
        "name: evil, expiredate: soon-ish",
        "name: evil, groups: [nowhere], create_groups: false",
    ],
)
def test_a_bad_user_fails_alone(image, bad):
    result = image.boot(f"users: [a, {{{bad}}}, default]\nssh_authorized_keys: [{KEY}]")

    assert len(result.errors) == 1
    assert names(image) == ["a", "debian"]
    assert image.read("/home/debian/.ssh/authorized_keys") == f"{KEY}\n"


@pytest.mark.parametrize(
    "bad",
    [
        'gecos: "A\\nevil::0:0::/:/bin/sh"',
        "gecos: 'evil:0'",
        "shell: evil",
        "homedir: '/evil:x'",
        "groups: [-evil]",
        'sudo: "ALL=(ALL) ALL\\nevil ALL=(ALL) ALL"',
        "sudo: 'ALL=(evil) ALL \\'",
        "sudo: evil((",
        "sudo: 'Defaults:a,evil !authenticate'",
        "sudo: true",
        "doas: [permit evil]",
        'plain_text_passwd: "x\\nroot:evil"',
        "hashed_passwd: 'evil:0'",
    ],
)
@pytest.mark.needs("visudo")
def test_a_bad_setting_is_an_error_and_reaches_no_file(image, bad):
    result = image.apply(f"users: [{{name: a, {bad}}}, default]")

    assert len(result.errors) == 1
    assert names(image) == ["a", "debian"]
    assert "debian ALL=(ALL) ALL" in image.read(SUDOERS)
    for path in ("/etc/passwd", "/etc/shadow", "/etc/group", "/etc/doas.conf", SUDOERS):
        assert "evil" not in (image.read(path) or "")
    assert fields(image, "shadow", "root")[1] == "*"


def test_gecos_with_a_leading_dash_is_text(image):
    assert image.apply("users: [{name: a, gecos: --system}]").problems == []
    assert fields(image, "passwd", "a")[2:5] == ["1000", "1000", "--system"]


def test_a_name_that_sudo_reads_as_everyone_is_quoted(image):
    assert image.apply("users: [{name: ALL, sudo: ALL=(ALL) ALL}]").problems == []
    assert image.read(SUDOERS).endswith('\n"ALL" ALL=(ALL) ALL\n')


def test_new_sudo_rule_replaces_ours_and_keeps_an_administrators(image):
    image.add("/etc/sudoers", "root ALL=(ALL) ALL\n", 0o440)
    image.apply("users: [{name: a, sudo: ALL=(ALL) ALL}]")
    image.add(SUDOERS, image.read(SUDOERS) + "ab ALL=(a) ALL\n", 0o440)

    image.apply("users:\n- name: a\n  sudo:\n  - ALL=(ALL) NOPASSWD: /bin/ls")

    assert image.read(SUDOERS).endswith("for a\na ALL=(ALL) NOPASSWD: /bin/ls\nab ALL=(a) ALL\n")
    assert image.read("/etc/sudoers") == "root ALL=(ALL) ALL\n\n#includedir /etc/sudoers.d\n"


@pytest.mark.parametrize("hashed", HASHES)
@pytest.mark.parametrize("key", ["passwd", "hashed_passwd"])
def test_a_hash_is_stored_as_it_is(image, key, hashed):
    config = f"users: [{{name: a, {key}: '{hashed}', lock_passwd: false}}]"

    assert image.apply(config).problems == []
    assert fields(image, "shadow", "a")[1] == hashed


@pytest.mark.parametrize(("pam", "mark"), [("yes", "!"), ("no", "*")])
@pytest.mark.parametrize("lock", ["", "!"])
def test_a_password_that_ends_up_locked_gets_a_notice(image, pam, mark, lock):
    image.add("/etc/ssh/sshd_config", f"UsePAM {pam}\n")
    config = f"users: [{{name: a, passwd: '{lock}{HASHES[0]}', ssh_authorized_keys: [{KEY}]}}]"

    assert image.apply(config).notices == [
        "users_groups: the password of a is locked; set lock_passwd: false to use it"
    ]
    assert fields(image, "shadow", "a")[1] == mark + HASHES[0]
    assert image.apply(config).changes == []


def add_account(image, password):
    image.add("/etc/passwd", image.read("/etc/passwd") + "old:x:900:100::/home/old:/bin/sh\n")
    image.add("/etc/shadow", image.read("/etc/shadow") + f"old:{password}:1::::::\n", 0o600)


@pytest.mark.parametrize("lock", ["true", "false"])
def test_keys_work_without_pam_for_an_account_that_had_no_password(image, lock):
    image.add("/etc/ssh/sshd_config", "UsePAM no\n")
    add_account(image, "!")

    image.apply(f"users: [{{name: old, lock_passwd: {lock}}}]")

    assert fields(image, "shadow", "old")[1] == "*"


@pytest.mark.parametrize("had", ["*", HASHES[1], f"!{HASHES[1]}"])
def test_an_images_account_gets_what_its_entry_gives(image, had):
    add_account(image, had)
    config = f"""users:
    - {{name: old, shell: /bin/zsh, groups: [sudo], expiredate: 2030-01-02, uid: 901,
        passwd: '{HASHES[0]}'}}"""

    result = image.apply(config)

    assert fields(image, "shadow", "old")[1::6] == [HASHES[0], "21916"]
    assert (fields(image, "passwd", "old")[6], groups_of(image, "old")) == ("/bin/zsh", {"sudo"})
    assert result.notices[0].endswith("old was there already, so these stay as they are: uid")
    assert image.apply(config).changes == []


@pytest.mark.parametrize(
    ("had", "entry", "has"),
    [
        ("*", f"passwd: '{HASHES[0]}', lock_passwd: true", f"!{HASHES[0]}"),
        (f"!{HASHES[1]}", "lock_passwd: false", f"!{HASHES[1]}"),
        (HASHES[1], "gecos: Old", HASHES[1]),
        (HASHES[1], f"ssh_authorized_keys: [{KEY}]", f"!{HASHES[1]}"),
    ],
)
def test_which_passwords_end_up_locked(image, had, entry, has):
    add_account(image, had)

    result = image.boot(f"users: [{{name: old, {entry}}}]")

    assert (result.problems, fields(image, "shadow", "old")[1]) == ([], has)
    assert any("old" in notice for notice in result.notices) == has.startswith("!")


def test_the_only_user_takes_the_keys_that_would_go_to_nobody(image):
    image.boot(f"users: [{{name: d, system: true}}, me]\nssh_authorized_keys: [{KEY}]")

    assert image.read("/home/me/.ssh/authorized_keys") == f"{KEY}\n"


def test_a_shell_has_until_the_end_of_the_boot_to_come(image):
    image.add("/bin/sh", "", 0o755)
    image.boot("""
        users:
        - {name: a, shell: /bin/zsh}
        - {name: b, shell: /bin/fish}
        - {name: c, shell: /bin/rbash}
        write_files: [{path: /bin/fish, permissions: '0755', defer: true}]""")

    assert [fields(image, "passwd", n)[6] for n in "abc"] == ["/bin/sh", "/bin/fish", "/bin/rbash"]


@pytest.mark.needs("visudo")
def test_cluster_apis_user_gets_its_defaults_line_once(image):
    rule = r'"ALL=(ALL) ALL\nDefaults:u !requiretty\n"'
    config = f"users: [{{name: u, inactive: true, sudo: [{rule}]}}]"

    assert image.apply(config).problems == []
    assert image.read(SUDOERS).endswith("\nu ALL=(ALL) ALL\nDefaults:u !requiretty\n")
    assert subprocess.run(["/usr/sbin/visudo", "-cqf", image.path(SUDOERS)]).returncode == 0
    assert image.apply(config).changes == []


def test_image_without_bash_gives_a_shell_that_it_has(image):
    image.add("/bin/sh", "", 0o755)

    result = image.apply("users: [{name: a, shell: /bin/bash}]")

    assert fields(image, "passwd", "a")[6] == "/bin/sh"
    assert result.notices == ["users_groups: /bin/bash is not in this image, so a gets /bin/sh"]


def test_redirected_user_gets_the_clouds_keys_with_a_message(image):
    config = "users: [default, {name: a, ssh_redirect_user: true}]"

    assert image.boot(config, meta_data=f"public-keys: [{KEY}]\n").problems == []

    line = image.read("/home/a/.ssh/authorized_keys")
    assert 'as the user \\"debian\\" rather than the user \\"a\\"' in line
    assert line.endswith(f'exit 142" {KEY}\n')


@pytest.mark.parametrize("planted", [".ssh", ".ssh/authorized_keys", "hard"])
def test_a_link_planted_in_a_home_is_not_followed(image, planted):
    image.apply("users: [a]")
    image.add("/secret/authorized_keys", "kept\n", 0o600)
    if planted != ".ssh":
        image.path("/home/a/.ssh").mkdir()
        os.chown(image.path("/home/a/.ssh"), 1000, 1000)
    if planted == "hard":
        os.link(image.path("/secret/authorized_keys"), image.path("/home/a/.ssh/authorized_keys"))
    else:
        image.path(f"/home/a/{planted}").symlink_to(planted.replace(".ssh", "/secret"))
        os.lchown(image.path(f"/home/a/{planted}"), 1000, 1000)

    keys = f"ssh_authorized_keys: [{KEY}]"
    result = image.apply(f"users: [{{name: a, {keys}}}, {{name: b, {keys}}}]")

    assert len(result.errors) == 1
    assert "link" in result.errors[0]
    assert image.read("/secret/authorized_keys") == "kept\n"
    assert image.owner("/secret") == image.owner("/secret/authorized_keys") == (0, 0)
    assert image.read("/home/b/.ssh/authorized_keys") == f"{KEY}\n"


def test_missing_useradd_is_one_line_that_names_it(image):
    image.seed("users: [a]")
    image.cli("init", "--local")

    run = without_programs(image, ["useradd"], "init")

    assert [line for line in (run.out + run.err).splitlines() if "error:" in line] == [
        "error: users_groups: user a: useradd is not installed; add it to the image"
    ]
    assert image.boot().problems == []
    assert names(image) == ["a"]


def test_missing_sudo_is_named_and_the_rules_wait_for_it(image):
    image.path("/usr/bin/sudo").unlink()

    assert "sudo is not installed" in image.apply("users: [default]").notices[0]
    assert "debian ALL" in image.read(SUDOERS)


ORDER = ("passwd", "shadow", "group", "gshadow", "subuid", "subgid")
DIE_AFTER_USERADD = """
import os
def watch(event, arguments):
    if event == "subprocess.Popen" and arguments[1][0] == "visudo":
        os._exit(9)
sys.addaudithook(watch)
"""


def interrupt_boot(image, user):
    """Stop a first boot once useradd has ended, before anything is recorded as done."""
    image.add("/etc/subuid")
    image.add("/etc/subgid")
    image.seed(f"users: [{{name: a, groups: [adm], sudo: ALL=(ALL) ALL, {user}}}]")
    image.cli("init", "--local")
    before = {name: image.read(f"/etc/{name}") for name in ORDER}
    assert image.process("init", before=DIE_AFTER_USERADD).code == 9
    return before


@pytest.mark.parametrize("home", ["missing", "bare", "empty files"])
@pytest.mark.parametrize("written", range(len(ORDER) + 1))
@pytest.mark.needs("visudo")
def test_whatever_a_killed_useradd_leaves_is_made_whole(image, written, home):
    before = interrupt_boot(image, "gecos: A")
    whole = {name: image.read(f"/etc/{name}") for name in ORDER}
    for name in ORDER:
        image.add(f"/etc/{name}.lock", "1\0")  # a pid that is alive
    for name in ORDER[written:]:
        image.path(f"/etc/{name}").write_text(before[name])
        image.add(f"/etc/{name}+", whole[name][:9])
    image.path("/home/a/.profile").write_text("")
    if home != "empty files":
        image.path("/home/a/.profile").unlink()
        os.chown(image.path("/home/a"), 0, 0)
        image.path("/home/a").chmod(0)
    if home == "missing":
        image.path("/home/a").rmdir()

    assert image.boot().problems == []

    assert {name: image.read(f"/etc/{name}") for name in ORDER} == whole
    assert image.read("/home/a/.profile") == "# profile\n"
    assert image.owner("/home/a") == image.owner("/home/a/.profile") == (1000, 1000)
    assert image.mode("/home/a") == 0o700
    assert not list(image.path("/etc").glob("[pgs]*.lock"))


@pytest.mark.needs("visudo")
def test_text_is_appended_only_to_a_finished_home(image):
    image.configure("write_files: [{path: /home/a/.profile, append: true, content: more}]")
    interrupt_boot(image, "gecos: A")
    image.path("/home/a/.profile").write_text("")

    assert image.boot().problems == []
    assert image.read("/home/a/.profile") == "# profile\nmore"


@pytest.mark.needs("visudo")
def test_finishing_an_account_gives_away_no_folder_of_roots(image):
    image.add("/srv/data")
    interrupt_boot(image, "homedir: /srv")

    assert image.boot().problems == []
    assert (image.owner("/srv"), os.listdir(image.path("/srv"))) == ((0, 0), ["data"])


def test_group_that_a_killed_groupadd_left_is_completed(image):
    image.add("/etc/group", image.read("/etc/group") + "half:x:1000:\n")
    image.add("/etc/gshadow.lock", "1\0")

    assert image.boot("groups: [half, next]\nusers: []").problems == []
    assert fields(image, "gshadow", "half")
    assert_consistent(image)


def test_account_made_by_hand_after_a_refusal_is_not_made_again(image):
    assert image.boot("users: [{name: old, uid: 0, gecos: Ours}]").errors
    add_account(image, "*")

    image.cli("single", "--name", "users_groups")

    assert fields(image, "passwd", "old")[2:5] == ["900", "100", "Ours"]
