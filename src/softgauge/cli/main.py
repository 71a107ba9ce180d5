"""The `softgauge` command. Each command imports its machinery when chosen, so `--help` answers at once."""

import atexit
import gc
import io
import os
import sys

from softgauge.cli import jobs, live, simulate  # noqa: F401  They add their commands.
from softgauge.cli.command import app
from softgauge.core.errors import UserError


def main() -> None:
    # Jobs hold BLAS to one thread, so its others would only spin as they start, one on every core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(100_000)  # Else it searches the libraries for garbage again and again as they load.
    atexit.register(gc.freeze)  # And again on the way out, for a sixth of a short command's time.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A Windows pipe cannot hold every tag name.
    try:
        app(prog_name="softgauge")
    except UserError as error:
        from softgauge.core.settings import with_flags

        print(f"Error: {with_flags(str(error))}", file=sys.stderr)
        sys.exit(2)
