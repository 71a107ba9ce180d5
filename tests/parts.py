"""The real programs that tests start. Without one, its tests are skipped, except in CI."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

PASSWORD = "hunter-two"
"""Of the tests' PostgreSQL server."""
_TESTS = Path(__file__).parent


def needed(*names):
    """The path of a program that goes by any of these names."""
    servers = ["/usr/sbin", "/usr/local/sbin", *map(str, Path("/usr/lib/postgresql").glob("*/bin"))]
    folders = os.pathsep.join([os.environ.get("PATH", ""), *servers])
    for name in names:
        if path := shutil.which(name, path=folders):
            return path
    return _lack(f"{names[0]} is not installed")


def _lack(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


class NodeServer:
    """A script in tests/servers, running in `folder` on `port`. Calling this runs one of its commands."""

    def __init__(self, name, folder, port):
        if not (_TESTS / "node_modules").is_dir():
            _lack("the packages of tests/package.json are not installed")
        self.command = [needed("node"), _TESTS / "servers" / f"{name}.js", str(port)]
        self.folder = folder
        self.port = port

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def __call__(self, name, *arguments):
        print(json.dumps([name, *arguments]), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def start(self):
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(self.command, cwd=self.folder, stdin=pipe, stdout=pipe, text=True)
        assert self.process.stdout.readline() == '"ready"\n'

    def kill(self):
        with self.process:
            self.process.kill()


@contextmanager
def hung(process):
    """The process is frozen meanwhile, with its connections open."""
    psutil.Process(process.pid).suspend()
    try:
        yield
    finally:
        psutil.Process(process.pid).resume()
