"""A sensor in service as a pure function of samples and events, so that a replay restores its state."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from importlib.metadata import version
from typing import Annotated

import numpy as np

from softgauge.core.samples import Block, LabResults, find_tag, match_tag
from softgauge.core.storage import stored_as
from softgauge.core.times import LONG_AGO, NEVER
from softgauge.correction.features import Observation
from softgauge.correction.learner import HELD_RESULTS
from softgauge.correction.outcomes import Outcome
from softgauge.history.reading import History
from softgauge.history.schema import Event
from softgauge.live.config import Setup
from softgauge.plant.calculator import Calculator, CalculatorState, dry_tonnage
from softgauge.plant.outputs import OutputRows
from softgauge.sensor.estimates import Estimates
from softgauge.sensor.sensor import Sensor, State

REPLAYED_SAMPLES = 50_000
"""How far back a replay starts without a snapshot: about three days of 5 s scans, which take seconds."""
_RELEASE = version("softgauge")


@dataclass(frozen=True)
class EstimatorState:
    """All that the samples and events so far have left behind. A snapshot stores it."""

    sensor: Annotated[State, stored_as("state")]
    tonnage: CalculatorState | None
    last_event: int
    """The id of the last event that was applied."""

    @property
    def last_sample(self) -> int:
        """The time of the last sample, or `LONG_AGO`."""
        time = self.sensor.cleaner.grid.last_sample
        return LONG_AGO if time is None else time

    @property
    def doubted(self) -> set[int]:
        """The sampling times of the results that an operator could confirm."""
        correction = self.sensor.correction
        screening = correction.journal.screening
        suspects: tuple[int, ...] = ()
        if screening.doubt and screening.rejecting and screening.rejecting.gross_run:
            suspects = screening.rejecting.rejected[-screening.rejecting.gross_run.count :]
        return {*correction.rejected, *suspects}


@dataclass(frozen=True)
class Estimator:
    """A sensor with its tonnage calculation, which reads samples with a history's columns."""

    id: str
    """The sensor's id."""
    sensor: Sensor
    tonnage: Calculator | None
    tags: tuple[str, ...]
    """The tag of each column of a sample: every one that this sensor or an earlier one has needed."""
    columns: list[int]
    """The columns of the sensor's own tags, then of any flow for tonnage, then of its outputs' tags."""

    @classmethod
    def of(cls, setup: Setup, id: str, sensor: Sensor, stored_tags: Sequence[str]) -> "Estimator":
        """The estimator for a history that has `stored_tags`. Tags that it lacks are added after those."""
        settings = setup.settings
        needed = setup.tags_of(sensor)
        tags = list(stored_tags)
        for tag in needed:
            if match_tag(tag, tags) is None:
                tags.append(tag)
        columns = [tags.index(find_tag(tag, tags)) for tag in needed]
        sensor = sensor.limited_to(settings.max_correction)
        output = settings.tonnage and dry_tonnage(settings.tonnage)
        tonnage = Calculator.of(output, {output.leader: sensor}) if output else None
        return cls(id, sensor, tonnage, tuple(tags), columns)

    @property
    def snapshot_key(self) -> str:
        """A snapshot is used only by the release, sensor, flow tag and row times that made it."""
        return json.dumps([_RELEASE, self.id, self.columns, self.sensor.cleaner.grid.origin])

    def step(
        self, state: EstimatorState, block: Block
    ) -> tuple[EstimatorState, Estimates, OutputRows | None]:
        """The state after these samples, and the estimates and any dry t/h of the rows that they complete."""
        inputs, others = np.hsplit(block.values.take(self.columns, axis=1), [len(self.sensor.tags)])
        sensor_state, estimates = self.sensor.run(state.sensor, Block(block.times, inputs))
        tonnage_state = dry_tph = None
        if self.tonnage and state.tonnage:
            flow = Block(block.times, others[:, :1])
            density = {self.tonnage.output.leader: estimates}
            tonnage_state, dry_tph = self.tonnage.step(state.tonnage, flow, density, estimates.flags)
        return EstimatorState(sensor_state, tonnage_state, state.last_event), estimates, dry_tph

    def apply(self, before: EstimatorState, event: Event) -> EstimatorState:
        """The state after an event. A correction both withdraws a result and brings a new one."""
        state = before.sensor
        if event.replaces is not None:
            state = self.sensor.withdraw(state, event.replaces)
        if event.value is not None and event.available is not None:
            result = LabResults.of([event.time], [event.value], event.available, spans=event.span)
            state = self.sensor.receive(state, result)
        if event.kind == "confirmation":
            state = self.sensor.confirm(state, event.time)
        if event.kind == "maintenance":
            state = self.sensor.maintain(state, event.time)
        return EstimatorState(state, before.tonnage, event.id)

    def replay(self, history: History, state: EstimatorState | None) -> tuple[EstimatorState, list[Outcome]]:
        """Go through the stored samples and events that follow `state`, in their order of arrival.

        Without a state, it is rebuilt from the history alone. With the new state come the outcomes of the
        lab results on the way.
        """
        if state is None:
            state, since, events = self._fresh_start(history)
        else:
            since = state.last_sample
            events = history.events_since(since - 1, state.last_event)
        outcomes: list[Outcome] = []
        for event in *events, None:
            until = event.after if event else NEVER
            for block in history.samples(max(since, state.last_sample), until, len(self.tags)):
                state, estimates, _ = self.step(state, block)
                outcomes += estimates.outcomes
            if event:
                state = self.apply(state, event)
        return replace(state, last_event=history.last_id("events")), outcomes

    def _fresh_start(self, history: History) -> tuple[EstimatorState, int, list[Event]]:
        """A state that has relearned every stored observation, and the time and events to replay from.

        Where recent results have no observation, as after an upgrade or a swap, the time is before those.
        """
        sensor = self.sensor
        observations = history.observations(self.id)
        state = reduce(sensor.maintain, history.maintenance(sensor), sensor.start())
        relearned = sensor.correction.relearn(state.correction, list(observations.values()))
        state = replace(state, correction=relearned)

        labs = history.labs()
        trained_until = sensor.learner.trained[1] if sensor.learner.trained else LONG_AGO
        window = max(sensor.blend.window, sensor.correction.extractor.spans.window) * sensor.period
        since = history.sample_time(REPLAYED_SAMPLES)
        for lab in labs[-2 * HELD_RESULTS :]:
            learnable = lab.estimate is not None and history.sample_before(lab.sampled) > LONG_AGO
            if learnable and lab.id not in observations and lab.sampled > trained_until:
                since = min(since, lab.sampled - lab.span - sensor.correction.lab_window - 2 * window)

        unlearned = {lab.id for lab in labs} - observations.keys()
        events = [event for event in history.events_since(since - 1) if event.lab in unlearned]
        first_sample = history.sample_after(since)
        if first_sample < NEVER:
            state = _in_running_plant(sensor, state, first_sample, observations.values())
        return EstimatorState(state, self.tonnage.start() if self.tonnage else None, 0), since, events


def _in_running_plant(sensor: Sensor, state: State, first: int, observations: Iterable[Observation]) -> State:
    """The state from which to replay the sample at `first`.

    If an observation shows that the plant was already running then, the replay goes on with that run. It
    would otherwise take its own start for a start of the plant.
    """
    grid = sensor.cleaner.grid
    row = grid.row_number(np.array(first)).item()
    time = grid.origin + row * grid.period
    later = (observation.features for observation in observations if observation.features.times[0] >= time)
    run_began = min((features.run.item() for features in later), default=time)
    if run_began >= time:
        return state
    cleaner = replace(state.cleaner, grid=replace(state.cleaner.grid, last_row=row - 1))
    return replace(state, cleaner=cleaner, age=(time - run_began) // grid.period, run_began=run_began)
