"""A plant's sensors and outputs together: their totals in the terminal, and their trends on a page."""

import math

import pandas as pd

from softgauge.core.words import number, with_unit
from softgauge.report.terminal import Printer, TextTable, latest_days


def print_output_totals(totals: pd.DataFrame) -> None:
    """Prints the latest days and their shifts, from the frame that `predict` gives for a plant."""
    shown, notes = latest_days(totals)
    Printer().tables(totals_tables(shown))
    Printer().notes(notes)


def totals_tables(totals: pd.DataFrame) -> list[TextTable]:
    """A table for each output that the frame has totals of."""
    tables = []
    for (name, unit, basis, grade), rows in totals.groupby(["output", "unit", "basis", "grade"], sort=False):
        cells = [
            [
                f"{row.kind} from {row.start[:16]}",
                "unknown" if math.isnan(row.total) else number(row.total, 4),
                f"{number(row.lower, 4)} to {number(row.upper, 4)}" if row.lower < row.upper else "",
                *(f"{hours:.2f}" for hours in (row.good_h, row.uncertain_h, row.unknown_h)),
            ]
            for row in rows.sort_values(["start", "kind"]).itertuples()
        ]
        header = ["", with_unit("Total", unit), "Interval", "Good h", "Uncertain h", "Unknown h"]
        tables.append(TextTable(name, header, cells, footnote=f"{basis}. Grade: {grade}."))
    return tables
