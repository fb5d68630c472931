"""Testing the installed byte-code, which is not the source that mypy sees.

`python -m tests.support.byte_code PYTEST-ARGS` makes it, and runs pytest on it.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

FOLDER = "TINY_CI_TEST_BYTE_CODE"  # in the environment, so that a test's own processes use it too


def use_if_asked():
    if folder := os.environ.get(FOLDER):
        assert "tiny_ci" not in sys.modules
        sys.path.append(folder)
        import tiny_ci_bundle  # noqa: F401, I001
        import tiny_ci

        # `install` finds the sources by this, where it would otherwise read the machine's own.
        tiny_ci.__file__ = str(Path(__file__).parents[2] / "tiny_ci/__init__.py")


def main():
    from tiny_ci.bundle import archive

    with tempfile.TemporaryDirectory() as folder:
        for name, content in archive.byte_code(archive.pack(archive.sources())).items():
            Path(folder, name).write_bytes(content)
        argv = [sys.executable, "-m", "pytest", *sys.argv[1:]]
        return subprocess.call(argv, env={**os.environ, FOLDER: folder})


if __name__ == "__main__":
    sys.exit(main())
