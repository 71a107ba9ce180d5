"""From samples and settings to a sensor. The steps of a fit, in order:

1. `recipes.recipe_for` turns the `Settings` into a cleaning, a split and a `Method`.
2. `data.dataset.make_dataset` picks the rows and results, and sets the test period apart.
3. `data.survey.survey_tags` chooses the inputs.
4. `learning.build_training_set` cleans the rows, and pairs each result with its window of them.
5. `learning.learn` runs the method, one of `methods`, which gives members and their held-out estimates.
6. `assembly.assemble` makes a `Sensor` of them, and calibrates its lab correction and intervals.

`assessment` takes these steps, and tests the sensor. This module has the sizes that several steps share.
"""

from typing import Any, TypeVar

from numpy.typing import NDArray

Array = TypeVar("Array", bound=NDArray[Any])

FEWEST_TO_SPLIT = 8
"""The fewest results that can be divided into a training period and a test period."""
FEW_RESULTS = 20
"""With fewer results than this, a choice between lags, scales or regressions would be made by chance."""
PLENTY = 500
"""With this many examples, a part of them shows how a model errs about as well as all do."""
SAMPLE_SIZE = 2000
"""The examples or rows that a screening step looks at. They give a correlation to about 0.02."""
CHECKED_ROWS = 20_000
"""The consecutive rows that a check of a tag's waveform looks at, which bounds its time."""
MOST_CELLS = 3_000_000
"""The largest table of examples by features that a search builds, which bounds its time and memory."""
MOST_STATES = 12
"""A tag with no more distinct values than this is a state or a selector, and not a measurement."""
NEARLY_ALL = 0.9
"""The share that counts as "always" in plant data, where every pattern has exceptions."""
LEAST_VARIANCE = 1e-6
"""A floor for the variance of a scaled value. Single precision cannot tell less from none."""
EPSILON = 1e-12
"""Added to a divisor on the scale of scaled values, so that a perfect fit does not divide by zero."""


def thin(items: Array, most: int) -> Array:
    """Every n-th item along the first axis, with n such that at most `most` are left."""
    return items[:: 1 + len(items) // most]  # type: ignore[return-value]
