"""What an engine does: it holds several networks, and takes Adam steps on the windows that it is given.

`cpu` and `gpu` are the two engines. `training` decides which windows they see.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from softgauge.clean.scale import Scale
from softgauge.core.arrays import Floats, Floats32, Ints
from softgauge.models.recurrent.network import Network

WEIGHTS, GRADIENTS, MOMENTUM, SQUARES, DECAYS, AVERAGE = PARTS = range(6)
"""The parts of the optimiser's state, each laid out like the packed weights.

`MOMENTUM` and `SQUARES` are Adam's first and second moments. `DECAYS` is 1 where a weight decays and 0 for
a bias. `AVERAGE` is the moving average of the weights.
"""

BETA_1 = 0.9
BETA_2 = 0.999
EPSILON = 1e-8
"""Adam's constants, as in Kingma and Ba (2015)."""

NOISE_ROWS = 2**17 + 1


class StepRule(NamedTuple):
    """How a network learns from one batch. The defaults change no weight."""

    batch: int = 32
    """Windows in a batch."""
    learning_rate: float = 0.0
    clip_norm: float = np.inf
    """A longer gradient is shortened to this length."""
    decay: float = 0.0
    """The share of each weight that is lost in a step."""
    averaging: float = 0.0
    """The newest weights' share in the moving average; zero for no average."""
    huber: float = np.inf
    """The error beyond which the loss grows as a line."""
    dropout: float = 0.0
    input_noise: float = 0.0
    """The standard deviation of each window's offsets, in scaled units."""


@dataclass(frozen=True)
class Trainee:
    """A network as it is handed to an engine."""

    network: Network
    rule: StepRule = StepRule()  # noqa: RUF009
    scale: Scale | None = None
    """The network reads the history through this, so that no scaled copy is needed."""

    @property
    def result_part(self) -> int:
        """The part of the optimiser's state that estimates, and that is returned."""
        return AVERAGE if self.rule.averaging else WEIGHTS

    def offsets_and_factors(self) -> Floats32:
        """[2, channels]: the network reads (x - offset) * factor."""
        channels = self.network.channels
        scale = self.scale or Scale(np.zeros(channels), np.ones(channels))
        return np.array([scale.offset, 1 / scale.span], np.float32)


class Draw(NamedTuple):
    """Windows to learn from, in the order of learning. Each array is [windows]."""

    ends: Ints
    targets: Floats
    weights: Floats
    """Each window's factor in the loss."""
    noise_rows: Ints
    """The row of `noise_table` that has each window's offsets."""
    dropout_key: int = 0
    """Equal keys give equal dropout masks."""


class Engine(Protocol):
    """Networks are known by their place in `trainees`. A call works on those that it names.

    `history` is [rows, channels]. A network's step is the mean of the `stride` rows that end at it.
    """

    def __init__(self, trainees: Sequence[Trainee], history: Floats32) -> None: ...

    def learn(self, draws: Mapping[int, Draw]) -> dict[int, Floats]:
        """Take a step for each batch, and return the estimates [windows] that were made on the way."""

    def estimate(self, ends: Mapping[int, Ints]) -> dict[int, Floats]:
        """The estimates [windows] for the windows that end at these rows."""

    def network(self, index: int, part: int | None = None) -> Network:
        """A copy of a network as it stands, or of another part of its optimiser's state."""


@lru_cache(maxsize=1)
def noise_numbers(channels: int) -> Floats32:
    """Standard normal numbers, made once, since to pick one costs less than to draw it."""
    return np.random.default_rng(0).standard_normal(NOISE_ROWS - 1 + channels, np.float32)


@lru_cache(maxsize=1)
def noise_table(channels: int) -> Floats32:
    """[NOISE_ROWS, channels]. Row k is the stretch of `noise_numbers` that starts at k."""
    return sliding_window_view(noise_numbers(channels), channels)
