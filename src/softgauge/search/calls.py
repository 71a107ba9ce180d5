"""A call as it travels to a worker, and its reply. The same for local processes and for Dask."""

import importlib
import pickle
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol

import cloudpickle
from threadpoolctl import threadpool_limits


class Pool(Protocol):
    """Workers that each run one call at a time."""

    def size(self) -> int:
        """How many calls can run at once."""

    def start(self, shared: object, calls: dict[int, bytes]) -> None:
        """Give each numbered call to an idle worker, after `shared` if that worker lacks it."""

    def wait(self, timeout_s: float) -> tuple[int, bytes | None] | None:
        """The number and the reply of a call that ends in time. There is no reply if its worker died."""

    def abandon(self) -> None:
        """Drop the calls that are still running."""

    def close(self) -> None:
        """Let go of the workers."""


def one_thread() -> AbstractContextManager[object]:
    """Hold BLAS and OpenMP to one thread, since the order of a sum depends on the number of threads."""
    # Only loaded libraries can be limited, and Numba loads SciPy's BLAS at its first matrix product.
    importlib.import_module("scipy.linalg")
    return threadpool_limits(1)


def pack_call(function: Callable[[Any, Any], object], item: object) -> bytes:
    return cloudpickle.dumps((function, item))


def answer(load_shared: Callable[[], object], call: bytes) -> bytes:
    """Run a call in a worker. An exception is a reply too, so that it is not taken for a death."""
    try:
        function, item = pickle.loads(call)
        return cloudpickle.dumps((function(load_shared(), item), None))
    except Exception as error:
        return cloudpickle.dumps((None, _portable(error)))


def unpack_reply(reply: bytes) -> Any:
    """The call's result, or its exception raised again."""
    result, error = pickle.loads(reply)
    if error is not None:
        raise error
    return result


def _portable(error: Exception) -> Exception:
    """A copy of the error that survives pickling, with the worker's traceback as a note."""
    try:
        copy = pickle.loads(cloudpickle.dumps(error))
    except Exception:
        copy = RuntimeError(repr(error))
    copy.add_note("In the worker:\n" + "".join(traceback.format_exception(error)))
    return copy
