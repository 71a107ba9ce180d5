import os
import signal
import sys
import time

import numpy as np
import psutil
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from softgauge import parallel
from softgauge.core.errors import UserError
from softgauge.search import open_workers
from tests.search.toys import Counted, describe, die_once

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="signals a process group")

# A user's script: no __main__ guard, and a function of its own.
BUSY_SCRIPT = """
import os, signal, tempfile, time
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background shell hands it down ignored.
tempfile.tempdir = os.path.dirname(__file__)
from softgauge.search import open_workers
def work(shared, item):
    os.write(1, b"%d\\n" % os.getpid())
    time.sleep(60)
try:
    with open_workers(2) as workers:
        workers.map(work, None, range(4))
except KeyboardInterrupt:
    print("stopped")
"""


def test_results_come_in_item_order_and_on_done_as_they_finish(two, tmp_path):
    def work(folder, item):
        while item == 0 and not (folder / "2").exists():
            time.sleep(0.01)
        return item * 10

    done = []

    def on_done(index, result):
        done.append((index, result))
        (tmp_path / str(index)).touch()

    assert two.map(work, tmp_path, range(3), on_done) == [0, 10, 20]
    assert done == [(1, 10), (2, 20), (0, 0)]
    assert two.map(work, tmp_path, []) == []


def test_shared_is_sent_once_to_each_worker(two):
    shared = Counted(np.arange(400_000.0))
    seen = [row for _ in range(3) for row in two.map(describe, shared, [0, 200_000, 399_999])]
    assert [value for *_, value in seen] == [0, 200_000, 399_999] * 3
    assert len({pid for pid, *_ in seen} - {os.getpid()}) == len({arrival for _, arrival, _ in seen}) == 2
    assert two.map(describe, Counted(np.ones(1)), [0])[0][2] == 1


def test_arrays_arrive_as_they_were(two):
    frozen = np.arange(3.0)
    frozen.flags.writeable = False
    arrays = [np.asfortranarray(np.eye(3, 4)), np.arange(10)[::2], np.empty(0), frozen]
    seen = two.map(lambda shared, i: (shared[i].tolist(), shared[i].flags.writeable), arrays, range(4))
    assert seen == [(array.tolist(), array.flags.writeable) for array in arrays]


def test_blas_has_one_thread_everywhere(one, two):
    def threads(shared, item):
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    with threadpool_limits(2):
        assert one.map(threads, None, [0]) == two.map(threads, np.ones(1), [0]) == [{1}]


def test_nothing_starts_before_there_is_work_or_outlives_the_block():
    before = set(psutil.Process().children())
    with open_workers(8) as workers:
        assert set(psutil.Process().children()) <= before
        (pid,) = workers.map(lambda shared, item: os.getpid(), None, [0])
    assert not psutil.pid_exists(pid)


def test_an_error_in_a_worker_is_raised_here_and_the_workers_go_on(two):
    def refuse(shared, item):
        raise UserError("No such tag.")

    with pytest.raises(UserError) as raised:
        two.map(refuse, None, [0])
    assert str(raised.value) == "No such tag."
    assert two.map(pow, 2, [3]) == [8]


def test_a_dead_workers_item_is_run_again(two, tmp_path):
    assert two.map(die_once, tmp_path, range(4)) == [0, 10, 20, 30]
    assert (tmp_path / "died").exists()


def test_an_item_that_always_kills_its_worker_is_given_up(two):
    with pytest.raises(UserError, match="died 3 times"):
        two.map(lambda shared, item: os._exit(1), None, [0])


def test_a_count_below_one_is_refused():
    with pytest.raises(UserError, match="1 or more"):
        open_workers(0)


@pytest.mark.skipif(sys.platform == "darwin", reason="psutil lists no mapped files there")
def test_workers_map_one_file_that_ends_with_the_block(monkeypatch, tmp_path):
    def mapped(shared, item):
        shared[0] = item  # A worker's own change reaches no other.
        return [part.path for part in psutil.Process().memory_maps() if str(tmp_path) in part.path]

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with open_workers(2) as workers:
        first, second = workers.map(mapped, np.ones(100_000), range(2))
        assert first == second != []
    assert not list(tmp_path.iterdir())


def start_busy(python, tmp_path):
    (tmp_path / "busy.py").write_text(BUSY_SCRIPT, encoding="utf-8")
    return python(tmp_path / "busy.py", start_new_session=True)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@posix_only
@pytest.mark.parametrize("when", ["starting", "working"])
def test_ctrl_c_stops_everything_quietly(python, tmp_path, when):
    parent = start_busy(python, tmp_path)
    if when == "working":
        parent.stdout.readline()
    else:
        while len(psutil.Process(parent.pid).children()) < 4:  # Two of them are resource trackers.
            time.sleep(0.02)
        time.sleep(0.2)
    os.killpg(parent.pid, signal.SIGINT)
    output, errors = parent.communicate(timeout=30)
    assert (output.split()[-1], errors) == ("stopped", "")


def test_workers_end_when_the_parent_is_killed(python, tmp_path):
    parent = start_busy(python, tmp_path)
    pids = [int(parent.stdout.readline()) for _ in range(2)]
    assert list(tmp_path.glob("softgauge-*/*"))
    parent.kill()
    # The pipes close only when every process that inherited them has ended.
    assert parent.communicate(timeout=30) == ("", "")
    time.sleep(0.2)
    assert all(map(is_gone, pids))
    assert not list(tmp_path.glob("softgauge-*"))


def test_workers_that_hold_a_large_value_make_room_and_start_again(monkeypatch):
    monkeypatch.setattr(parallel, "_LARGE_BYTES", 50_000)

    def pid_after(workers, shared):
        (pid,) = workers.map(lambda *_: os.getpid(), shared, [0])
        workers.make_room()
        return pid

    with open_workers(2) as workers:
        small, large = pid_after(workers, np.zeros(10)), pid_after(workers, np.zeros(10_000))
        assert small == large != pid_after(workers, None)
