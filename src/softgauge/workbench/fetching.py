"""Fetching a server's history, which is kept as one more export, so that fits do not depend on the plant."""

import threading
from dataclasses import dataclass, replace
from pathlib import Path

from softgauge.connections.archive import read_archive
from softgauge.core.errors import UserError
from softgauge.core.progress import Cancelled
from softgauge.core.times import time_column
from softgauge.historian.options import Fetch, ReadOptions, zone_in
from softgauge.historian.read import read_settled
from softgauge.historian.write import to_frame, write_table
from softgauge.workbench.data_files import DataFiles


@dataclass
class Fetching:
    """The latest fetch, which runs in a thread while the page asks how it goes."""

    running: bool = False
    cancelled: bool = False
    share: float = 0.0
    """Of the work that is done."""
    notes: tuple[str, ...] = ()
    """What came of it."""
    error: UserError | None = None

    def start(self, files: DataFiles, config: Path, fetch: Fetch) -> None:
        """The environment's password is never used, since it may be another server's."""
        if read_archive(config).username and not fetch.password:
            raise UserError(f"{config.name} has a user name.", "Fill in the password, which is never saved.")
        self.running = True
        fetch = replace(fetch, progress=self._report)
        threading.Thread(target=self._run, args=(files, config, fetch), daemon=True).start()

    def _report(self, _stage: str, done: int, total: int) -> None:
        self.share = done / total
        if self.cancelled:
            raise Cancelled

    def _run(self, files: DataFiles, config: Path, fetch: Fetch) -> None:
        try:
            self.notes = _add_export(files, config, fetch)
        except Cancelled:
            self.notes = ("The fetch was stopped, and nothing was kept.",)
        except UserError as error:
            self.error = error
        except Exception as error:  # Or the page would say nothing.
            self.error = UserError(f"The fetch failed: {error}")
        finally:
            self.running = False


def _add_export(files: DataFiles, config: Path, fetch: Fetch) -> tuple[str, ...]:
    """Add the history under a name that gives its span, and return the reader's notes."""
    zone = files.plant_answers().get("timezone") or zone_in(config)
    samples, _ = read_settled(config, ReadOptions(timezone=zone), fetch=fetch)
    first, last = time_column(samples.block.times[[0, -1]], utc=True, zone=zone)
    name = f"{config.stem} {first:%Y-%m-%d %H%M} to {last:%Y-%m-%d %H%M}.parquet"
    unfinished = files.folder / "exports/.fetched.parquet"
    write_table(to_frame(samples), unfinished)
    files.answer_for_plant({"timezone": zone})
    files.put_in_use("exports", name, unfinished)
    files.track_name("exports", name, uploaded=False)
    return f"Added {name}.", *samples.notes
