def test_the_default_user_takes_the_top_level_ids(image):
    image.add("/usr/bin/ssh-import-id", mode=0o755)
    users = "users: [default, {name: ann, ssh-import-id: ['gh:ann']}]"

    result = image.apply(f"{users}\nssh_import_id: ['lp:me', 'lp:me']")
    result.skipped = [line for line in result.skipped if "is not a running system" in line]

    assert len(result.skipped) == 2
    assert "gh:ann for ann" in result.skipped[0]
    assert "lp:me for debian" in result.skipped[1]


def test_a_missing_program_is_a_warning(image):
    image.configure("users: [default]")

    assert "ssh-import-id is not installed" in image.apply("ssh_import_id: [me]").warnings[0]


def test_an_id_cannot_be_an_option(image):
    assert "no leading dash" in image.apply("ssh_import_id: [--remove]").errors[0]
