"""What the correction knows of a row, and of a lab result: the mean of the rows that it was sampled from."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from softgauge.clean.scale import Scale
from softgauge.core.signals import Bools, Floats, Floats32, Ints
from softgauge.models.blend import hiding
from softgauge.models.formula import Formula
from softgauge.models.kernel import softened
from softgauge.models.windows import Spans, Window, rows_of


@dataclass(frozen=True)
class Clues:
    """Arrays are [rows], or [rows, columns]. Estimates are on the model's scale."""

    times: Ints
    run: Ints
    lags: Floats32
    """`run` and `lags` are as in `Points`."""
    off: Floats32
    """How far each input lay outside what training had seen, in its standard deviations."""
    blend: Floats
    """As from `Blend.with_leads`."""
    formula: Floats
    """The estimate before any result, and then its change for one spread of each of a formula's constants."""
    mode: Floats
    doubt: Floats
    """How far doubtful inputs could have moved the estimate."""

    def __len__(self) -> int:
        return len(self.times)

    @property
    def terms(self) -> Floats:
        """As in `Expert.term_sizes`."""
        return self.blend if self.formula.shape[1] == 1 else np.hstack([self.blend, self.formula[:, 1:]])

    def __getitem__(self, rows: slice | Ints | Bools) -> "Clues":
        return Clues(*(getattr(self, name)[rows] for name in _COLUMNS))

    @classmethod
    def joined(cls, parts: Sequence["Clues"]) -> "Clues":
        return cls(*(np.concatenate([getattr(each, name) for each in parts]) for name in _COLUMNS))

    def mean(self) -> "Clues":
        """One row, midway in time, in the mode that most of these were in."""
        if len(self) == 1:
            return self[np.arange(1)]
        return Clues(
            times=self.times[:1] + (self.times[-1] - self.times[0]) // 2,
            run=self.run[-1:].copy(),
            lags=self.lags.mean(axis=0, dtype=float, keepdims=True).astype(np.float32),
            off=self.off.mean(axis=0, keepdims=True),
            blend=self.blend.mean(axis=0, keepdims=True),
            formula=self.formula.mean(axis=0, keepdims=True),
            mode=np.array([commonest(self.mode)]),
            doubt=self.doubt.mean(keepdims=True),
        )


_COLUMNS = [field.name for field in fields(Clues)]


def commonest(values: Floats | Floats32) -> float:
    found, counts = np.unique(values, return_counts=True)
    return float(found[counts.argmax()])


@dataclass(frozen=True)
class Reader:
    """Reads clues from a history of scaled inputs."""

    spans: Spans
    standard: Scale
    """From scaled inputs to z-scores."""
    formula: Formula | None
    mean: float
    """Of the scaled target. It stands in where there is no formula."""
    reach: float
    """How far from `mean` the formula may go, should it divide by a tag that has failed."""
    mode: int | None
    """The input that names the operating mode."""
    ruled: tuple[int, ...] = ()
    """As in `Blend`. No result may give these inputs a gain of their own, so they are not read."""

    def with_blend(self, clues: Clues, blend: Floats) -> Clues:
        return replace(clues, blend=blend, formula=self.before_results(clues.formula, blend))

    def before_results(self, formula: Floats, blend: Floats) -> Floats:
        """The clue `formula`. Under rules, their equation is what is known before any result."""
        return blend[:, -1:] if self.ruled else formula

    def read(self, history: Floats32 | Window, ends: Ints, times: Ints) -> Clues:
        """The clues that the inputs alone give. `run`, `off`, `blend` and `doubt` are left at zero."""
        lags, formula, mode = self.of_inputs(history, ends, True)
        off, none = np.zeros((len(ends), len(self.standard.span)), np.float32), np.zeros(len(ends))
        return Clues(times, 0 * times, lags, off, none[:, None], formula, mode, none)

    def of_inputs(
        self, history: Floats32 | Window, ends: Ints, with_lags: bool
    ) -> tuple[Floats32, Floats, Floats]:
        """The clues `lags`, `formula` and `mode`."""
        offsets, factors = self._to_scores
        if with_lags:
            lags = self.spans.means(hiding(history, self.ruled), ends)
            lags -= offsets
            lags = softened(np.multiply(lags, factors, out=lags))
        else:
            lags = np.broadcast_to(np.float32(0), (len(ends), offsets.size))
        if self.formula:
            middle = self.mean * np.eye(1, 1 + len(self.formula.constants))
            formula = np.clip(
                self.formula.with_slopes(self.formula.spans.means(history, ends)),
                middle - self.reach,
                middle + self.reach,
            )
        else:
            formula = np.zeros((len(ends), 1)) + self.mean
        mode = np.zeros(len(ends)) if self.mode is None else rows_of(history)[ends, self.mode].astype(float)
        return lags, formula, mode

    @cached_property
    def _to_scores(self) -> tuple[Floats32, Floats32]:
        both = np.tile([self.standard.offset, 1 / self.standard.span], len(self.spans)).astype(np.float32)
        return both[:1], both[1:]
