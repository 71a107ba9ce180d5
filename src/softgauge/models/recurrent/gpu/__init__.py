"""Training on an NVIDIA GPU: the `engine` writes each network as a `program`, for one `kernel` to run."""

from importlib.util import find_spec


def is_available() -> bool:
    """Whether the `gpu` extra is installed, and CUDA sees a card."""
    if find_spec("numba_cuda") is None:
        return False
    from numba import cuda

    return bool(cuda.is_available() and len(cuda.gpus))
