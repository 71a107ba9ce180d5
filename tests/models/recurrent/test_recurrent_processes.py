"""What only a fresh process can show: seeds, the compile cache and read-only installs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import softgauge

TRAIN = """
import numpy as np
from softgauge.models.recurrent.network import Architecture
from softgauge.models.recurrent.training import Examples, Schedule, Task, train
series = np.random.default_rng(0).normal(size=(200, 2)).astype(np.float32)
examples = Examples(np.arange(5, 200), series[4:-1, 0].astype(float))
schedule = Schedule(3, dropout=0.2, input_noise=0.1, max_windows=150, average=1)
trained = train([Task(Architecture("gru", 4, (9, 5), (3,)), schedule, examples, 7)], series)
bits = b"".join(array.tobytes() for array in trained.network(0).weights).hex()
"""
SWEEP = "from softgauge.models.recurrent.kernels.sweep import sweep\n"


def python(code, source=Path(softgauge.__file__).parents[1], **environment):
    """What the code prints, with the package imported from `source`."""
    output = subprocess.check_output([sys.executable, "-c", code], cwd=source, env=os.environ | environment)
    return output.decode().splitlines()


def test_another_process_loads_the_cached_kernel_and_gets_the_same_bits():
    here = {}
    exec(TRAIN, here)
    assert python(TRAIN + SWEEP + "print(bits); print(len(sweep.stats.cache_misses))") == [
        here["bits"],
        "0",
    ]


def test_saved_networks_run_without_numba():
    code = "import sys, softgauge.models.recurrent.network; print('numba' in sys.modules)"
    assert python(code) == ["False"]


@pytest.mark.skipif(sys.platform != "linux", reason="moves the user's cache folder by a Linux convention")
def test_a_read_only_install_finds_another_cache_or_goes_without(tmp_path):
    package = tmp_path / "softgauge"
    shutil.copytree(Path(softgauge.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    kernels = package / "models" / "recurrent" / "kernels"
    # A file in the folder's place stops even the superuser, whom permissions do not.
    (kernels / "__pycache__").touch()

    def cache_and_key(user_cache):
        code = SWEEP + "print(sweep.stats.cache_path); print(sweep.py_func.__closure__[0].cell_contents)"
        return python(code, tmp_path, XDG_CACHE_HOME=str(user_cache), NUMBA_CACHE_DIR="")

    cache, key = cache_and_key(tmp_path / "cache")
    assert Path(cache).is_relative_to(tmp_path / "cache")
    with (kernels / "layers.py").open("a", encoding="utf-8") as file:
        file.write("# An edit.\n")
    cache, edited_key = cache_and_key(kernels / "__pycache__" / "cache")
    assert cache == "None"
    assert edited_key != key


def test_a_folder_that_denies_writing_is_never_left_to_tempfile(tmp_path):
    """As under a Windows access list, where the folder looks writable and `tempfile` would try for ever."""
    code = """if True:
        import os, sys
        def deny(event, arguments):
            if os.path.join("kernels", "__pycache__") in str(arguments[0] if arguments else ""):
                if event == "tempfile.mkstemp":
                    os._exit(1)
                if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
                    raise PermissionError
        sys.addaudithook(deny)
    \n"""
    (cache,) = python(
        code + SWEEP + "print(sweep.stats.cache_path)", XDG_CACHE_HOME=str(tmp_path), NUMBA_CACHE_DIR=""
    )
    assert "numba" in Path(cache).parts
