"""A challenger fitted on the stored history, and compared with the sensor in service."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from softgauge.assessment.assessment import assess
from softgauge.assessment.scores import Scoreboard, scoreboard
from softgauge.assessment.tested_fit import fit_sensor
from softgauge.assessment.verdict import FEWEST_TO_JUDGE
from softgauge.clean.expression import parse_expression
from softgauge.core.errors import UserError
from softgauge.core.files import write_atomically
from softgauge.core.progress import Progress, silent
from softgauge.core.signals import Block, Samples, match_tag
from softgauge.core.times import LONG_AGO, format_duration
from softgauge.fitting.data.dataset import FEWEST_RESULTS
from softgauge.fitting.data.targets import slips
from softgauge.fitting.data.wiring import make_wiring
from softgauge.fitting.rules import without_idle_rules
from softgauge.fitting.settings import Settings, make_settings
from softgauge.historian.options import ReadOptions
from softgauge.historian.read import Sources
from softgauge.jobs.fit import keep_fit
from softgauge.jobs.folder import claim, describe_job
from softgauge.jobs.requests import RetrainRequest
from softgauge.live.store.history import History, StateFolder, results_of
from softgauge.live.store.timebase import TimeBase
from softgauge.report.tables import score_table
from softgauge.sensor.sensor import Sensor
from softgauge.sensor.storage import StoredSensor, read_stored

_COMPARED_SAMPLES = 50_000


@dataclass(frozen=True)
class Retrained:
    verdict: str
    test: Scoreboard
    """Of both sensors, on lab results that neither learned from."""
    since: str
    folder: Path
    """The challenger's."""


def run(request: RetrainRequest, progress: Progress = silent) -> Retrained:
    folder = StateFolder.of(Path(request.sensor), request.state)
    with folder.served_history() as (history, clock, champion):
        champion_id, sources = history.fact("active"), _sources(history, champion, clock)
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
        since = int(fit.assessment.corrected.times[0])
        since = max(since, champion.learner.trained[1] + 1) if champion.learner.trained else since
        champion = replace(champion, maintenance=fit.sensor.maintenance)
        test = _compared(
            {"in service": champion, "challenger": fit.assessment.sensor}, sources, settings, since
        )
        keep_fit(fit, claimed)
        shown = _shown(test, "challenger", clock.text(since), champion.unit)
        kept = {"ids": [champion_id, read_stored(claimed.path).id], "comparison": shown}
        write_atomically(folder.comparison, json.dumps(kept).encode())
    return Retrained(shown["verdict"], test, shown["since"], claimed.path)


def comparison(folder: StateFolder, other: StoredSensor, name: str) -> dict[str, Any]:
    """Another sensor against the one in service, on lab results that neither learned from."""
    with folder.served_history() as (history, clock, champion):
        with suppress(OSError, ValueError):
            kept = json.loads(folder.comparison.read_bytes())
            if kept["ids"] == [history.fact("active"), other.id]:
                return kept["comparison"]
        sources = _sources(history, champion, clock, history.sample_time(_COMPARED_SAMPLES))
        sensors = {"in service": champion, name: clock.adopt(other.unpack(Sensor))}
        sensors = {key: replace(each, maintenance=history.maintenance(each)) for key, each in sensors.items()}
    learned = max(each.learner.trained[1] if each.learner.trained else LONG_AGO for each in sensors.values())
    unseen = sources.lab.sampled[sources.lab.sampled > learned].tolist() if sources.lab else []
    why = "no lab result in the history is new to both"
    if missing := [tag for tag in sensors[name].tags if not match_tag(tag, sources.samples.tags)]:
        why = f"the history does not hold {missing[0]}"
    elif unseen:
        with suppress(UserError):
            test = _compared(sensors, sources, _settings(champion, sources, [], {}), unseen[0])
            return _shown(test, name, clock.text(unseen[0]), champion.unit)
    return {"verdict": f"The two cannot be compared, since {why}.", "since": None, "table": None}


def _shown(test: Scoreboard, name: str, since: str, unit: str) -> dict[str, Any]:
    return {
        "verdict": _verdict(test.judged, name),
        "since": since,
        "table": asdict(score_table(test, unit)),
    }


def _compared(sensors: dict[str, Sensor], sources: Sources, settings: Settings, since: int) -> Scoreboard:
    # One result of 3.3 for 33 would drown any difference between the two.
    if sources.lab is None or not len(
        lab := sources.lab[(sources.lab.sampled >= since) & ~slips(sources.lab.values)]
    ):
        raise UserError(
            "The sensor in service has learned from all of this history. Wait for more lab results."
        )
    estimates = {}
    for name, sensor in sensors.items():
        tested = assess(sensor, sources.samples, sources.lab, since, settings)
        for label, rows in (name, tested.estimates), (f"{name}, with lab", tested.corrected):
            estimates[label] = sensor.cleaner.grid.on_rows(lab).means_of(rows.times, rows.estimate)
    return scoreboard(lab, estimates, sensor.profile)


def _verdict(test: Scoreboard, name: str) -> str:
    if len(test.measured) < FEWEST_TO_JUDGE:
        return f"Not proven: {len(test.measured)} lab results are too few to tell the two sensors apart."
    won = test.gain(f"{name}, with lab", "in service, with lab")
    amount = f"{abs(won.point):.0%} {'less' if won.point > 0 else 'more'} error with lab correction"
    if won.low > 0:
        return f"The {name} is better: it has {amount}."
    if won.high < 0:
        return f"Keep the sensor in service: the {name} has {amount}."
    return f"Not proven: the {name} has {amount}, which could be luck."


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
