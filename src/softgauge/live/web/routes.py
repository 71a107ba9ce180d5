"""The routes under /sensors. Plain functions run in threads, so none stalls a scan."""

from collections.abc import Mapping
from typing import Annotated, Any

from fastapi import APIRouter, Body, Depends, Path, Query, Request, Response
from fastapi.responses import HTMLResponse, StreamingResponse
from pydantic import Field
from pydantic_core import to_json

from softgauge.core.errors import UserError, nearest_names
from softgauge.core.times import HOUR, LONG_AGO, NEVER, parse_duration
from softgauge.history.reader import Conflict, Unknown
from softgauge.live.serving import entries
from softgauge.live.serving.entries import Entry, LabResult, Note, Sample, Time
from softgauge.live.serving.served import Replacement, ServedSensor
from softgauge.live.web import views
from softgauge.live.web.views import Change, Estimate, StoredLab, Total, View, change, lab_list
from softgauge.sensor.sensor import Sensor

MOST_SAMPLES = 50_000
_NAMES = {"challenger": "challenger", "previous": "previous sensor", "folder": "folder's sensor"}
router = APIRouter(prefix="/sensors")


class Maintenance(Entry):
    at: Time
    note: Note = ""


class Remark(Entry):
    note: Note = ""


class Swap(Entry):
    to: Replacement
    id: str | None = Field(None, max_length=64, description="The sensor that is meant. Another is refused.")
    reason: Note = ""


class _Json(Response):
    """FastAPI sends it as it is. A route's plain value would be checked first, in one more thread."""

    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return to_json(content, inf_nan_mode="null")


async def _view(name: str, request: Request) -> View:
    known: Mapping[str, View] = request.app.state.views
    if name not in known:
        raise Unknown(f"There is no sensor {name[:100]!r}. {nearest_names(name[:100], known)}")
    return known[name]


async def _served(name: str, request: Request) -> ServedSensor:
    return (await _view(name, request)).served


async def _who(
    request: Request, by: Annotated[str, Query(max_length=100, description="A person's name.")] = ""
) -> str:
    """A typed name is only a claim, so the token's stands beside it."""
    known = request.auth.name if request.auth else "this computer"
    return f"{by.strip()} ({known})" if by.strip() else known


def _time(served: ServedSensor, text: str | None, default: int) -> int:
    return served.clock.settled(text).parse(text) if text else default


Who = Annotated[str, Depends(_who)]
Viewed = Annotated[View, Depends(_view)]
Named = Annotated[ServedSensor, Depends(_served)]
Id = Annotated[int, Path(ge=1, lt=2**62)]
Samples = Annotated[list[Sample], Body(max_length=MOST_SAMPLES, fail_fast=True)]


@router.get("", response_model=list[dict[str, Any]])
def list_sensors(request: Request) -> Response:
    """Each sensor's present estimate and alarms."""
    return _Json([view.brief() for view in request.app.state.views.values()])


@router.get("/{name}", response_model=dict[str, Any])
def show_sensor(view: Viewed, request: Request, labs_until: str | None = None) -> Response:
    """All that the operator page shows, but the trend.

    The lab results are the last eight to `labs_until`, after any of the newest that wait to be confirmed.
    """
    served, token = view.served, request.auth
    retraining = request.app.state.retrainer.latest(served)
    with served.lock:
        status = view.status(_time(served, labs_until, NEVER))
    status["retraining"] = retraining and retraining._asdict()
    status["token"] = token and {"name": token.name, "read_only": token.read_only}
    return _Json(status)


@router.post("/{name}/samples", response_model=list[Estimate])
def post_samples(served: Named, samples: Samples, request: Request) -> Response:
    """The estimates of the rows that these samples complete. Resending is safe; a late sample is refused."""
    rows = entries.take_samples(served, samples, request.app.state.late_samples[served.name])
    headers = {"softgauge-stored": "false"} if served.recorder.problem else None
    return _Json([views.estimate(row, served.clock) for row in rows], headers=headers)


@router.post("/{name}/labs", response_model=StoredLab)
def post_lab(served: Named, result: LabResult, who: Who) -> Response:
    """Once acknowledged, the result is on disk. Resending is safe."""
    with served.lock:
        return _Json(lab_list(served, [entries.enter(served, result, who=who)])[0])


@router.get("/{name}/labs", response_model=list[StoredLab])
def list_labs(served: Named, withdrawn: bool = False) -> Response:
    """In order of sampling, each with its trail."""
    with served.lock:
        return _Json(lab_list(served, served.history.labs(withdrawn=withdrawn)))


@router.put("/{name}/labs/{id}")
def correct_lab(served: Named, id: Id, result: LabResult, who: Who) -> StoredLab:
    with served.lock:
        return lab_list(served, [entries.enter(served, result, id, who)])[0]


@router.delete("/{name}/labs/{id}")
def withdraw_lab(
    served: Named, id: Id, who: Who, note: Annotated[str, Query(max_length=500)] = ""
) -> StoredLab:
    with served.lock:
        return lab_list(served, [entries.withdraw(served, id, note, who)])[0]


@router.post("/{name}/labs/{id}/confirmation")
def confirm_lab(served: Named, id: Id, who: Who, body: Remark) -> StoredLab:
    """Vouches for this one result, which the sensor doubts. It counts in full from the next row."""
    with served.lock:
        return lab_list(served, [entries.confirm(served, id, body.note, who)])[0]


@router.post("/{name}/maintenance")
def post_maintenance(served: Named, event: Maintenance, who: Who) -> Change:
    """An event such as a new impeller. From its time, the lab correction's bias starts afresh."""
    return change(entries.note_maintenance(served, event.at, event.note, who), served.clock)


@router.delete("/{name}/maintenance/{id}")
def withdraw_maintenance(
    served: Named, id: Id, who: Who, note: Annotated[str, Query(max_length=500)] = ""
) -> Change:
    """The lab correction goes on as if the event had never been entered. Resending is safe."""
    return change(entries.withdraw_maintenance(served, id, note, who), served.clock)


@router.post("/{name}/drift/acknowledgement")
def acknowledge_drift(served: Named, body: Remark, who: Who, by: str = "") -> Change:
    """Takes the drift alarm down, and starts its tests afresh. `by` is required. Resending is safe."""
    if not by.strip():
        raise UserError("An alarm is acknowledged by name. Give yours, as ?by=NAME.")
    return change(served.acknowledge(body.note, who), served.clock)


@router.get("/{name}/totals", response_model=list[Total])
def list_totals(view: Viewed, days: Annotated[int, Query(ge=1, le=400)] = 7) -> Response:
    """Dry tonnes of each shift, then of each day."""
    with view.served.lock:
        return _Json(view.totals(days))


@router.get("/{name}/trend", response_model=dict[str, Any])
def show_trend(view: Viewed, hours: Annotated[float, Query(ge=0.1, le=744)] = 8) -> Response:
    return _Json(view.trend(round(hours * HOUR)))


@router.get("/{name}/estimates.csv")
def download_estimates(served: Named, start: str | None = None, end: str | None = None) -> StreamingResponse:
    """The stored estimates, from `start` to `end` or all of them."""
    after, until = _time(served, start, LONG_AGO) - 1, _time(served, end, NEVER)
    headers = {"content-disposition": 'attachment; filename="estimates.csv"'}
    return StreamingResponse(views.estimates_csv(served, after, until), 200, headers, "text/csv")


@router.get("/{name}/review.html", response_class=HTMLResponse)
def download_review(served: Named, last: Annotated[str, Query(max_length=40)] = "30d") -> HTMLResponse:
    """The report of `softgauge review`."""
    from softgauge.jobs.review import review_of  # Plotly is large, and most services never need it.
    from softgauge.report.review import review_html

    page = review_html(review_of(served.setup.state, served.name, parse_duration(last)))
    return HTMLResponse(page, headers={"content-disposition": 'attachment; filename="review.html"'})


@router.post("/{name}/retrain")
def start_retraining(served: Named, request: Request, who: Who) -> dict[str, str]:
    """Starts `softgauge retrain`. The sensor's status says when it has ended. Nothing is swapped."""
    return request.app.state.retrainer.start(served, who)._asdict()


@router.get("/{name}/candidates/{to}")
def compare_candidate(served: Named, to: Replacement) -> dict[str, Any]:
    """The sensor that a swap would put in, and how it does against the one in service."""
    from softgauge.jobs.retrain import comparison  # It brings the training code.

    if (stored := served.candidate(to)).id == served.estimator.id:
        raise Conflict(f"That sensor ({stored.id}) is already in service.")
    sensor = stored.unpack(Sensor)
    compared = comparison(served.setup.state, stored, _NAMES[to])
    return {"id": stored.id, "recipe": sensor.recipe, "verdict": sensor.verdict.text, "comparison": compared}


@router.post("/{name}/swap")
def swap_sensor(served: Named, choice: Swap, who: Who) -> dict[str, str]:
    """Put in the challenger, the previous sensor, or the one now in the folder. Resending never undoes it."""
    served.swap(choice.to, choice.id, choice.reason, who)
    return {"id": served.estimator.id}
