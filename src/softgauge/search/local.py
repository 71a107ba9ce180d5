"""Worker processes on this machine.

Each has a pipe of its own, not a shared queue: a death then costs one call, and is known to be that call's.
"""

import functools
import os
import pickle
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe, wait

import cloudpickle
from loky.backend.process import LokyProcess

from softgauge.search.calls import answer

_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)
_CHUNK_BYTES = 1 << 20
_NOTHING = object()


class LocalPool:
    """Up to `count` spawned processes, each started when there is first a call for it."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._idle: list[_Process] = []
        self._busy: dict[int, _Process] = {}

    def size(self) -> int:
        return self._count

    def start(self, shared: object, calls: dict[int, bytes]) -> None:
        # A process that died while idle is no fault of the next call.
        self._idle = [process for process in self._idle if process.is_alive()]
        # Sending blocks until a process is up, so all are launched before the first is spoken to.
        for index in calls:
            self._busy[index] = self._idle.pop() if self._idle else _Process()
        for index, call in calls.items():
            with suppress(ConnectionError):  # `wait` reports the death.
                self._busy[index].send(shared, call)

    def wait(self, timeout_s: float) -> tuple[int, bytes | None] | None:
        by_pipe: dict[object, int] = {process.pipe: index for index, process in self._busy.items()}
        if not (ready := wait([process.pipe for process in self._busy.values()], timeout_s)):
            return None
        index = by_pipe[ready[0]]
        try:
            reply = self._busy[index].pipe.recv_bytes()
        except (EOFError, OSError):
            self._busy.pop(index).stop()
            return index, None
        self._idle.append(self._busy.pop(index))
        return index, reply

    def abandon(self) -> None:
        while self._busy:
            self._busy.popitem()[1].stop()

    def close(self) -> None:
        self.abandon()
        while self._idle:
            self._idle.pop().stop()


class _Process:
    def __init__(self) -> None:
        self.pipe, far_pipe = Pipe()
        far_lifeline, self._lifeline = Pipe(duplex=False)
        self._holds = _NOTHING
        self._process = LokyProcess(
            target=_serve, args=(far_pipe, far_lifeline), env=_ONE_THREAD, daemon=True
        )
        with _children_ignore_ctrl_c():
            self._process.start()
        far_pipe.close()
        far_lifeline.close()

    def send(self, shared: object, call: bytes) -> None:
        is_new = shared is not self._holds
        self.pipe.send((is_new, call))
        if is_new:
            _send_shared(self.pipe, shared)
            self._holds = shared

    def is_alive(self) -> bool:
        return self._process.is_alive()

    def stop(self) -> None:
        self._process.terminate()
        self._lifeline.close()
        self._process.join()
        self.pipe.close()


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


def _send_shared(pipe: Connection, shared: object) -> None:
    """Arrays go in chunks straight from their own memory, so neither side holds a second copy."""
    buffers: list[pickle.PickleBuffer] = []
    header = cloudpickle.dumps(shared, protocol=5, buffer_callback=buffers.append)
    views = [buffer.raw() for buffer in buffers]
    pipe.send((header, [len(view) for view in views]))
    for view in views:
        for start in range(0, len(view), _CHUNK_BYTES):
            pipe.send_bytes(view[start : start + _CHUNK_BYTES])


def _receive_shared(pipe: Connection) -> Callable[[], object]:
    """Unpickling is put off until a call needs the value, so that its errors reach the caller."""
    header, sizes = pipe.recv()
    buffers = [bytearray(size) for size in sizes]
    for buffer in buffers:
        for start in range(0, len(buffer), _CHUNK_BYTES):
            pipe.recv_bytes_into(buffer, start)
    return functools.cache(lambda: pickle.loads(header, buffers=buffers))


def _serve(pipe: Connection, lifeline: Connection) -> None:
    """A worker's whole life."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides what Ctrl-C means.
    threading.Thread(target=_exit_with_parent, args=(lifeline,), daemon=True).start()
    load_shared: Callable[[], object] = object
    with suppress(EOFError, OSError):
        while True:
            is_new, call = pipe.recv()
            if is_new:
                del load_shared  # Free the old value before the new one arrives.
                load_shared = _receive_shared(pipe)
            pipe.send_bytes(answer(load_shared, call))


def _exit_with_parent(lifeline: Connection) -> None:
    """Nothing is ever sent on the lifeline: it closes when the parent ends, however that happens."""
    with suppress(EOFError, OSError):
        lifeline.recv_bytes()
    os._exit(0)
