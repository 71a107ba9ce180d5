"""Step 2, Look: trends with their faults shaded, spans to leave out, and each tag's relevance."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Annotated

import numpy as np
from fastapi import Query
from fastapi.responses import Response

from softgauge.clean.wiring import Wiring
from softgauge.core.arrays import Ints
from softgauge.core.codes import state_number
from softgauge.core.errors import UserError
from softgauge.core.samples import find_tag, match_tag
from softgauge.core.times import LONG_AGO, NEVER, SECOND, time_column
from softgauge.core.words import with_unit
from softgauge.fitting.data.dataset import strays
from softgauge.fitting.data.stops import quoted
from softgauge.fitting.data.time_spans import span_of, span_times
from softgauge.report.charts import Kind, Lane, TimeAxis, spans_of
from softgauge.report.inspection import relevance_table
from softgauge.workbench.controls import CONTROLS, put, read_number
from softgauge.workbench.findings import Workbench
from softgauge.workbench.pages import Bench, Posted, field, get, post, render

_MOST_LANES = 12
_FIRST_LANES = 4
"""So many trends fit on a laptop's screen."""
_FEWEST_ROWS = 5
"""Zooming in stops at a view of so many rows."""

Tags = Annotated[list[str], Query(default_factory=list)]
Share = Annotated[float, Query(ge=-10, le=10)]
"""A place across the view: 0 is its left end, and 1 its right."""


@get("/look")
def page(bench: Bench, tag: Tags) -> Response:
    """The step's page. Unless tags are asked for, it shows the target and the first others."""
    tags = _trendable(bench)
    target = match_tag(bench.target, tags)
    target_first = sorted(tags, key=lambda name: name != target)
    return render(bench, "look.html", tags=tags, shown=tag or target_first[:_FIRST_LANES])


@get("/look/trend")
def trend(
    bench: Bench, tag: Tags, start: str = "", end: str = "", left: Share = 0, right: Share = 1
) -> Response:
    """The tags' trends from `start` to `end`, after those ends have moved to `left` and `right`."""
    if len(tag) > _MOST_LANES:
        raise UserError(f"{_MOST_LANES} tags can be shown at once.", "Untick some.")
    inspection = bench.inspection()
    samples = inspection.samples
    view = _view(bench, start, end).moved(left, right, _FEWEST_ROWS * inspection.period)
    # Spans are shaded in this order: those under a tag's faults, its faults, and those over them.
    under = {"gap": spans_of(inspection.gaps)}
    over = {"left out": _left_out(bench)}
    lanes = []
    # The tags can be looked at before the lab sheet and the target are settled. `relevance` shows the error.
    with suppress(UserError):
        under["stopped"] = bench.stops()
    with suppress(UserError):
        if lab := bench.sources().lab:
            name = with_unit(f"Lab: {bench.target}", lab.unit)
            lanes.append(view.lane(name, lab.sampled, lab.values, under | over, "dots"))
    lanes += _derived_lanes(bench, tag, view, under, over)
    for health, column in zip(inspection.tags, samples.block.values.T, strict=True):
        if health.tag in tag:
            faults = {kind: spans_of(stretches) for kind, stretches in health.faults.items()}
            states = {state_number(state): state for state in samples.states.get(health.tag, ())}
            style: Kind = "steps" if samples.on_change or states else "line"
            name = with_unit(health.tag, health.unit)
            lanes.append(view.lane(name, samples.block.times, column, under | faults | over, style, states))
    return render(
        bench,
        "look.html#trend",
        chart=view.chart(lanes, bench.clock()),
        ends=_typed_ends(bench, view),
        spans=_skipped(bench),
    )


@get("/look/relevance")
def relevance(bench: Bench) -> Response:
    """Each tag's bearing on the target, and its dead time."""
    inspection = bench.check_choices()
    table = relevance_table(inspection.survey.relevance, bench.clock(), with_reasons=True)
    return render(bench, "look.html#relevance", inspection=inspection, table=table, tags=_trendable(bench))


@post("/look/leave_out")
def leave_out(bench: Bench, form: Posted) -> None:
    """Leave out the span from `start` to `end`, or the part of it that a drag covered."""
    view = _view(bench, field(form, "start"), field(form, "end"))
    if "left" in form:
        view = view.moved(read_number(field(form, "left")), read_number(field(form, "right")), least=SECOND)
    if view == _view(bench, "", ""):
        raise UserError("That would leave out all the data.", "Zoom to a span first.")
    span = "/".join(_typed_ends(bench, view))
    with bench.choosing() as choices:
        choices["skip"] = sorted({*_skipped(bench), span})


@post("/look/put_back")
def put_back(bench: Bench, form: Posted) -> None:
    """Stop leaving a span out."""
    with bench.choosing() as choices:
        put(choices, ["skip"], [span for span in _skipped(bench) if span != field(form, "span")] or None)


@post("/look/running")
def set_running(bench: Bench, form: Posted) -> None:
    """Make the running rule from a tag and a limit, for those who would rather not write one."""
    tag = find_tag(field(form, "tag"), _trendable(bench))
    limit = field(form, "limit")
    if not limit:
        raise UserError(f"Type the limit that {tag} is above while the plant runs.")
    with bench.choosing() as choices:
        choices["running"] = f"{quoted(tag)} > {read_number(limit)}"


def _trendable(bench: Workbench) -> list[str]:
    return [*bench.derived_tags(), *bench.exports().samples.tags]


def _derived_lanes(
    bench: Workbench,
    wanted: Sequence[str],
    view: TimeAxis,
    under: Mapping[str, Ints],
    over: Mapping[str, Ints],
) -> Iterator[Lane]:
    """Derived tags, from their plant tags' last good readings, and shaded wherever one of those is lost."""
    inspection = bench.inspection()
    samples = inspection.samples
    times = samples.block.times
    derived = bench.derived_tags()
    for name in [name for name in derived if name in wanted]:
        wiring = Wiring(samples.tags, derived, (name,), None).keeping([name])
        values = wiring.apply(samples.at(wiring.tags, times))[0][:, 0]
        faults = [health.faults for health in inspection.tags if health.tag in wiring.tags]
        lost = spans_of(stretch for of_tag in faults for stretch in (*of_tag["missing"], *of_tag["bad"]))
        for start, stop in times.searchsorted(lost):
            values[start:stop] = np.nan
        yield view.lane(name, times, values, {**under, "missing": lost, **over})


def _view(bench: Workbench, start: str, end: str) -> TimeAxis:
    """The view between two typed times, at whole seconds. An empty one stands for the data's own end."""
    exports = bench.exports()
    times = exports.samples.block.times
    first, last = times[~strays(times)][[0, -1]].tolist()
    first -= first % SECOND
    last = max(last + -last % SECOND, first + SECOND)
    since = exports.time(start) if start else LONG_AGO
    until = exports.time(end, end=True) // SECOND * SECOND if end else NEVER
    if until <= since:
        raise UserError("From must come before To.")
    if until <= first or since >= last:
        raise UserError(f"There is no data in that span. It runs {span_of(exports.samples)}.")
    whole = TimeAxis.over(first, last, spans_of(bench.inspection().gaps))
    return replace(whole, start=max(since, first), end=min(until, last))


def _typed_ends(bench: Workbench, view: TimeAxis) -> list[str]:
    """A view's ends as they would be typed, in plant time."""
    samples = bench.exports().samples
    return [
        time.isoformat(" ")
        for time in time_column(np.array([view.start, view.end]), samples.utc, samples.zone)
    ]


def _skipped(bench: Workbench) -> list[str]:
    """The spans that are left out, as START/END."""
    return list(map("/".join, CONTROLS["skip"].cells(bench.choices())))


def _left_out(bench: Workbench) -> Ints:
    """All that the choices leave out [spans, 2]. A mistyped time is passed over, and refused under Define."""
    parse_time = bench.exports().time
    choices = bench.choices()
    spans = []
    for text in _skipped(bench):
        with suppress(UserError):
            spans.append(span_times(text, parse_time))
    with suppress(UserError):
        if "start" in choices:
            spans.append((LONG_AGO, parse_time(str(choices["start"]))))
        if "end" in choices:
            spans.append((parse_time(str(choices["end"]), end=True), NEVER))
    return np.array(spans, np.int64).reshape(-1, 2)
