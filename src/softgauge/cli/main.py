"""The entry point of the `softgauge` command."""

import atexit
import gc
import io
import os
import sys

from softgauge.cli import jobs  # noqa: F401  It adds the commands to the app.
from softgauge.cli.command import app
from softgauge.core.errors import UserError


def main() -> None:
    """Run the command. A user's mistake gives one message and exit code 2."""
    # Jobs hold BLAS to one thread, so its others would only spin as they start, one on every core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # The garbage collector would search the libraries again and again as they load, and once more on the
    # way out, which alone is a sixth of a short command's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A Windows pipe cannot hold every tag name.
    try:
        app(prog_name="softgauge")
    except UserError as error:
        from softgauge.core.settings import with_flags

        print(f"Error: {with_flags(str(error))}", file=sys.stderr)
        sys.exit(2)
