"""A sensor in service as a pure function of samples and events, and its drift alarm."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from importlib.metadata import version

import numpy as np

from softgauge.core.labs import LabResults
from softgauge.core.signals import Block, Ints
from softgauge.core.times import LONG_AGO, NEVER
from softgauge.correction.correction import Outcome
from softgauge.correction.features import Observation
from softgauge.correction.learner import WINDOW
from softgauge.history.reader import Event, History
from softgauge.sensor.drift import Drift, find_drift
from softgauge.sensor.estimates import Estimates
from softgauge.sensor.sensor import Sensor, State
from softgauge.sensor.weigher import Weigher, WeigherState
from softgauge.tonnage import Rates

REBUILT_SAMPLES = 50_000
"""How far back a replay starts when there is no snapshot to start from."""
_RELEASE = version("softgauge")
_DRIFT_RESULTS = 200


@dataclass(frozen=True)
class Position:
    """All that the samples and events so far have left behind."""

    state: State
    weigher: WeigherState | None
    last_event: int
    acknowledged: int = LONG_AGO
    """When the drift alarm was last acknowledged, on the rows' clock. Its test starts afresh from then."""

    @property
    def last_sample(self) -> int:
        time = self.state.cleaner.grid.last_sample
        return LONG_AGO if time is None else time

    @property
    def doubted(self) -> set[int]:
        """The sampling times of the results that wait for an operator's word."""
        correction = self.state.correction
        screening = correction.journal.screening
        suspects: tuple[int, ...] = ()
        if screening.doubt and screening.rejecting and screening.rejecting.gross_run:
            suspects = screening.rejecting.rejected[-screening.rejecting.gross_run.count :]
        return {*correction.rejected, *suspects}


@dataclass(frozen=True)
class Estimator:
    id: str
    sensor: Sensor
    weigher: Weigher | None
    tags: tuple[str, ...]
    """The columns of a block: every tag that this sensor or an earlier one has needed."""
    columns: list[int]
    """Where the sensor's tags are in a block, and then the flow."""

    @property
    def key(self) -> str:
        """A snapshot is used only by the release, sensor, flow tag and row times that made it."""
        return json.dumps([_RELEASE, self.id, self.columns, self.sensor.cleaner.grid.origin])

    @cached_property
    def states(self) -> dict[str, tuple[str, ...]]:
        """Of each of `tags`, as from `Origin.states_of`."""
        return {tag: self.sensor.origin.states_of(tag) for tag in self.tags}

    @cached_property
    def _columns(self) -> Ints:
        return np.array(self.columns)

    @property
    def doubt(self) -> str | None:
        return doubt(self.sensor)

    def start(self) -> Position:
        weigher = self.weigher.start() if self.weigher else None
        return Position(self.sensor.start(), weigher, 0)

    def step(self, position: Position, block: Block) -> tuple[Position, Estimates, Rates]:
        """The estimates and the dry t/h of the rows that `block` completes."""
        values, count = block.values.take(self._columns, axis=1), len(self.sensor.tags)
        state, estimates = self.sensor.run(position.state, Block(block.times, values[:, :count]))
        if self.weigher and position.weigher:
            flow = Block(block.times, values[:, count:])
            weighed, rates = self.weigher.step(position.weigher, flow, estimates)
        else:
            weighed, rates = None, Rates.unknown(len(estimates))
        return replace(position, state=state, weigher=weighed), estimates, rates

    def apply(self, position: Position, event: Event) -> Position:
        state = position.state
        if event.replaces is not None:
            state = self.sensor.withdraw(state, event.replaces)
        if event.value is not None and event.available is not None:
            result = LabResults.of([event.time], [event.value], event.available, spans=event.span)
            state = self.sensor.receive(state, result)
        if event.kind == "confirmation":
            state = self.sensor.confirm(state, event.time)
        if event.kind == "maintenance":
            state = self.sensor.maintain(state, event.time)
        if event.kind == "acknowledgement":
            position = replace(position, acknowledged=event.time)
        return replace(position, state=state, last_event=event.id)

    def caught_up(
        self, history: History, position: Position | None, outcomes: list[Outcome] | None = None
    ) -> Position:
        """After all the stored samples and events that follow `position`, in their order of arrival.

        What became of the lab results on the way is added to `outcomes`.
        """
        if position is None:
            position, since, events = self._relearned(history)
        else:
            since = position.last_sample
            events = history.events_to_replay(position.last_event, since)
        for event in [*events, None]:
            for block in history.samples(max(since, position.last_sample), event.after if event else NEVER):
                position, estimates, _ = self.step(position, self._widened(block))
                if outcomes is not None:
                    outcomes += estimates.outcomes
            position = self.apply(position, event) if event else position
        return replace(position, last_event=history.last_id("events"))

    def _relearned(self, history: History) -> tuple[Position, int, list[Event]]:
        """A start that holds every stored observation, and the time and events from which to replay the rest.

        Where the latest results have none, as after an upgrade or a swap, that reaches back to them.
        """
        sensor, observations, standing = self.sensor, history.observations(self.id), history.labs()
        state = reduce(sensor.maintain, history.maintenance(sensor), sensor.start())
        state = replace(
            state, correction=reduce(sensor.correction.relearn, observations.values(), state.correction)
        )
        trained = sensor.learner.trained[1] if sensor.learner.trained else LONG_AGO
        reach = max(sensor.blend.window, sensor.correction.extractor.spans.window) * sensor.period
        unlearned = [
            lab.sampled - lab.span - sensor.correction.lab_window - 2 * reach
            for lab in standing[-2 * WINDOW :]
            if lab.id not in observations
            and lab.sampled > trained
            and lab.estimate is not None
            and history.sample_before(lab.sampled) > LONG_AGO
        ]
        since = min([history.sample_time(REBUILT_SAMPLES), *unlearned])
        wanted = {lab.id for lab in standing} - observations.keys()
        events = [each for each in history.events_to_replay(0, since) if each.lab in wanted]
        if block := next(history.samples(since), None):
            state = _in_its_run(sensor, state, int(block.times[0]), observations.values())
        acknowledgement = history.last_acknowledgement()
        acknowledged = acknowledgement.time if acknowledgement else LONG_AGO
        return replace(self.start(), state=state, acknowledged=acknowledged), since, events

    def _widened(self, block: Block) -> Block:
        unrecorded = np.full((len(block), len(self.tags) - block.values.shape[1]), np.nan)
        return Block(block.times, np.hstack([block.values, unrecorded]))


def _in_its_run(sensor: Sensor, state: State, first: int, observations: Iterable[Observation]) -> State:
    """The state from which to replay the sample at `first`.

    If an observation shows that the plant was already running then, the replay goes on with that run.
    """
    grid = sensor.cleaner.grid
    row = grid.row_number(np.array(first)).item()
    time = grid.origin + row * grid.period
    later = (observation.features for observation in observations if observation.features.times[0] >= time)
    began = min((features.run.item() for features in later), default=time)
    if began >= time:
        return state
    cleaner = replace(state.cleaner, grid=replace(state.cleaner.grid, last_row=row - 1))
    return replace(state, cleaner=cleaner, age=(time - began) // grid.period)


def doubt(sensor: Sensor) -> str | None:
    """The fit's verdict, unless it found skill."""
    return None if sensor.verdict.grade == "skill" else sensor.verdict.text


def drift_in_service(sensor: Sensor, history: History, position: Position) -> Drift | None:
    """From the results that count, since the last swap, maintenance or acknowledgement."""
    changes = (event.time for event in history.changes() if event.kind in ("swap", "maintenance"))
    since = max([position.acknowledged, *(time for time in changes if time <= position.last_sample)])
    sampled, values, uncorrected = [], [], []
    for lab in reversed(history.compared_labs(since, _DRIFT_RESULTS)):
        time = sensor.cleaner.grid.result_time(np.array(lab.sampled)).item()
        if lab.status == "applied" and (row := history.mean_row(time, lab.span)):
            sampled.append(lab.sampled)
            values.append(lab.value)
            uncorrected.append(row[-1])
    return find_drift(sensor, np.array(sampled), np.array(values), np.array(uncorrected))
