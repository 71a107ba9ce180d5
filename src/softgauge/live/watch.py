"""Warnings in service. One stands from when it is raised until it has both cleared and been acknowledged."""

from operator import attrgetter

import numpy as np

from softgauge.history.recorder import Recorder
from softgauge.history.schema import EstimateRow, WarningRecord
from softgauge.history.warnings import latest_warnings, unacknowledged_warnings
from softgauge.limits import OUTWARD, Distribution, Limits, limit_text, risk_columns, risks_of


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
        self._latest = {warning.side: warning for warning in latest_warnings(self.recorder.history)}

    @property
    def standing(self) -> list[WarningRecord]:
        """Each limit's latest warning, if that stands, in the order of raising. This needs no lock."""
        latest = sorted(self._latest.values(), key=attrgetter("raised"))
        return [warning for warning in latest if warning.cleared is None or warning.acknowledged is None]

    def judge(self, rows: list[EstimateRow], limits: Limits) -> list[EstimateRow]:
        """New rows with their risks filled in. What they raise or clear waits for the next commit."""
        raised = [warning.side for warning in self.standing if warning.cleared is None]
        if not (rows and (limits.by_side or raised)):
            return rows
        numbers = np.array([(row.estimate, row.lower_90, row.upper_90) for row in rows], float)
        risks = risks_of(Distribution(*numbers.T), limits, raised)
        for side in OUTWARD:
            # The warning of a limit that is no longer set clears at once.
            warns = risks[side].warning if side in risks else np.zeros(len(rows), bool)
            for change in np.flatnonzero(np.diff(warns, prepend=side in raised)):
                if warns[change]:
                    warning = WarningRecord(side, rows[change].time, limits.by_side[side])
                    self.recorder.log.warning(f"It may go {limit_text(side, warning.limit)}.")
                else:
                    warning = self._latest[side]._replace(cleared=rows[change].time)
                self._latest[side] = warning
                self.recorder.add_warning(warning)
        for name, column in risk_columns(risks).items():
            values = np.where(np.isnan(column), np.array(None), column).tolist()
            rows = [row._replace(**{name: value}) for row, value in zip(rows, values, strict=True)]
        return rows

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
