"""A low and a high limit on any output: the probability of being beyond each, and the warning that follows.

An output's distribution is known by its estimate and its 90% interval, whatever level the user's own interval
has. On each side of the estimate it is Student's t, scaled to reach that edge, so a skew carries over.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from pydantic import model_validator

from softgauge.core.arrays import Bools, Floats, forward_fill, true_runs
from softgauge.core.settings import Options, option, validated
from softgauge.core.text import counted

Side = Literal["low", "high"]
OUTWARD: dict[Side, int] = {"low": -1, "high": 1}
"""The sign of a step that goes beyond each limit."""
RISK_COLUMNS: dict[str, Side] = {
    f"{side}_{name}": side for side in OUTWARD for name in ("probability", "warning")
}
"""Each column of `risk_columns`, with the limit that it needs."""

_FREEDOM = 4
"""The t distribution's degrees of freedom."""
_WARN_AT = 0.3
"""Warning at this probability pays where a missed crossing costs about three times as much as acting."""
_DEADBAND = 0.25
"""As a share of the 90% interval's width. That is about one usual error, so noise alone clears no warning."""


class Limits(Options):
    """The range that an output should stay in, and when to warn that it may not."""

    low: float | None = option(None, "NUMBER", "Give the probability of being below this, and warn of it.")
    high: float | None = option(None, "NUMBER", "Give the probability of being above this, and warn of it.")
    warn_at: float | None = option(None, "SHARE", f"Warn from this probability on ({_WARN_AT}).", gt=0, lt=1)
    deadband: float | None = option(
        None, "NUMBER", "How far the estimate must come back to clear a warning (about its error).", ge=0
    )

    @model_validator(mode="after")
    def _low_first(self) -> Self:
        if self.low is not None and self.high is not None and self.low >= self.high:
            raise ValueError(f"The low limit, {self.low:g}, must be below the high limit, {self.high:g}")
        return self

    @property
    def by_side(self) -> dict[Side, float]:
        """The limits that are set."""
        return {side: getattr(self, side) for side in OUTWARD if getattr(self, side) is not None}

    @property
    def warning_probability(self) -> float:
        return self.warn_at or _WARN_AT


def limits_in(*tables: Mapping[str, Any] | Options) -> Limits:
    """The limits among other settings, such as a sensor's. What a later table gives replaces an earlier's."""
    given = [(key, value) for table in tables for key, value in dict(table).items() if value is not None]
    return validated(Limits, {key: value for key, value in given if key in Limits.model_fields})


def limit_text(side: Side, limit: float) -> str:
    """What lies beyond a limit, in words, such as "above 45"."""
    return f"{'above' if side == 'high' else 'below'} {limit:.12g}"


@dataclass(frozen=True)
class Distribution:
    """An output's estimate and the edges of its 90% interval. Arrays are [rows], and NaN in a bad row."""

    estimate: Floats
    lower: Floats
    upper: Floats

    def beyond(self, side: Side, limit: float | Floats) -> Floats:
        """The probability [rows] that the output is below a low limit, or above a high one."""
        from scipy.special import stdtr, stdtrit  # `--help` loads this module.

        excess = OUTWARD[side] * (self.estimate - limit)
        edge = np.where(limit > self.estimate, self.upper, self.lower)
        scale = np.abs(edge - self.estimate) / stdtrit(_FREEDOM, 0.95)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(scale == 0, excess > 0, stdtr(_FREEDOM, excess / scale))

    def deadband(self, limits: Limits) -> float | Floats:
        """The deadband in the output's unit: the stated one, or else one for each row."""
        return _DEADBAND * (self.upper - self.lower) if limits.deadband is None else limits.deadband


@dataclass(frozen=True)
class Risk:
    """How an output stands to one limit. Arrays are [rows]."""

    probability: Floats
    """Of being beyond the limit. NaN in a bad row."""
    warning: Bools


def risks_of(output: Distribution, limits: Limits, raised: Collection[Side] = ()) -> dict[Side, Risk]:
    """The risk on each side that has a limit. `raised` has the sides that had a warning in the row before.

    A warning comes at the stated probability. It goes once the estimate is a deadband inside of where it
    would raise one. A bad row does neither, and any division into blocks gives the same warnings.
    """
    threshold = limits.warning_probability
    risks = {}
    for side, limit in limits.by_side.items():
        probability = output.beyond(side, limit)
        clear = output.beyond(side, limit - OUTWARD[side] * output.deadband(limits)) < threshold
        risks[side] = Risk(probability, latched(probability >= threshold, clear, side in raised))
    return risks


def warning_notes(risks: Mapping[Side, Risk], limits: Limits) -> list[str]:
    """A sentence on the warnings of each limit."""
    return [
        f"{counted(len(true_runs(risk.warning)), 'warning')} of going "
        f"{limit_text(side, limits.by_side[side])}, in {risk.warning.mean():.1%} of the rows."
        for side, risk in risks.items()
    ]


def latched(sets: Bools, resets: Bools, before: bool = False) -> Bools:
    """A set-reset latch down the rows [rows], in which setting wins."""
    return forward_fill(sets[:, None], (sets | resets)[:, None], before)[:, 0]


def risk_columns(risks: Mapping[Side, Risk]) -> dict[str, Floats | Bools]:
    """The columns that users get, such as `high_probability` and `high_warning`."""
    return {f"{side}_{name}": column for side, risk in risks.items() for name, column in vars(risk).items()}
