"""Run one function over many items: in this process, on this machine's cores, or on a Dask cluster.

Each worker has an executor of its own, so that a death costs one item, and is known to be that item's.
"""

import functools
import importlib
import mmap
import os
import pickle
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, Future, wait
from contextlib import AbstractContextManager, contextmanager, suppress
from importlib.util import find_spec
from itertools import chain
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self, TypeVar

import cloudpickle
from loky import ProcessPoolExecutor, cpu_count
from loky.backend import resource_tracker
from loky.process_executor import TerminatedWorkerError
from threadpoolctl import threadpool_limits

from softgauge.core.errors import UserError, import_extra
from softgauge.core.progress import Progress

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Result = TypeVar("Result")

ATTEMPTS = 3
"""An item is given up when so many workers have died on it."""
PATIENCE_S = 10.0
"""How long a Dask scheduler may take to answer."""
_LARGE_BYTES = 200_000_000
_POLL_S = 0.2  # Windows delivers Ctrl-C only between waits.
_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
# loky would take a large data set for a leak, and restart its worker.
_ENVIRONMENT = dict.fromkeys(_THREADS, "1") | {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e18"}


def one_thread() -> AbstractContextManager[object]:
    """Hold BLAS and OpenMP to one thread, since the order of a sum depends on the number of threads."""
    # Only loaded libraries can be limited, and Numba loads SciPy's BLAS at its first matrix product.
    importlib.import_module("scipy.linalg")
    return threadpool_limits(1)


def open_workers(count: int | None = None, scheduler: str | None = None) -> "Workers":
    """The workers of the Dask scheduler at that address, or else `count` local ones (default: all cores)."""
    if count is not None and count < 1:
        raise UserError(
            f"The number of workers is {count}.", "Give 1 or more, or leave it out for all cores."
        )
    if scheduler is not None:
        return Workers(_Cluster(scheduler))
    count = count or cpu_count()
    return Workers(_Processes(count) if count > 1 else None)


class Workers:
    """Made by `open_workers`. Use it in a `with` block, which stops the workers at its end."""

    def __init__(self, pool: "_Processes | _Cluster | None") -> None:
        self._pool = pool
        self.in_process = pool is None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool is not None:
            self._pool.close()

    def make_room(self) -> None:
        """Before work in this process that needs much memory: stop local workers that hold a large value.

        They start again when they are next needed.
        """
        if isinstance(self._pool, _Processes) and self._pool.shared_bytes > _LARGE_BYTES:
            self._pool.close()

    def if_running(self) -> "Workers":
        """For work that takes less time than starting a worker does: these if they run here, or else none."""
        return self if isinstance(self._pool, _Processes) and self._pool.shared_bytes else Workers(None)

    @property
    def count(self) -> int:
        """How many items can run at once."""
        return 1 if self._pool is None else len(self._pool.workers())

    def map_with_progress(
        self,
        function: Callable[[Shared, Item], Result],
        shared: Shared,
        items: Sequence[Item],
        stage: str,
        progress: Progress,
        meanwhile: Callable[[], object] = lambda: None,
    ) -> list[Result]:
        """`map`, reported as a stage of progress. `meanwhile()` is called while other processes work."""
        done: list[int] = []

        def report() -> None:
            progress(stage, len(done), len(items))

        def on_done(index: int, _result: object) -> None:
            done.append(index)
            report()

        def while_waiting() -> None:
            meanwhile()
            report()

        report()
        return self.map(function, shared, items, on_done, while_waiting)

    def map(
        self,
        function: Callable[[Shared, Item], Result],
        shared: Shared,
        items: Iterable[Item],
        on_done: Callable[[int, Result], object] = lambda index, result: None,
        while_waiting: Callable[[], object] = lambda: None,
    ) -> list[Result]:
        """`function(shared, item)` for every item, in item order, each with one BLAS thread.

        A worker keeps `shared` until it is given another object, so do not change it in place. An item is
        drawn when a worker is free for it. `on_done(index, result)` is called here as each one finishes.
        `while_waiting()` is called several times a second while other processes work.
        An exception from any of the three drops the remaining items and is raised here.
        """
        results: dict[int, Result] = {}
        waiting: Iterator[tuple[int, Item]] = enumerate(items)
        pool = self._pool
        if pool is None:
            with one_thread():
                for index, item in waiting:
                    results[index] = function(shared, item)
                    on_done(index, results[index])
            return list(results.values())
        running: dict[Any, tuple[Future[Result], int, Item]] = {}  # By worker.
        deaths: Counter[int] = Counter()
        try:
            while True:
                idle: list[Any] = [worker for worker in pool.workers() if worker not in running]
                for worker, (index, item) in zip(idle, waiting, strict=False):
                    call = cloudpickle.dumps((function, item))
                    running[worker] = pool.submit(worker, shared, call), index, item
                if not running:
                    return [results[index] for index in range(len(results))]
                ended = wait([future for future, *_ in running.values()], _POLL_S, FIRST_COMPLETED).done
                if not ended:
                    while_waiting()
                for worker in [worker for worker in running if running[worker][0] in ended]:
                    future, index, item = running.pop(worker)
                    if not future.cancelled() and not isinstance(future.exception(), pool.death):
                        results[index] = future.result()
                        on_done(index, results[index])
                        continue
                    pool.drop(worker)
                    deaths[index] += 1
                    if deaths[index] == ATTEMPTS:
                        raise UserError(
                            f"A worker died {ATTEMPTS} times on the same job. The usual cause is too little "
                            "memory.",
                            "Use fewer workers (`workers=`) or less data.",
                        )
                    waiting = chain([(index, item)], waiting)
        finally:
            for worker in running:
                pool.drop(worker)


class _Processes:
    """Local workers, each started when first needed. All map the shared value from one temporary file."""

    death = TerminatedWorkerError

    def __init__(self, count: int) -> None:
        self._count = count
        self._executors: dict[int, ProcessPoolExecutor] = {}
        self._far_lifeline, self._lifeline = Pipe(duplex=False)
        self._folder: str | None = None
        self._shared: object = None
        self._path: Path | None = None

    @property
    def shared_bytes(self) -> int:
        return self._path.stat().st_size if self._path else 0

    def workers(self) -> range:
        return range(self._count)

    def submit(self, worker: int, shared: object, call: bytes) -> Future[Any]:
        if self._path is None or shared is not self._shared:
            self._path = self._write(shared)
            self._shared = shared
        if worker in self._executors:
            with suppress(BrokenExecutor):  # A death while idle is no fault of this item.
                return self._executors[worker].submit(_call_here, self._path, call)
        with _children_ignore_ctrl_c():
            self._executors[worker] = ProcessPoolExecutor(
                1, initializer=_follow_parent, initargs=(self._far_lifeline,), env=_ENVIRONMENT
            )
            return self._executors[worker].submit(_call_here, self._path, call)

    def drop(self, worker: int) -> None:
        self._executors.pop(worker).shutdown(kill_workers=True)

    def close(self) -> None:
        for worker in list(self._executors):
            self.drop(worker)
        if self._folder is not None:
            shutil.rmtree(self._folder, ignore_errors=True)
            resource_tracker.unregister(self._folder, "folder")
        self._folder = self._path = self._shared = None

    def _write(self, shared: object) -> Path:
        """A file of the value's pickle and its arrays' sizes, then each array's bytes on a fresh page."""
        if self._folder is None:
            # After a kill, loky's tracker process removes the folder. The option keeps it from saying so.
            sys.warnoptions.append("ignore:resource_tracker")
            resource_tracker.ensure_running()
            sys.warnoptions.pop()
            self._folder = tempfile.mkdtemp(prefix="softgauge-")
            resource_tracker.register(self._folder, "folder")
        for old in Path(self._folder).iterdir():
            with suppress(PermissionError):  # Windows keeps a file while a worker maps it.
                old.unlink()
        self._path = None
        arrays: list[pickle.PickleBuffer] = []
        header = cloudpickle.dumps(shared, protocol=5, buffer_callback=arrays.append)
        try:
            with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as file:
                pickle.dump((header, [len(array.raw()) for array in arrays]), file)
                for array in arrays:
                    file.write(bytes(-file.tell() % mmap.PAGESIZE))
                    file.write(array.raw())
        except OSError as error:
            raise UserError(
                f"The workers' data cannot be written to {self._folder}: {error.strerror}.",
                "Free some space there, or use `workers=1`.",
            ) from None
        return Path(file.name)


@functools.lru_cache(maxsize=1)
def _read(path: Path) -> object:
    """In a worker: the value that `_Processes._write` stored, with its arrays mapped from the file."""
    with path.open("rb") as file:
        header, sizes = pickle.load(file)
        end = file.tell()  # Before mapping, which on Windows moves the file's position.
        # Copy on write, not read-only: Numba would compile its kernels again for read-only arrays.
        memory = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    arrays = []
    for size in sizes:
        end += -end % mmap.PAGESIZE + size
        arrays.append(memory[end - size : end])
    return pickle.loads(header, buffers=arrays)


def _call_here(path: Path, call: bytes) -> object:
    function, item = pickle.loads(call)
    return function(_read(path), item)


def _follow_parent(lifeline: Connection) -> None:
    """Leave Ctrl-C to the parent, and end when it does, however that happens: its lifeline then closes."""

    def watch() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv_bytes()
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _children_ignore_ctrl_c() -> Iterator[None]:
    """A child inherits an ignored signal, which keeps it quiet while it is still importing."""
    if threading.current_thread() is not threading.main_thread() or not signal.getsignal(signal.SIGINT):
        yield
        return
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


class _Cluster:
    """Dask's worker processes, including those that join later.

    Each gets its own copy of the shared value, under its own key. Dask would trim the replicas of a
    broadcast value between generations, and then send them again.
    """

    def __init__(self, address: str) -> None:
        distributed = import_extra("distributed", "cluster")
        self.death = distributed.KilledWorker
        self._address = address
        self._shared: object = None
        self._copies: dict[str, Any] = {}  # By worker, the future of its copy.
        try:
            self._client = distributed.Client(address, timeout=PATIENCE_S, set_as_default=False)
        except (OSError, ValueError) as error:
            raise UserError(
                f"No Dask scheduler answers at {address} ({error}).",
                "Give the address that `dask scheduler` prints, such as tcp://HOST:8786, "
                "or leave it out to use this machine.",
            ) from None
        try:
            self.workers()
            self._check_installed()
        except BaseException:
            self.close()
            raise

    def workers(self) -> list[str]:
        give_up_at = time.monotonic() + PATIENCE_S
        with suppress(OSError):
            while self._client.status == "running":
                workers = sorted(self._client.nthreads(callback_timeout=PATIENCE_S))
                if workers:
                    return workers
                if time.monotonic() > give_up_at:
                    raise UserError(
                        f"The Dask scheduler at {self._address} has no workers.",
                        f"Start some with: dask worker {self._address} --nworkers 4 --nthreads 1",
                    )
                time.sleep(0.1)
        raise UserError(
            f"The Dask scheduler at {self._address} stopped answering.",
            "Start it again, then repeat the command to resume.",
        )

    def submit(self, worker: str, shared: object, call: bytes) -> Future[Any]:
        if shared is not self._shared:
            self._shared = shared
            self._copies = {}
        try:
            if worker not in self._copies:
                parcel = SimpleNamespace(value=shared)  # Dask would take a list or a dict apart.
                self._copies[worker] = self._client.scatter(
                    parcel, workers=[worker], hash=False, direct=False, timeout=PATIENCE_S
                )
            # A worker that retires hands its data on, and the call must be free to follow.
            executor = self._client.get_executor(workers=[worker], allow_other_workers=True, pure=False)
            return executor.submit(_call_on_cluster, self._copies[worker], call)
        except (OSError, CancelledError):  # The worker went away a moment ago.
            lost: Future[Any] = Future()
            lost.set_exception(self.death("call", worker, 0))
            return lost

    def drop(self, worker: str) -> None:
        """Dask cannot stop a call that has begun."""
        self._copies.pop(worker, None)

    def close(self) -> None:
        self._client.close()

    def _check_installed(self) -> None:
        def installed() -> bool:  # Nested, so that it travels by value to where softgauge is missing.
            return find_spec("softgauge") is not None

        places = {self._address: self._client.run_on_scheduler(installed)} | self._client.run(installed)
        missing = [address for address, is_installed in places.items() if not is_installed]
        if missing:
            raise UserError(
                f"softgauge is not installed where Dask runs at {', '.join(missing)}.",
                "Install the same version for the scheduler and every worker, and restart them.",
            )


def _call_on_cluster(parcel: SimpleNamespace, call: bytes) -> object:
    function, item = pickle.loads(call)
    with one_thread():
        return function(parcel.value, item)
