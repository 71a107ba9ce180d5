"""Compiling a kernel with a cache, wherever one can be kept.

Numba tries its folders with `tempfile`, which on Windows retries for ever where an access list denies
writing. So they are tried here first, and Numba is offered only one that works.
"""

import hashlib
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba.misc.appdirs import AppDirs


def compiled(jit: Callable[..., Any], config: Any, function: Callable[..., Any], **options: Any) -> Any:
    """`jit(function)`, where `config` is the settings module of that compiler."""
    asked = config.CACHE_DIR
    beside = Path(inspect.getfile(function)).parent / "__pycache__"
    folders = [asked, beside, AppDirs("numba", appauthor=False).user_cache_dir]
    writable = next((folder for folder in folders if folder and _is_writable(Path(folder))), None)
    config.CACHE_DIR = "" if writable is beside else str(writable)
    try:
        return jit(cache=writable is not None, **options)(function)
    finally:
        config.CACHE_DIR = asked


def source_digest() -> str:
    """A hash of this package's code.

    Numba's cache notices edits to a kernel's own file alone, but its key includes a closure's contents.
    """
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def _is_writable(folder: Path) -> bool:
    probe = folder / f"probe-{os.getpid()}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        probe.write_bytes(b"")
        probe.unlink()
    except OSError:
        return False
    return True
