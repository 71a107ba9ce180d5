"""A challenger fitted on the stored history, and compared with the sensor in service."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from softgauge.assessment.contest import compare_sensors, learned_until, unseen_results
from softgauge.assessment.scores import Scoreboard
from softgauge.assessment.tested_fit import fit_sensor
from softgauge.clean.expression import parse_expression
from softgauge.core.errors import UserError
from softgauge.core.progress import Progress, silent
from softgauge.core.signals import Block, Samples, match_tag
from softgauge.core.times import LONG_AGO, format_duration
from softgauge.fitting.data.dataset import FEWEST_RESULTS
from softgauge.fitting.data.wiring import make_wiring
from softgauge.fitting.rules import without_idle_rules
from softgauge.fitting.settings import Settings, make_settings
from softgauge.historian.options import ReadOptions
from softgauge.historian.read import Sources
from softgauge.history.reader import History, StateFolder, results_of
from softgauge.history.scoring import clock_of, latest_record
from softgauge.history.timebase import TimeBase
from softgauge.jobs.fit import keep_fit
from softgauge.jobs.folder import claim, describe_job
from softgauge.jobs.requests import RetrainRequest
from softgauge.report.files import TEST, read_scored
from softgauge.report.tables import score_table
from softgauge.sensor.sensor import Sensor
from softgauge.sensor.storage import StoredSensor, read_stored

_COMPARED_SAMPLES = 50_000
_IN_SERVICE = "in service"


@dataclass(frozen=True)
class Retrained:
    verdict: str
    """How the challenger compares with the sensor in service."""
    test: Scoreboard | None
    """Of both sensors, on lab results that neither learned from, if there are any."""
    since: str | None
    folder: Path
    challenger: Sensor


def run(request: RetrainRequest, progress: Progress = silent) -> Retrained:
    folder = StateFolder.of(Path(request.sensor), request.state)
    with folder.served_history() as (history, clock, champion):
        sources = _sources(history, champion, clock)
        maintenance = history.maintenance(champion)
    if (count := len(sources.lab or ())) < FEWEST_RESULTS:
        raise UserError(
            f"The history has {count} lab results among its samples, and a fit needs {FEWEST_RESULTS}. "
            "Enter more, or fit on a historian export."
        )
    given = request.training.model_dump(exclude_unset=True)
    settings = _settings(champion, sources, [*map(clock.text, maintenance)], given)
    with claim(folder.challenger, describe_job(sources, settings), overwrite=True) as claimed:
        fit = claimed.resume(lambda: fit_sensor(sources, settings, claimed.journal, progress))
        keep_fit(fit, claimed)
        compared = _compared(folder, read_stored(claimed.path), "challenger")
    return Retrained(*compared, claimed.path, fit.sensor)


def comparison(folder: StateFolder, other: StoredSensor, name: str) -> dict[str, Any]:
    """For the operator page. It is worked out afresh, since results come and are withdrawn."""
    text, test, since = _compared(folder, other, name)
    return {"verdict": text, "since": since, "table": test and asdict(score_table(test))}


def _compared(
    folder: StateFolder, stored: StoredSensor, name: str
) -> tuple[str, Scoreboard | None, str | None]:
    """Another sensor against what the one in service estimated. Gives the first fields of `Retrained`."""
    with folder.served_history() as (history, clock, champion):
        record, shown = latest_record(champion, history), clock_of(history, champion)
        sources = _sources(history, champion, clock, history.sample_time(_COMPARED_SAMPLES))
        other = clock.adopt(stored.unpack(Sensor))
        other = replace(other, maintenance=history.maintenance(other))
    try:
        if missing := [tag for tag in other.tags if not match_tag(tag, sources.samples.tags)]:
            raise UserError(f"The two cannot be compared, since the history does not hold {missing[0]}.")
        other = replace(other, settings=_settings(other, sources, [], {}).of_the_sensor())
        # Not its fit's earlier periods: their sensors had only a part of a history that is short anyway.
        theirs = unseen_results(other, read_scored(stored.path.parent, other, TEST), sources)
        ours = record.test and record.test.judged
        ours = ours and ours.only(ours.measured.sampled > learned_until(champion))
        tests, titles = {_IN_SERVICE: ours, name: theirs}, {_IN_SERVICE: "the sensor in service"}
        contest = compare_sensors(
            tests, record.verdict.with_lab, shown, titles=titles | {name: f"the {name}"}
        )
    except UserError as error:
        return str(error), None, None
    return contest.text, contest.test, clock.text(int(contest.test.measured.sampled[0]))


def _sources(history: History, champion: Sensor, clock: TimeBase, after: int = LONG_AGO) -> Sources:
    blocks = list(history.samples(after))
    first, last = (int(blocks[0].times[0]), int(blocks[-1].times[-1])) if blocks else (0, 0)
    # A result that was rejected as far from a drifted estimate may be true. The fit screens slips itself.
    lab = results_of(history.labs(first, last), champion.unit)
    origin, tags = champion.origin, tuple(history.fact("tags"))
    blocks = blocks or [Block(np.zeros(0, np.int64), np.zeros((0, len(tags))))]
    block = Block(
        np.concatenate([each.times for each in blocks]), np.vstack([each.values for each in blocks])
    )
    states = {tag: names for tag, names in origin.states.items() if tag in tags}
    samples = Samples(
        block,
        tags,
        bool(clock.utc),
        zone=clock.zone,
        on_change=origin.on_change,
        units=origin.units,
        states=states,
    )
    period, span = map(format_duration, (champion.period, origin.lab_span))
    return Sources(samples, ReadOptions(timezone=clock.zone, period=period, composite=span), lab)


def _settings(champion: Sensor, sources: Sources, maintenance: list[str], given: dict[str, Any]) -> Settings:
    """As for the sensor in service, less what refers to its training data or to tags that are not stored."""
    old, derived = champion.settings, champion.cleaner.wiring.derived
    kept = {key: value for key, value in old.items() if key not in ("start", "end", "skip")}
    kept["derived"] = {name: text for name, text in old.get("derived", {}).items() if name in derived}
    known = [*sources.samples.tags, *kept["derived"]]
    for key in "inputs", "exclude":
        kept[key] = [name for name in old.get(key, ()) if match_tag(name, known)]
    if "pump" in old and not all(match_tag(old["pump"][key], known) for key in ("current", "speed", "flow")):
        del kept["pump"]
    try:
        parse_expression(kept.get("valid", ""), [*known, champion.target], sources.samples.states)
    except UserError:
        kept.pop("valid", None)
    settings = make_settings(None, kept | {"maintenance": maintenance} | given)
    return without_idle_rules(settings, make_wiring(sources.samples, champion.target, settings))
