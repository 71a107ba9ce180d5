"""A rate's totals by shift and day: as a frame for programs, and as a table for the terminal and pages."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from softgauge.core.times import HOUR, time_column
from softgauge.core.words import Clock, about, number, with_unit
from softgauge.report.terminal import Printer, TextTable
from softgauge.tonnage import Total

_PRINTED_DAYS = 7


@dataclass(frozen=True)
class Totals:
    """One rate's totals, with all that must be shown beside them."""

    name: str
    unit: str
    basis: str
    """The expression, or the solids SG and the units."""
    grade: str
    clock: Clock
    periods: Sequence[Total]
    """Each shift, and then each day."""

    @classmethod
    def of_history(
        cls, name: str, unit: str, grade: str, clock: Clock, counted: Sequence[tuple[Total, Sequence[str]]]
    ) -> Self:
        """Each total comes with the bases that it was counted on."""
        bases = dict.fromkeys(basis for _, bases in counted for basis in bases)
        return cls(name, unit, "; and ".join(bases), grade, clock, [total for total, _ in counted])

    @property
    def frame(self) -> pd.DataFrame:
        """A row for each period. Times are text in plant time, as a shift report has them."""
        rows = []
        for total in self.periods:
            edges = time_column(np.array([total.start, total.end]), self.clock.utc, self.clock.zone)
            rows.append(
                {
                    "kind": total.kind,
                    "start": str(edges[0]),
                    "end": str(edges[1]),
                    "total": total.amount,
                    "lower": total.lower,
                    "upper": total.upper,
                    "good_total": total.good_amount,
                    "uncertain_total": total.uncertain_amount,
                    "good_h": total.good_time / HOUR,
                    "uncertain_h": total.uncertain_time / HOUR,
                    "unknown_h": total.unknown_time / HOUR,
                }
            )
        frame = pd.DataFrame(rows).astype({"total": float, "lower": float, "upper": float})  # None is NaN.
        return frame.assign(output=self.name, unit=self.unit, basis=self.basis, grade=self.grade)

    @property
    def table(self) -> TextTable:
        """Each day, followed by its shifts."""
        periods = sorted(self.periods, key=lambda total: (total.start, total.kind))
        header = ["", with_unit("Total", self.unit), "Interval", "Uncertain", "Unknown"]
        day_start = self.clock.minute(self._day_starts[-1]).split()[1]
        footnote = (
            f"Counted on {self.basis or 'no rows'}. Grade: {self.grade}. "
            f"A day starts at {day_start}. Unknown time is not in the total."
        )
        days = [place for place, total in enumerate(periods) if total.kind == "day"]
        bold = days if len(days) < len(periods) else ()
        return TextTable(self.name, header, list(map(self._cells, periods)), bold=bold, footnote=footnote)

    def print(self, the_rest: str = "`totals=FILE` writes them all.") -> None:
        """Prints the latest days and their shifts."""
        days = self._day_starts
        first = days[-_PRINTED_DAYS:][0]
        latest = replace(self, periods=[total for total in self.periods if total.start >= first])
        Printer().tables([latest.table])
        if len(days) > _PRINTED_DAYS:
            Printer().notes([f"These are the last {_PRINTED_DAYS} of {len(days)} days. {the_rest}"])

    @property
    def _day_starts(self) -> list[int]:
        return [total.start for total in self.periods if total.kind == "day"]

    def _cells(self, total: Total) -> list[str]:
        date, time = self.clock.minute(total.start).split()
        interval = f"{number(total.lower, 4)} to {number(total.upper, 4)}"
        uncertain = f"{number(total.uncertain_amount)} in {about(total.uncertain_time)}"
        return [
            f"day {date}" if total.kind == "day" else f"shift {time}",
            "unknown" if total.amount is None else number(total.amount, 4),
            interval if total.lower != total.upper else "",
            uncertain if total.uncertain_time else "",
            about(total.unknown_time) if total.unknown_time else "",
        ]
