def test_without_rsct_both_rows_are_done_with(image):
    states = image.boot("").states

    assert states["reset_rmc"] == states["refresh_rmc_and_interface"] == "skipped"
    assert image.read("/var/lib/cloud/instance/sem/config_reset_rmc")


def test_an_image_tree_with_rsct_keeps_the_reset_for_its_own_boot(image):
    image.add("/opt/rsct/install/bin/recfgct", mode=0o755)

    assert image.boot("").problems == []
    assert image.read("/var/lib/cloud/instance/sem/config_reset_rmc") is None
