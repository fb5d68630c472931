import subprocess

import pytest

from tests.support.builders import PACKAGING, RECIPE, program

LAYER = PACKAGING / "meta-tiny-ci/conf/layer.conf"


@pytest.mark.parametrize("release", LAYER.read_text().split('"')[-2].split())
def test_oelint_passes_the_layer_for_each_release_that_it_names(release):
    offline = "--suppress=oelint.vars.homepageping"
    argv = [program("oelint-adv"), "--quiet", offline, f"--release={release}", RECIPE, LAYER]

    done = subprocess.run(argv, capture_output=True, text=True)

    assert (done.returncode, done.stderr) == (0, "")
