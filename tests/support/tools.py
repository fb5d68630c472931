"""Skipping a test whose tool is missing. In CI, conftest.py makes any skip a failure."""

import os
import shutil

import pytest


def need(*programs):
    """`@pytest.mark.needs(PROGRAM)` calls this too."""
    path = f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin"
    if missing := [name for name in programs if not shutil.which(name, path=path)]:
        pytest.skip(f"needs {', '.join(missing)}")
