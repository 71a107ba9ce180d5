"""Output for a terminal or a pipe, in which users' text stays text. It imports nothing that is slow."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from softgauge.core.settings import with_flags
from softgauge.core.text import counted, listed
from softgauge.core.verdict import Verdict

if TYPE_CHECKING:
    from softgauge.report.summary import Summary
    from softgauge.sensor.sensor import Sensor

_CONTROL_CODES = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_RULE_UNDER_HEADER = box.Box("    \n    \n -- \n    \n    \n    \n    \n    \n", ascii=True)
_GRADE_COLOURS = {"skill": "green", "not proven": "yellow", "no skill": "red"}
_WIDEST_HEADING = 12
"""A longer heading over numbers is wrapped, so that a table fits in 80 columns."""
_MOST_WORDS = 125
"""In a summary. This leaves room within 150 for the lines that say where the rest is."""
_NAMED_TAGS = 4


@dataclass(frozen=True)
class TextTable:
    """Text in cells, for the terminal and for pages alike."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    words: Sequence[int] = (0,)
    """The columns that hold words. They are set left, and numbers are set right."""
    bold: Sequence[int] = ()
    """The rows that stand out."""
    footnote: str = ""


class Printer:
    """Prints to standard output, with the settings in a message spelled as flags."""

    def __init__(self) -> None:
        self._console = Console(highlight=False)

    def line(self, text: str = "", style: str = "") -> None:
        """Prints a paragraph. It is wrapped only in a terminal, so a script gets it on one line."""
        self._console.print(self._text(with_flags(text), style), soft_wrap=not self._console.is_terminal)

    def notes(self, notes: Iterable[str]) -> None:
        """Prints each as a note."""
        for note in notes:
            self.line(f"Note: {note}")

    def warnings(self, warnings: Iterable[str]) -> None:
        """Prints each as a warning."""
        for warning in warnings:
            self.line(f"Warning: {warning}", "yellow")

    def tables(self, tables: Iterable[TextTable]) -> None:
        """Prints each after a blank line."""
        for table in tables:
            self.line()
            if table.title:
                self.line(table.title, "bold")
            self._console.print(self._laid_out(table))
            if table.footnote:
                self.line(table.footnote)

    def _laid_out(self, table: TextTable) -> Table:
        """In a narrow terminal, words wrap and numbers keep their width."""
        laid_out = Table(box=_RULE_UNDER_HEADER, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
        for column, heading in enumerate(table.header):
            if column in table.words:
                laid_out.add_column(self._text(heading), overflow="fold")
            else:
                width = max([min(len(heading), _WIDEST_HEADING), *(len(row[column]) for row in table.rows)])
                laid_out.add_column(self._text(heading), justify="right", overflow="fold", width=width)
        for index, row in enumerate(table.rows):
            laid_out.add_row(*map(self._text, row), style="bold" if index in table.bold else None)
        return laid_out

    def _text(self, text: str, style: str = "") -> Text:
        """The text without control codes, and with escapes for what the console's code page lacks."""
        encoding = self._console.encoding
        return Text(
            _CONTROL_CODES.sub(" ", text).encode(encoding, "backslashreplace").decode(encoding), style
        )


def print_verdict(verdict: Verdict) -> None:
    """Prints the verdict in its grade's colour, and then the next step."""
    out = Printer()
    out.line(verdict.text, f"bold {_GRADE_COLOURS[verdict.grade]}")
    if verdict.next_step:
        out.line(f"Next: {verdict.next_step}")


def print_summary(summary: "Summary") -> None:
    """Prints a fit or an evaluation in brief, the verdict first. A warning is printed whole or not at all."""
    findings = list(map(str, summary.limits))
    if summary.fit:
        findings.append(running_line(summary.sensor))
        dropped = [candidate.tag for candidate in summary.fit.dropped]
        if dropped:
            findings.append(f"Dropped: {listed(dropped, _NAMED_TAGS)}.")
    room = _MOST_WORDS - len(" ".join([summary.verdict.text, summary.verdict.next_step, *findings]).split())
    shown = []
    for warning in summary.warnings:
        words = 1 + len(warning.split())
        if words <= room:
            shown.append(warning)
            room -= words

    out = Printer()
    print_verdict(summary.verdict)
    for finding in findings:
        out.line(finding)
    out.warnings(shown)
    unprinted = {
        "more warning" if shown else "warning": len(summary.warnings) - len(shown),
        "note": len(summary.assessment.notes),
    }
    counts = [counted(count, noun) for noun, count in unprinted.items() if count]
    if counts:
        out.line(f"The report has {' and '.join(counts)}.")


def running_line(sensor: "Sensor") -> str:
    """The sentence that says when the sensor takes the plant to run."""
    running = sensor.cleaner.wiring.running
    if running is None:
        return "It has no running rule, so it takes the plant to run always."
    return f"It takes the plant to run while {running.shown(sensor.origin.states)}."
