"""Makes a sensor into a forecast, by fitting a `Forecaster` on its training rows."""

from dataclasses import replace

import numpy as np

from softgauge.clean.cleaner import RESOLUTION
from softgauge.clean.wiring import Wiring
from softgauge.core.arrays import Floats
from softgauge.fitting import PLENTY, thin
from softgauge.fitting.learning import Past
from softgauge.fitting.method import Learned
from softgauge.fitting.methods.auto import Auto
from softgauge.fitting.methods.baselines import Baseline
from softgauge.fitting.recipes import Recipe
from softgauge.fitting.training_set import TrainingSet
from softgauge.models.ahead.forecaster import MEMORY_STRIDES, Forecaster, blank_memory, came_true
from softgauge.models.ahead.regression import Hinges
from softgauge.models.ahead.trends import Course, Motion, Trends
from softgauge.models.trees import Trees, grow_trees
from softgauge.models.windows import padded, step_spans
from softgauge.sensor.sensor import Sensor

_MOST_COLUMNS = 12
"""The regressions' work grows with the cube of their inputs. Any others reach the mix through the blend."""
_MOST_ROWS = 100_000
_MOST_TREE_EXAMPLES = 12_000
_REHEARSED_STRIDES = 3000
"""These three bound the time and the memory."""
_TREE_OPTIONS = {
    "objective": "huber",
    "alpha": 1.5,
    "extra_trees": True,
    "num_iterations": 150,
    "learning_rate": 0.07,
    "num_leaves": 16,
    "max_depth": 8,
    "feature_fraction": 0.3,
    "min_data_in_leaf": 40,
    "lambda_l2": 20.0,
}
"""Changes are mostly noise, so the loss is robust and the splits are drawn at random."""


def for_meter(recipe: Recipe, wiring: Wiring) -> Recipe:
    """The recipe for a measured target's blend, which learns the change. With no meter, it is the same.

    Under `auto` it is only a ridge regression, since members that go on learning do better than any that are
    fitted once. Those may also find a use for a tag that it has none for.
    """
    if not wiring.meter:
        return recipe
    method = Baseline("ridge") if isinstance(recipe.method, Auto) else recipe.method
    selects_tags = recipe.selects_tags and len(wiring.inputs) > 1 + _MOST_COLUMNS
    return replace(recipe, method=method, selects_tags=selects_tags, warps_target=False)


def with_forecaster(sensor: Sensor, past: Past, training: TrainingSet, learned: Learned, seed: int) -> Sensor:
    """The sensor with a forecaster that has learned from the latest rows of the past.

    It is first fitted without their last third, and then run over that, as in service. This rehearsal gives
    its weights and its interval from errors on values that it had not seen.
    """
    horizon = past.dataset.horizon
    strongest = np.argsort(-sensor.influence.importance, kind="stable").tolist()
    barred = {sensor.cleaner.wiring.meter_column, *sensor.blend.ruled}
    columns = sorted([column for column in strongest if column not in barred][:_MOST_COLUMNS])
    trends = Trends(horizon, sensor.period, tuple(columns), 1.0, np.ones(1))
    course = _latest_course(sensor, past, min(MEMORY_STRIDES * trends.stride, _MOST_ROWS))
    if sensor.is_metered:
        course = _with_blend_held_out(course, sensor, training, learned)
    earlier, changes = came_true(course.times, course.series, trends)
    _, moves = trends.moves(*trends.history(trends.start(), course))
    trends = replace(trends, usual_change=_size(changes).item(), move_sizes=_size(moves))
    _, motion = trends.apply(trends.start(), course)

    def trees_on(count: int) -> Trees | None:
        """An estimate varies in its last digits with the division into blocks, which a tree would amplify."""
        if count < PLENTY or not sensor.is_metered:
            return None
        examples = thin(np.arange(count), _MOST_TREE_EXAMPLES)
        return _grown(motion[earlier[examples]], changes[examples], seed)

    split = len(course) - min(len(course) // 3, _REHEARSED_STRIDES * trends.stride)
    count = int(earlier.searchsorted(split - trends.rows_ahead))
    known = motion[earlier[:count]]
    hinges = Hinges.across(thin(motion.features, _MOST_TREE_EXAMPLES), seed)
    memory = blank_memory(trends, hinges)
    level = sensor.learner.intervals.level
    forecaster = Forecaster(trends, hinges, trees_on(count), motion.unrest.mean(), level, memory)
    memory = forecaster.regressed(memory, known, changes[:count])
    memory = forecaster.scored(memory, thin(np.abs(changes[:count]) / known.unrest, PLENTY // 5))
    trend_state, _ = trends.apply(trends.start(), course[:split])
    state, _ = forecaster.apply(
        replace(forecaster.start(), trends=trend_state, memory=memory), course[split:]
    )

    trained = (past.dataset.rows.times.item(0), course.times.item(-1)) if past.dataset.samples.timed else None
    forecaster = replace(forecaster, trees=trees_on(len(earlier)), memory=state.memory, trained=trained)
    # Until a stretch has lasted for a horizon, its unrest is a guess.
    influence = replace(sensor.influence, settling_rows=max(sensor.influence.settling_rows, trends.episode))
    return replace(sensor, forecaster=forecaster, influence=influence)


def _latest_course(sensor: Sensor, past: Past, most_rows: int) -> Course:
    """The course of the rows up to the last in which the plant ran."""
    rows = past.dataset.rows
    running_times = rows.times[(rows.running == 1) & (rows.times < past.before)]
    filled = past.filled(sensor.cleaner.wiring, running_times[-most_rows:].item(0))
    _, cleaned = sensor.cleaner.check(sensor.cleaner.start_checks(), filled)
    usable = ~sensor.bad_rows(cleaned, 0)[0]
    history, ends = padded(
        cleaned.inputs, cleaned.first | (cleaned.times == cleaned.times[0]), sensor.blend.window
    )
    estimates = sensor.blend.estimate(history, ends[usable])
    return sensor.course(cleaned[usable], history, ends[usable], estimates, past.dataset.horizon)


def _with_blend_held_out(course: Course, sensor: Sensor, training: TrainingSet, learned: Learned) -> Course:
    """The course with the blend's changes as if it had not trained on them, which would win it weight."""
    blend = sensor.blend
    held_out = blend.bounded(learned.estimates) @ blend.weights
    fitted = blend.estimate(training.history, training.ends[learned.held_out])
    difference = sensor.scaled_change(held_out) - sensor.scaled_change(fitted)
    in_rows = np.interp(course.times, training.times[learned.held_out], difference)
    return replace(course, by_blend=course.by_blend + in_rows)


def _size(values: Floats) -> Floats:
    """The root mean square along the first axis, and never zero."""
    return np.sqrt((values**2).sum(axis=0) / max(len(values), 1)) + RESOLUTION


def _grown(motion: Motion, changes: Floats, seed: int) -> Trees:
    """Trees for the change over the unrest, weighted as the regressions are."""
    fit = np.arange(len(changes)), _TREE_OPTIONS | {"seed": seed}
    weights = motion.unrest / motion.unrest.mean()
    return next(grow_trees(step_spans(1, 1), motion.features, changes / motion.unrest, weights, [fit]))
