"""A soft sensor as a scikit-learn regressor."""

from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pandas.api.types import is_datetime64_any_dtype
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d, validate_data

from softgauge.api import Sensor
from softgauge.core.arrays import Floats, Ints
from softgauge.core.errors import UserError
from softgauge.core.samples import Block, Samples, match_tag
from softgauge.core.times import MINUTE, ORIGIN
from softgauge.fitting.settings import make_settings
from softgauge.historian.options import ReadOptions
from softgauge.historian.read import Sources
from softgauge.jobs.fit import fit_in_memory


class SoftSensorRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Fits as `softgauge.fit` does, and writes no files. The fitted sensor is `sensor_`.

    Rows are consecutive scans, unless X is a frame with times in its index or in a column.
    X may have gaps, and y is NaN on rows without a measurement.
    `options` holds any other keys of the TOML file, such as `running` or `derived`.
    """

    def __init__(
        self,
        recipe: str = "auto",
        *,
        budget: str = "normal",
        seed: int = 0,
        workers: int | None = None,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.recipe = recipe
        self.budget = budget
        self.seed = seed
        self.workers = workers
        self.options = options

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit on X [rows, tags] and y [rows]. Rows without times are taken to be a minute apart."""
        values, index = self._read(X, reset=True)
        measured = column_or_1d(y, dtype=np.float64, warn=True)
        check_consistent_length(values, measured)
        name = getattr(y, "name", None)
        target = name if isinstance(name, str) else "target"
        if match_tag(target, self._tags):
            raise UserError(
                f"X holds the target {target!r}, which is unknown in service.", "Drop that column."
            )
        given = self.get_params(deep=False)
        settings = make_settings(None, (given.pop("options") or {}) | given | {"target": target})
        block = _in_time_order(_times(index, len(values), MINUTE), np.column_stack([values, measured]))
        utc = index is not None and index.tz is not None
        samples = Samples(block, (*self._tags, target), utc, timed=index is not None)
        self.sensor_ = Sensor.of(fit_in_memory(Sources(samples, ReadOptions()), settings))
        self._timed = samples.timed
        return self

    def predict(self, X: ArrayLike) -> Floats:
        """One estimate for each row, from that row and the earlier ones in X.

        A row of bad quality repeats the last estimate, or gives the training mean if there is none yet.
        """
        check_is_fitted(self, "sensor_")
        values, index = self._read(X, reset=False)
        times = _times(index if self._timed else None, len(values), self.sensor_.period)
        estimates = self.sensor_.replay(Samples(_in_time_order(times, values), self._tags))
        held = pd.Series(estimates.estimate).ffill().fillna(self.sensor_.profile.mean).to_numpy()
        return held[estimates.times.searchsorted(times)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @property
    def _tags(self) -> tuple[str, ...]:
        return tuple(getattr(self, "feature_names_in_", (f"x{n}" for n in range(self.n_features_in_))))

    def _read(self, X: ArrayLike, reset: bool) -> tuple[Floats, pd.DatetimeIndex | None]:
        """The values [rows, tags], and the rows' times if X has any."""
        index = None
        if isinstance(X, pd.DataFrame):
            time_columns = [name for name, dtype in X.dtypes.items() if is_datetime64_any_dtype(dtype)]
            frame = X.set_index(time_columns[0]) if time_columns else X
            if isinstance(frame.index, pd.DatetimeIndex):
                index = frame.index
            X = frame
        return validate_data(self, X, reset=reset, dtype=np.float64, ensure_all_finite=False), index


def _times(index: pd.DatetimeIndex | None, rows: int, period: int) -> Ints:
    """The index in nanoseconds or, without one, rows that are a `period` apart."""
    if index is None:
        return ORIGIN + period * np.arange(rows)
    if index.hasnans:
        raise UserError(f"Row {index.isna().argmax()} of X has no time.", "Give it one, or drop the row.")
    return index.as_unit("ns").asi8


def _in_time_order(times: Ints, values: Floats) -> Block:
    """Rows that share a time become one, with each tag's last entry."""
    rows = pd.DataFrame(np.where(np.isinf(values), np.inf, values)).groupby(times).last()
    return Block(rows.index.to_numpy(), rows.to_numpy(copy=True))
