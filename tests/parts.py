"""The real programs that tests start. Without one, its tests are skipped, except in CI."""

import os
import shutil
from pathlib import Path

import pytest

PASSWORD = "hunter-two"
"""Of the tests' PostgreSQL server."""


def needed(*names):
    """The path of a program that goes by any of these names."""
    servers = ["/usr/sbin", "/usr/local/sbin", *map(str, Path("/usr/lib/postgresql").glob("*/bin"))]
    folders = os.pathsep.join([os.environ.get("PATH", ""), *servers])
    for name in names:
        if path := shutil.which(name, path=folders):
            return path
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not installed")
