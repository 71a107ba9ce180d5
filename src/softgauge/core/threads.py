"""Independent tasks side by side in threads, for work on large arrays, during which NumPy lets others run."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from threading import Event
from typing import TypeVar

from threadpoolctl import threadpool_limits

from softgauge.core.progress import Cancelled, Progress

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 4
"""Each takes its own working memory, and more would mostly wait for the interpreter."""
_REPORT_EVERY_S = 0.2


def map_in_threads(
    task: Callable[[Item, Progress], Result], items: Sequence[Item], stage: str, progress: Progress
) -> list[Result]:
    """The task's result for each item. `progress` gets their summed work, in the caller's thread.

    If it raises, or a task does, the other tasks end at their next report.
    """
    done = [0.0] * len(items)
    ended = Event()

    def report(index: int, _stage: str, count: int, total: int) -> None:
        if ended.is_set():
            raise Cancelled
        done[index] = 100 * count / total

    with threadpool_limits(1), ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as pool:
        futures = [pool.submit(task, item, partial(report, index)) for index, item in enumerate(items)]
        try:
            for future in futures:
                while wait([future], _REPORT_EVERY_S).not_done:
                    progress(stage, int(sum(done)), 100 * len(items))
                future.result()
        finally:
            ended.set()
            pool.shutdown(cancel_futures=True)
    progress(stage, 100 * len(items), 100 * len(items))
    return [future.result() for future in futures]
