"""An inspection of the data: in brief for the terminal, and in full as a page."""

from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter
from typing import TYPE_CHECKING

from softgauge.core.samples import Samples
from softgauge.core.text import counted, listed
from softgauge.core.words import NOTHING, Clock, fixed, number, with_unit
from softgauge.fitting.data.inspection import Episode, Inspection, TagHealth, TargetInspection
from softgauge.report.charts import TimeAxis, spans_of
from softgauge.report.page import render_page
from softgauge.report.terminal import Printer, TextTable

if TYPE_CHECKING:
    from softgauge.fitting.data.relevance import Relevance

_MOST_FAULTS = 10_000
"""The page lists no more, so that a browser can still lay it out."""
_LISTED_TAGS = 400
"""The most that the terminal lists, and that the page draws."""
_LISTED_GAPS = 5
_LISTED_MISSING = 10
"""Nearly every tag drops out now and then, which would bury the bad and frozen ones."""
_SPARKLINE_WIDTH = 400
_SPARKLINE_HEIGHT = 34
"""Both are in pixels."""


def clock_of(inspection: Inspection) -> Clock:
    """How the inspected data's times are written."""
    return Clock.of(inspection.samples, inspection.period)


def print_inspection(inspection: Inspection) -> None:
    """Prints the data's size and gaps, and each tag's range and faults."""
    out = Printer()
    clock = clock_of(inspection)
    samples = inspection.samples
    out.line(size_sentence(samples, clock), "bold")
    if samples.timed:
        out.line(f"The period is {clock.duration(clock.period)}. {_gap_sentence(inspection.gaps, clock)}")
    for gap in sorted(inspection.gaps, key=attrgetter("duration"), reverse=True)[:_LISTED_GAPS]:
        out.line(f"  {clock.span(gap.start, gap.start + gap.duration)} ({clock.duration(gap.duration)})")
    out.tables([_first_tags(health_table(inspection))])
    _print_faults(out, inspection.tags, clock)
    constant = [health.tag for health in inspection.tags if health.range and len(set(health.range)) == 1]
    if constant:
        out.line(f"Constant: {', '.join(constant)}.")
    out.notes(samples.notes)


def _gap_sentence(gaps: Sequence[Episode], clock: Clock) -> str:
    if len(gaps) < 2:
        return "There is one gap:" if gaps else "There are no gaps."
    total = f"There are {len(gaps):,} gaps, {clock.duration(sum(gap.duration for gap in gaps))} in all"
    return total + (". The longest:" if len(gaps) > _LISTED_GAPS else ":")


def _first_tags(table: TextTable) -> TextTable:
    more = len(table.rows) - _LISTED_TAGS
    footnote = f"{more:,} more tags are on the page that `out=FILE.html` writes." if more > 0 else ""
    return replace(table, rows=table.rows[:_LISTED_TAGS], footnote=footnote)


def _print_faults(out: Printer, tags: Sequence[TagHealth], clock: Clock) -> None:
    """Prints each tag's longest stretch of each kind, the longest first."""

    def rows_of(kind: str) -> list[list[str]]:
        faulty = [health for health in tags if health.faults[kind]]
        longest = [(max(health.faults[kind], key=attrgetter("duration")), health) for health in faulty]
        return [
            [
                health.tag,
                kind,
                f"{len(health.faults[kind]):,}",
                clock.duration(fault.duration),
                clock.text(fault.start),
            ]
            for fault, health in sorted(longest, key=lambda pair: -pair[0].duration)
        ]

    missing = rows_of("missing")
    rows = rows_of("frozen") + rows_of("bad") + missing[:_LISTED_MISSING]
    if rows:
        out.tables([TextTable("", ["Tag", "Was", "Times", "Longest", "From"], rows[:_LISTED_TAGS], (0, 1))])
    else:
        out.line()
        out.line("No tag has a bad, missing or frozen stretch.")
    if len(missing) > _LISTED_MISSING:
        out.line(f"Shorter stretches are missing in {counted(len(missing) - _LISTED_MISSING, 'more tag')}.")


def print_target(target: TargetInspection, inspection: Inspection) -> None:
    """Prints how each tag bears on the target, and which tags a fit would drop."""
    out = Printer()
    clock = clock_of(inspection)
    relevance = target.survey.relevance
    out.line()
    out.line(f"What bears on {target.target}", "bold")
    if not relevance:
        out.line(f"With {counted(target.training_results, 'result')}, that cannot be told, nor a fit tested.")
        return
    out.line(
        f"From {counted(target.training_results, 'training result')}. A fit would test on the other "
        f"{target.test_results:,}, from {clock.text(target.test_from)}."
    )
    out.tables([_first_tags(relevance_table(relevance, clock))])
    out.line()
    out.line("Correlation is at the tag's best lag. Dead time is shown where it is clear.")
    for reason in dict.fromkeys(candidate.dropped for candidate in relevance if candidate.dropped):
        tags = listed([candidate.tag for candidate in relevance if candidate.dropped == reason], 40)
        out.line(f"The recipe {target.recipe} would drop {tags}: {reason}.")
    out.warnings(target.survey.all_warnings)
    out.notes(note for note in target.notes if note not in inspection.samples.notes)


def inspection_html(inspection: Inspection, target: TargetInspection | None, refusal: str | None) -> str:
    """The inspection as a page. `refusal` says why a target that was asked for could not be inspected."""
    clock = clock_of(inspection)
    samples = inspection.samples
    times = samples.block.times
    first, last = times[[0, -1]].tolist()
    gaps = spans_of(inspection.gaps)
    axis = replace(TimeAxis.over(first, max(last, first + clock.period), gaps), columns=_SPARKLINE_WIDTH)
    sparklines = []
    for health, values in zip(inspection.tags[:_LISTED_TAGS], samples.block.values.T, strict=False):
        shades = {"gap": gaps} | {kind: spans_of(faults) for kind, faults in health.faults.items()}
        lane = axis.lane(health.tag, times, values, shades, height=_SPARKLINE_HEIGHT)
        sparklines.append(axis.chart([lane], clock))
    gap_rows = [_span_cells(gap, clock) for gap in inspection.gaps]
    return render_page(
        "inspection.html",
        size=size_sentence(samples, clock),
        clock=clock,
        ends=(first, last),
        health=health_table(inspection),
        sparklines=sparklines,
        gaps=TextTable("", ["From", "To", "Length"], gap_rows, words=(0, 1)),
        faults=_fault_table(inspection.tags, clock),
        target=target,
        relevance=target and relevance_table(target.survey.relevance, clock, with_reasons=True),
        warnings=[*filter(None, [refusal]), *(target.survey.all_warnings if target else ())],
        notes=dict.fromkeys((*samples.notes, *(target.notes if target else ()))),
    )


def _fault_table(tags: Sequence[TagHealth], clock: Clock) -> TextTable:
    faults = [
        (stretch, health.tag, kind)
        for health in tags
        for kind, stretches in health.faults.items()
        for stretch in stretches
    ]
    longest = sorted(faults, key=lambda fault: -fault[0].duration)[:_MOST_FAULTS]
    by_time = sorted(longest, key=lambda fault: fault[0].start)
    rows = [[tag, kind, *_span_cells(stretch, clock)] for stretch, tag, kind in by_time]
    footnote = f"These are the longest of {len(faults):,}." if len(faults) > len(longest) else ""
    return TextTable("", ["Tag", "Was", "From", "To", "Length"], rows, words=(0, 1, 2, 3), footnote=footnote)


def _span_cells(span: Episode, clock: Clock) -> list[str]:
    return [clock.text(span.start), clock.text(span.start + span.duration), clock.duration(span.duration)]


def size_sentence(samples: Samples, clock: Clock) -> str:
    """Says how many rows and tags the data has, and what time it covers."""
    size = f"{counted(len(samples.block), 'row')} of {counted(len(samples.tags), 'tag')}"
    first, last = samples.block.times[[0, -1]].tolist()
    span = f"{clock.span(first, last)} ({clock.duration(last - first)})" if samples.timed else "without times"
    return f"{size}, {span}."


def health_table(inspection: Inspection) -> TextTable:
    """Each tag's range and counts. A log of changes has no missing readings, so its entries are counted."""
    on_change = inspection.samples.on_change
    rows = []
    for health in inspection.tags:
        spread = [number(value, 4) for value in health.range or (None,) * 3]
        count = health.good + health.bad if on_change else health.missing
        rows.append([with_unit(health.tag, health.unit), *spread, f"{count:,}", f"{health.bad:,}"])
    return TextTable(
        "", ["Tag", "Lowest", "Median", "Highest", "Entries" if on_change else "Missing", "Bad"], rows
    )


def relevance_table(relevance: Sequence["Relevance"], clock: Clock, with_reasons: bool = False) -> TextTable:
    """Each candidate input's correlation and dead time, and whether a fit would keep it."""
    rows = []
    for candidate in relevance:
        if candidate.dropped:
            fate = f"dropped: {candidate.dropped}" if with_reasons else "dropped"
        else:
            fate = "kept, but a copy?" if candidate.copies_target else "kept"
        dead_time = NOTHING if candidate.dead_time is None else clock.duration(candidate.dead_time)
        rows.append([candidate.tag, fixed(candidate.correlation or None), dead_time, fate])
    return TextTable("", ["Tag", "Correlation", "Dead time", "In a fit"], rows, words=(0, 3))
