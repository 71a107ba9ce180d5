"""A summary, and dry tonnes, in the terminal."""

import pandas as pd

from softgauge.core.text import listed
from softgauge.report.console import Printer
from softgauge.report.summary import Summary
from softgauge.report.tables import (
    coverage_sentence,
    mode_tables,
    period_tables,
    refit_sentence,
    score_table,
)
from softgauge.report.words import share

_COLOURS = {"skill": "green", "not proven": "yellow", "no skill": "red"}
_NAMED_TAGS = 5
_DAYS = 7


def print_summary(summary: Summary) -> None:
    """The first line is the verdict."""
    out, test = Printer(), summary.periods[-1]
    out.line(summary.verdict.text, f"bold {_COLOURS[summary.verdict.grade]}")
    out.warnings(summary.warnings)
    out.line()
    out.line(f"{summary.target}, tested from {summary.clock.span(test.first, test.last)}.")
    out.tables([score_table(summary.test, summary.unit, summary.tolerance)])
    out.tables(period_tables(summary))
    out.tables(mode_tables(summary))
    if equation := summary.equation:
        out.line()
        out.line(equation.title, "bold")
        for line in equation.lines:
            out.line(line)
        out.tables(equation.tables)
    out.line()
    for sentence in coverage_sentence(summary), *_tag_sentences(summary), refit_sentence(summary):
        out.line(sentence)
    out.notes(summary.notes)


def _tag_sentences(summary: Summary) -> list[str]:
    dropped = summary.training.dropped if summary.training else ()
    lists = {
        "Inputs by importance": [f"{each.tag} {share(each.importance)}" for each in summary.inputs],
        "Dropped": [f"{each.tag} ({each.dropped})" for each in dropped],
    }
    return [f"{title}: {listed(items, _NAMED_TAGS)}." for title, items in lists.items() if items]


def print_totals(totals: pd.DataFrame) -> None:
    out, days = Printer(), totals[totals["kind"] == "day"]
    shown = totals[totals["start"] >= days["start"].tail(_DAYS).min()]
    out.line(f"Dry tonnes ({totals['basis'].iloc[0]}):")
    for total in shown.sort_values(["start", "kind"]).itertuples():
        known = f"{total.tonnes:,.1f} t ({total.lower:,.0f} to {total.upper:,.0f})"
        out.line(f"  {total.kind:5} from {total.start}  {'unknown' if pd.isna(total.tonnes) else known}")
        out.line(
            f"        measured {total.measured_tonnes:,.1f} t in {total.measured_h:.2f} h, "
            f"uncertain {total.uncertain_tonnes:,.1f} t in {total.uncertain_h:.2f} h, "
            f"not measured {total.unmeasured_h:.2f} h"
        )
    if len(shown) < len(totals):
        out.line(f"These are the last {_DAYS} of {len(days)} days. `totals=FILE` writes them all.")
