"""How a job reports its progress, and how it is stopped."""

from collections.abc import Callable

Progress = Callable[[str, int, int], object]
"""A callback that gets a stage's name, the work done in it, and its total. It may raise `Cancelled`."""


class Cancelled(Exception):
    """Raised by a `Progress` to stop a job. As after Ctrl-C, the same request resumes the job."""


def silent(_stage: str, _done: int, _total: int) -> None:
    """The `Progress` of a job that nobody watches."""
