"""Step 2: trends with their faults shaded, spans to leave out, and each tag's relevance."""

from contextlib import suppress
from dataclasses import replace
from typing import Annotated

import numpy as np
from fastapi import APIRouter, Query
from fastapi.responses import Response

from softgauge.core.errors import UserError
from softgauge.core.signals import Samples, find_tag, match_tag
from softgauge.core.states import state_number
from softgauge.core.times import LONG_AGO, NEVER, SECOND, time_column
from softgauge.fitting.data.chosen_rows import span_times, strays
from softgauge.fitting.data.stops import quoted
from softgauge.historian.read import Sources
from softgauge.report.inspection import relevance_table
from softgauge.report.lanes import View, spans_of
from softgauge.report.words import with_unit
from softgauge.workbench.controls import CHOICES, SKIP, enter
from softgauge.workbench.findings import Findings
from softgauge.workbench.pages import Found, Posted, field, go, render
from softgauge.workbench.workspace import Workspace

router = APIRouter(prefix="/look")
MOST_LANES = 12
_FIRST_LANES = 4
_FEWEST_ROWS = 5


@router.get("")
def page(found: Found) -> Response:
    tags = found.exports().samples.tags
    target = match_tag(str(found.workspace.choices().get("target", "")), tags)
    shown = [*filter(None, [target]), *(tag for tag in tags if tag != target)][:_FIRST_LANES]
    return render(found.workspace, "look.html", step="look", tags=tags, shown=shown)


@router.get("/trend")
def trend(
    found: Found,
    tag: Annotated[list[str], Query(default_factory=list)],
    start: str = "",
    end: str = "",
    left: Annotated[float, Query(ge=-10, le=10)] = 0,
    right: Annotated[float, Query(ge=-10, le=10)] = 1,
) -> Response:
    """`left` and `right` move the view's ends, in shares of its width."""
    if len(tag) > MOST_LANES:
        raise UserError(f"{MOST_LANES} tags can be shown at once. Untick some.")
    inspection, exports = found.inspection(), found.exports()
    samples, clock = inspection.samples, found.clock()
    view, spans = _view(found, start, end, left, right), _skipped(found.workspace)
    under, over = {"gap": spans_of(inspection.gaps)}, {"out": _left_out(exports, found.workspace, spans)}
    lanes = []
    # Until the lab sheet and the target are settled, the tags can still be looked at. `relevance` says why.
    with suppress(UserError):
        under["stopped"] = found.stops()
    with suppress(UserError):
        if lab := found.sources().lab:
            name = with_unit(f"Lab: {found.workspace.choices()['target']}", lab.unit)
            lanes.append(view.lane(name, lab.sampled, lab.values, under | over, "dots"))
    for health, column in zip(inspection.tags, samples.block.values.T, strict=True):
        if health.tag in tag:
            own = {kind: spans_of(stretches) for kind, stretches in health.stretches.items()}
            states = {state_number(each): each for each in samples.states.get(health.tag, ())}
            style = "steps" if samples.on_change or states else "trend"
            name = with_unit(health.tag, health.unit)
            lanes.append(view.lane(name, samples.block.times, column, under | own | over, style, states))
    ends = [_typed(samples, time) for time in (view.start, view.end)]
    return render(
        found.workspace, "look.html#trend", lanes=lanes, view=view, clock=clock, ends=ends, spans=spans
    )


@router.get("/relevance")
def relevance(found: Found) -> Response:
    target = found.of_target()
    table = relevance_table(target.survey.relevance, found.clock(), with_reasons=True)
    return render(found.workspace, "look.html#relevance", found=target, table=table)


@router.post("/leave_out")
def leave_out(found: Found, form: Posted) -> Response:
    try:
        left, right = (float(np.clip(float(field(form, name)), 0, 1)) for name in ("left", "right"))
        view = _view(found, field(form, "start"), field(form, "end"), left, right)
    except ValueError:
        raise UserError("That span is unclear. Drag across the trends again.") from None
    if view == _view(found, "", "", 0, 1):
        raise UserError("That would leave out all the data. Zoom to a span first.")
    span = "/".join(_typed(found.exports().samples, time) for time in (view.start, view.end))
    with found.workspace.choosing() as choices:
        choices["skip"] = sorted({*_skipped(found.workspace), span})
    return go()


@router.post("/running")
def set_running(found: Found, form: Posted) -> Response:
    """A rule from a tag and a limit, for those who would rather not write one. No limit clears it."""
    tag, limit = find_tag(field(form, "tag"), found.exports().samples.tags), field(form, "limit")
    with found.workspace.choosing() as choices:
        enter(choices, CHOICES, {"running": [f"{quoted(tag)} > {limit}"] if limit else []})
    return go()


@router.post("/put_back")
def put_back(found: Found, form: Posted) -> Response:
    with found.workspace.choosing() as choices:
        choices["skip"] = [span for span in _skipped(found.workspace) if span != field(form, "span")]
        if not choices["skip"]:
            del choices["skip"]
    return go()


def _view(found: Findings, start: str, end: str, left: float, right: float) -> View:
    exports, inspection = found.exports(), found.inspection()
    times = exports.samples.block.times
    first, last = map(int, times[~strays(times)][[0, -1]])
    first, last = first // SECOND * SECOND, max(-(-last // SECOND), first // SECOND + 1) * SECOND
    since, until = exports.time(start) if start else first, exports.time(end, end=True) if end else last
    if until <= since:
        raise UserError("From must come before To.")
    whole = View.over(first, last, spans_of(inspection.gaps))
    return replace(whole, start=since, end=until).moved(left, right, _FEWEST_ROWS * inspection.period)


def _typed(samples: Samples, time: int) -> str:
    return time_column(np.array([time]), samples.utc, samples.zone)[0].isoformat(" ")


def _skipped(workspace: Workspace) -> list[str]:
    return SKIP.text(workspace.choices()).splitlines()


def _left_out(exports: Sources, workspace: Workspace, spans: list[str]) -> np.ndarray:
    """A mistyped one is refused under Define."""
    found, choices = [], workspace.choices()
    for span in spans:
        with suppress(UserError):
            found.append(span_times(span, exports.time))
    with suppress(UserError):
        found += [(LONG_AGO, exports.time(str(choices["start"])))] if "start" in choices else []
        found += [(exports.time(str(choices["end"]), True), NEVER)] if "end" in choices else []
    return np.array(found, np.int64).reshape(-1, 2)
