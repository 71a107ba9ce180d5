"""A summary in the terminal."""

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
