"""Warnings in service. One stands from when it is raised until it has both cleared and been acknowledged."""

from collections.abc import Mapping
from operator import attrgetter

import numpy as np

from softgauge.core.arrays import Bools, Ints
from softgauge.history.recorder import Recorder
from softgauge.history.schema import EstimateRow, WarningRecord
from softgauge.history.warnings import latest_warnings, unacknowledged_warnings
from softgauge.limits import OUTWARD, Distribution, Limits, Risk, Side, risk_columns, risks_of


class Watch:
    """The warnings of one history. Use it under the lock of that history's writer.

    Its state is the stored warnings, which are committed with the rows that caused them. So no restart, swap
    or replay of the samples raises one twice, or loses one.
    """

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.reload()

    def reload(self) -> None:
        """Go on from the warnings on disk."""
        self._latest = {(old.output, old.side): old for old in latest_warnings(self.recorder.history)}

    @property
    def standing(self) -> list[WarningRecord]:
        """Each limit's latest warning, if that stands, in the order of raising. This needs no lock."""
        latest = sorted(self._latest.values(), key=attrgetter("raised"))
        return [warning for warning in latest if warning.cleared is None or warning.acknowledged is None]

    def judge(self, times: Ints, rows: Distribution, limits: Limits, output: str = "") -> dict[Side, Risk]:
        """The risks of an output's new rows. What they raise or clear waits for the next commit."""
        if not len(times):
            return {}
        raised = [old.side for old in self.standing if old.output == output and old.cleared is None]
        risks = risks_of(rows, limits, raised)
        for side in OUTWARD:
            # The warning of a limit that is no longer set clears at once.
            warns = risks[side].warning if side in risks else np.zeros(len(times), bool)
            for row in _changes(warns, side in raised):
                if warns[row]:
                    warning = WarningRecord(output, side, times.item(row), limits.by_side[side])
                    self.recorder.log.warning(f"Limit warning: {warning.text}.")
                else:
                    warning = self._latest[output, side]._replace(cleared=times.item(row))
                self._latest[output, side] = warning
                self.recorder.add_warning(warning)
        return risks

    def acknowledge(self, until: int, now: int, who: str, note: str) -> list[WarningRecord]:
        """Acknowledge the warnings raised up to `until`, and return them. Raises `NotStored`."""
        self.recorder.commit()
        seen = [
            warning._replace(acknowledged=now, who=who, note=note)
            for warning in unacknowledged_warnings(self.recorder.history, until)
        ]
        self.recorder.commit(warnings=seen)
        self.reload()
        return seen


def with_risks(rows: list[EstimateRow], risks: Mapping[Side, Risk]) -> list[EstimateRow]:
    """The rows with their probabilities and warnings, and None for NaN."""
    for name, column in risk_columns(risks).items():
        values = np.where(np.isnan(column), np.array(None), column).tolist()
        rows = [row._replace(**{name: value}) for row, value in zip(rows, values, strict=True)]
    return rows


def _changes(flags: Bools, before: bool) -> Ints:
    """The rows in which the flag differs from that of the row before."""
    return np.flatnonzero(np.diff(flags, prepend=before))
