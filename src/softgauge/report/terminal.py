"""A summary in the terminal."""

from softgauge.report.console import Printer
from softgauge.report.summary import Summary
from softgauge.report.tables import coverage_sentence, refit_sentence, score_tables
from softgauge.report.words import share

_COLOURS = {"skill": "green", "not proven": "yellow", "no skill": "red"}
_NAMED_TAGS = 5


def print_summary(summary: Summary) -> None:
    """The first line is the verdict."""
    out, test = Printer(), summary.periods[-1]
    out.line(summary.verdict.text, f"bold {_COLOURS[summary.verdict.grade]}")
    for warning in summary.warnings:
        out.line(f"Warning: {warning}", "yellow")
    out.line()
    out.line(f"{summary.target}, tested from {summary.clock.span(test.first, test.last)}.")
    for table in score_tables(summary):
        rows = [*table.without_lab, *table.with_lab]
        out.line()
        out.line(table.title, "bold")
        out.table(
            table.header, [row.cells for row in rows], bold=[i for i, row in enumerate(rows) if row.ours]
        )
        if table.footnote:
            out.line(table.footnote)
    out.line()
    for sentence in coverage_sentence(summary), *_tag_sentences(summary), refit_sentence(summary):
        out.line(sentence)
    for note in summary.notes:
        out.line(f"Note: {note}")


def _tag_sentences(summary: Summary) -> list[str]:
    dropped = summary.training.dropped if summary.training else ()
    lists = {
        "Inputs by importance": [f"{each.tag} {share(each.importance)}" for each in summary.inputs],
        "Dropped": [f"{each.tag} ({each.dropped})" for each in dropped],
    }
    return [f"{title}: {_first_few(items)}." for title, items in lists.items() if items]


def _first_few(items: list[str]) -> str:
    more = f" and {len(items) - _NAMED_TAGS} more" if len(items) > _NAMED_TAGS else ""
    return ", ".join(items[:_NAMED_TAGS]) + more
