import numpy as np
import pandas as pd
import pytest

from softgauge.core.runs import latest, run_length, runs_beyond


@pytest.mark.parametrize("share", [0, 0.01, 0.1, 0.9])
@pytest.mark.parametrize("order", "CF")
def test_scans_continue_from_before_however_many_flags_are_set(share, order):
    random = np.random.default_rng(0)
    values, flags = random.random((3000, 4)), np.array(random.random((3000, 4)) < share, order=order)
    flags[:2, 1:3] = flags[-2:, :2] = True
    before = np.arange(1, 5)
    held = pd.DataFrame(np.vstack([before, np.where(flags, np.nan, values)])).ffill()[1:]
    np.testing.assert_array_equal(latest(values, ~flags, before), held)
    lengths = [before]
    for row in flags:
        lengths.append((lengths[-1] + 1) * row)
    np.testing.assert_array_equal(run_length(flags, before), lengths[1:])


@pytest.mark.parametrize("rows", [1, 15, 16, 200])
@pytest.mark.parametrize("least", [3, 8, 12])
def test_long_runs_are_those_whose_length_is_beyond_the_limit(rows, least):
    random = np.random.default_rng(rows)
    flags = random.random((rows, 400)) < np.linspace(0, 1, 400)
    before, limits = random.integers(0, 15, 400), random.integers(least, 15, 400)
    beyond, last = runs_beyond(flags, before, limits)
    np.testing.assert_array_equal(beyond, run_length(flags, before) > limits)
    np.testing.assert_array_equal(last, run_length(flags, before)[-1])
