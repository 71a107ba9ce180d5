"""What the workbench runs in another process: `fit FOLDER NUMBER` or `serve FOLDER NUMBER`."""

import os
import shutil
import signal
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

from softgauge.core.errors import UserError
from softgauge.workbench.controls import offered_message
from softgauge.workbench.fits import StoredFit
from softgauge.workbench.workspace import Workspace

_POLL_S = 0.3
"""How often progress is written, and a request to stop is looked for. Pages ask once a second."""


def _fit(fit: StoredFit) -> None:
    from softgauge.jobs.fit import run

    last_stage = ""
    next_write = 0.0

    def progress(stage: str, done: int, total: int) -> None:
        nonlocal last_stage, next_write
        if stage != last_stage or time.monotonic() > next_write:
            last_stage = stage
            next_write = time.monotonic() + _POLL_S
            with suppress(UserError):  # Windows refuses to replace a file while a page is reading it.
                fit.process.set_status(stage=stage, done=done, total=total)

    progress("Reading the data", 0, 1)
    # The fit's own workers get the data in temporary files. Those belong in the folder too, and a kill
    # leaves some, which the next run clears.
    scratch = fit.folder.resolve() / "temporary"
    scratch.mkdir(exist_ok=True)
    tempfile.tempdir = str(scratch)
    try:
        run(fit.request(), progress)
    finally:
        tempfile.tempdir = None
        shutil.rmtree(scratch, ignore_errors=True)


def _serve(fit: StoredFit) -> None:
    from softgauge.live.service import run_loop, serve, start_logging
    from softgauge.workbench.serving import Service

    def wait_for_stop() -> None:
        while not fit.service_process.stop_file.exists():
            time.sleep(_POLL_S)
        signal.raise_signal(signal.SIGTERM)

    threading.Thread(target=wait_for_stop, daemon=True).start()
    setups = Service(fit).setups()
    start_logging()
    run_loop(serve(setups, None))


def main(job: str, folder: str, number: str) -> None:
    """Run the job, and leave any error in the process's status for the pages."""
    fit = StoredFit(Workspace(Path(folder)), int(number))
    run, process = (_fit, fit.process) if job == "fit" else (_serve, fit.service_process)
    try:
        run(fit)
    except UserError as error:
        process.set_status(error=offered_message(error))
    except Exception as error:
        process.set_status(error=f"softgauge failed with {error!r:.200}. The details are in {process.log}.")
        raise


if __name__ == "__main__":
    os.chdir(sys.argv[2])  # So that a report, which gets passed on, names its files without their folder.
    with suppress(KeyboardInterrupt):
        main(sys.argv[1], ".", sys.argv[3])
