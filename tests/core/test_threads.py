"""Tasks in threads give their results in order, and end together."""

import threading
import time

import pytest

from softgauge.core.progress import Cancelled, silent
from softgauge.core.threads import map_in_threads


def endless(item, progress):
    if item == "fails":
        raise ValueError(item)
    while True:
        progress("Waiting", 1, 2)
        time.sleep(0.01)


def test_results_keep_their_order_and_progress_comes_in_the_callers_thread():
    def slowest_first(item, _progress):
        time.sleep(0.1 * item)
        return -item

    reports = []

    def progress(*report):
        reports.append((threading.current_thread(), *report))

    assert map_in_threads(slowest_first, [3, 1, 0], "Negating", progress) == [-3, -1, 0]
    assert {thread for thread, *_ in reports} == {threading.current_thread()}
    assert reports[-1][1:] == ("Negating", 300, 300)


def test_a_failure_ends_the_other_tasks():
    with pytest.raises(ValueError, match="fails"):
        map_in_threads(endless, ["fails", *range(9)], "Waiting", silent)


@pytest.mark.parametrize("stop", [Cancelled, KeyboardInterrupt])
def test_the_caller_can_stop_them_all(stop):
    def progress(*_):
        raise stop

    with pytest.raises(stop):
        map_in_threads(endless, range(9), "Waiting", progress)
