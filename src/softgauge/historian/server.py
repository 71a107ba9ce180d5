"""A live.toml as a source: the recorded values of its tags, from the server that it names."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from softgauge.connections.archive import Archive, ArchiveSettings, Refused, read_archive
from softgauge.core.arrays import Ints
from softgauge.core.errors import UserError
from softgauge.core.samples import BAD, fold_tag
from softgauge.core.text import listed
from softgauge.historian.layouts import Contents
from softgauge.historian.limits import check_cells
from softgauge.historian.numerals import TagGroup, read_numbers
from softgauge.historian.options import Fetch
from softgauge.historian.table import Cells, Column, ReadContext, Table, as_cells, concatenated
from softgauge.historian.zones import parse_time

Result = TypeVar("Result")

TIMEOUT_S = 30.0
"""For one request. A historian may have to open an old archive."""
_REPORT_EVERY_S = 0.2
_STEPS = 1000
"""The progress bar's steps for each tag."""


def read_server(path: Path, fetch: Fetch, context: ReadContext) -> Contents:
    """The history of the file's tags, as a log of changes."""
    settings = read_archive(path)
    if not fetch.start:
        raise UserError("a server's history needs a first time.", "Give it with `start=`.", place=str(path))
    zone = context.options.timezone
    if not zone:
        context.notes.append(f"{path} names no time zone, so times without an offset are in UTC.")
    start = parse_time(fetch.start, utc=True, timezone=zone)
    end = parse_time(fetch.end, utc=True, timezone=zone, end=True) if fetch.end else time.time_ns()
    if start >= end:
        raise UserError(f"`start=` is after {'`end=`' if fetch.end else 'the present'}.", "Check the dates.")
    download = _Download(settings, fetch, context, start, end)
    groups = _in_thread(download.run(), download.report)
    return Contents(str(path), groups, utc=True, on_change=True)


class _Series(NamedTuple):
    """One tag's entries."""

    times: Ints
    cells: Cells


@dataclass
class _Download:
    """Reads one tag after another, from `start` up to `end`."""

    settings: ArchiveSettings
    fetch: Fetch
    context: ReadContext
    start: int
    end: int
    tags_done: float = 0.0
    count: int = 0
    """Of the entries so far."""

    def report(self) -> None:
        self.fetch.progress(
            "Reading history", round(self.tags_done * _STEPS), len(self.settings.tags) * _STEPS
        )

    async def run(self) -> list[TagGroup]:
        tags = self.settings.tags
        series: dict[str, _Series] = {}
        async with self.settings.reading(TIMEOUT_S, self.fetch.password) as archive:
            for tag, address in tags.items():
                try:
                    series[tag] = await self._read_series(archive, address, len(series))
                except Refused as error:
                    remedy = "Check its address, and that this user may read its history."
                    raise UserError(f"{tag} ({address}) was not read: {error}.", remedy) from None
            first = min((times[0] for times, _ in series.values() if len(times)), default=None)
            if first is None:
                raise UserError(
                    f"{self.settings.url} has no history of these tags in that span.",
                    "Check `start=` and `end=`, and that the server records the tags.",
                )
            await self._add_values_in_force(archive, series, first)
        self.tags_done = len(tags)
        empty = [tag for tag, (times, _) in series.items() if not len(times)]
        if empty:
            self.context.notes.append(f"The server has no history of {listed(empty, 100)} in that span.")
        return [self._group(tag, *series[tag], archive.units.get(tags[tag])) for tag in tags]

    async def _read_series(self, archive: Archive, address: str, tags_before: int) -> _Series:
        times = [np.zeros(0, np.int64)]
        cells = [as_cells([])]
        async for entries in archive.entries(address, self.start, self.end):
            self.count += len(entries)
            check_cells(self.settings.url, self.count, 1)
            times.append(entries.times)
            cells.append(as_cells(entries.values.tolist()))
            if len(entries):
                self.tags_done = tags_before + (entries.times[-1] - self.start) / (self.end - self.start)
        return _Series(np.concatenate(times), concatenated(cells))

    async def _add_values_in_force(self, archive: Archive, series: dict[str, _Series], first: int) -> None:
        """A tag without an entry in the first row, such as a set point, gets the value that it had then.

        The target does not, since an old result would pass for a new one.
        """
        held = []
        for tag, (times, cells) in series.items():
            if first in times[:1] or fold_tag(tag) == fold_tag(self.fetch.target):
                continue
            before = await archive.entry_before(self.settings.tags[tag], self.start)
            if len(before):
                series[tag] = _Series(np.r_[first, times], concatenated([as_cells([*before.values]), cells]))
                held.append(tag)
        if held:
            self.context.notes.append(f"The first row has values from before the span for {listed(held)}.")

    def _group(self, name: str, times: Ints, cells: Cells, unit: str | None) -> TagGroup:
        """The cells are read as those of a long table are, with its states and codes."""
        column = Column(cells, name, unit=unit)
        table = Table(self.settings.url, self.context, [column], np.arange(len(times)) + 1, decimal=".")
        tag = read_numbers(table, column).tag(name)
        return TagGroup(times, [replace(tag, values=np.where(np.isnan(tag.values), BAD, tag.values))])


def _in_thread(work: Coroutine[Any, Any, Result], report: Callable[[], None]) -> Result:
    """Run the work on a loop of its own, since a notebook's thread has one running already.

    This thread calls `report` meanwhile. If that raises, or on Ctrl+C, the work ends and its session closes.
    """
    with closing(asyncio.SelectorEventLoop()) as loop, ThreadPoolExecutor(1) as thread:
        task = loop.create_task(work)
        outcome = thread.submit(loop.run_until_complete, task)
        try:
            while not outcome.done():
                report()
                wait([outcome], _REPORT_EVERY_S)
        finally:
            loop.call_soon_threadsafe(task.cancel)
    report()
    return outcome.result()
