"""Training a network: its schedule, its starting weights and its epochs."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from softgauge.clean.scale import Scale
from softgauge.core.signals import Floats, Floats32, Ints
from softgauge.models.recurrent.kernels.adam import Rates
from softgauge.models.recurrent.learner import WINDOWS_PER_CALL, Learner
from softgauge.models.recurrent.network import Architecture, Network


@dataclass(frozen=True)
class Schedule:
    epochs: int = 30
    batch: int = 32
    learning_rate: float = 1e-3
    dropout: float = 0.0
    """The share of each recurrent layer's outputs that is dropped."""
    clip_norm: float = 1.0
    weight_decay: float = 0.0
    """Decoupled, as in AdamW. Biases do not decay."""
    patience: int | None = 6
    """For a caller of `Training` that stops early: the most epochs without a better validation error."""
    max_windows: int | None = None
    """Per epoch, drawn afresh each time."""
    huber: float | None = None
    """The error, in the targets' units, beyond which the loss grows as a line; None for squared error."""
    zero_output: bool = False
    """Start the output layer at zero, for fitting a residual."""
    average: float = 0.0
    """If positive, validate and return a moving average of the weights with this many epochs' memory."""
    input_noise: float = 0.0
    """The standard deviation of an offset drawn for each window and channel, which stands for drift."""

    def __post_init__(self) -> None:
        for name in "epochs", "batch", "learning_rate", "clip_norm", "patience", "max_windows", "huber":
            if (value := getattr(self, name)) is not None and not value > 0:
                raise ValueError(f"{name} must be positive, not {value}.")
        for name in "dropout", "weight_decay", "average", "input_noise":
            limit = 1 if name == "dropout" else math.inf
            if not 0 <= (value := getattr(self, name)) < limit:
                raise ValueError(f"{name} must be at least 0 and below {limit}, not {value}.")


@dataclass(frozen=True)
class Examples:
    ends: Ints
    """The last row of each window."""
    targets: Floats
    weights: Floats | None = None
    """Each example's relative share in the loss and the RMSE."""

    def __post_init__(self) -> None:
        if not self.ends.shape == self.targets.shape == self.shares().shape:
            raise ValueError("Each window needs one target, and one weight if any has.")

    def shares(self) -> Floats:
        """The weights, scaled to a mean of one."""
        if self.weights is None or not len(self.weights):
            return np.ones(len(self.ends))
        if not (self.weights.min() >= 0 and 0 < self.weights.mean() < math.inf):
            raise ValueError("Weights must be finite, not negative, and not all zero.")
        return self.weights / self.weights.mean()


@dataclass(frozen=True)
class Trained:
    network: Network
    train_rmse: tuple[float, ...]
    """Per epoch, of the estimates made while learning, so with dropout and noise."""
    valid_rmse: tuple[float, ...]
    """Per epoch; empty without validation."""


class Diverged(Exception):
    """The loss or the weights stopped being finite."""


class Training:
    """A network that learns from windows of `series` [rows, channels], an epoch at a time.

    With a `scale`, it reads the series through that, and no scaled copy is made.
    """

    def __init__(
        self,
        architecture: Architecture,
        schedule: Schedule,
        series: Floats32,
        examples: Examples,
        seed: int,
        scale: Scale | None = None,
    ) -> None:
        if not len(examples.ends):
            raise ValueError("There are no training windows.")
        self._schedule, self._examples, self._channels = schedule, examples, series.shape[-1]
        self._random, self._epochs = np.random.default_rng(seed), 0
        mean = None if schedule.zero_output else float(np.mean(examples.targets * examples.shares()))
        network = starting_network(architecture, self._channels, mean, self._random)
        network.check_windows(series, examples.ends)
        self._learner = Learner(network, series, rates_of(schedule, len(examples.ends)), scale)

    def epoch(self) -> float:
        """Learn from the examples in a random order, and return the RMSE on the way."""
        self._epochs += 1
        rmse = _epoch(self._learner, self._schedule, self._examples, self._channels, self._random)
        if not (math.isfinite(rmse) and np.isfinite(self._learner.state).all()):
            raise Diverged(f"Training diverged in epoch {self._epochs}.")
        return rmse

    def estimate(self, ends: Ints) -> Floats:
        return self._learner.estimate(ends)

    def network(self) -> Network:
        return self._learner.network()


def train(
    architecture: Architecture,
    schedule: Schedule,
    series: Floats32,
    training: Examples,
    validation: Examples | None,
    seed: int,
) -> Trained:
    """Train for all the epochs on windows of `series` [rows, channels]. `validation` is only watched."""
    run = Training(architecture, schedule, series, training, seed)
    train_rmse: list[float] = []
    valid_rmse: list[float] = []
    for epoch in range(1, schedule.epochs + 1):
        train_rmse.append(run.epoch())
        if validation is not None and len(validation.ends):
            squares = _squared_error(run.estimate(validation.ends), validation.targets, validation.shares())
            if not math.isfinite(squares):
                raise Diverged(f"Training diverged in epoch {epoch}.")
            valid_rmse.append(math.sqrt(squares / len(validation.ends)))
    return Trained(run.network(), tuple(train_rmse), tuple(valid_rmse))


def estimate_fast(network: Network, series: Floats32, ends: Ints) -> Floats:
    """`Network.estimate` by the kernels: several times faster, in single precision."""
    return Learner(network, series).estimate(ends)


def starting_network(
    architecture: Architecture, channels: int, mean: float | None, random: np.random.Generator
) -> Network:
    """Glorot-uniform matrices and open forget gates. The output starts near `mean`, or at zero if None."""
    weights: list[Floats] = []
    for depth, shapes in enumerate(architecture.layer_shapes(channels)):
        for shape in shapes:
            limit = math.sqrt(6 / sum(shape))
            weights.append(random.uniform(-limit, limit, shape) if len(shape) == 2 else np.zeros(shape))
        if depth < len(architecture.units) and architecture.cell != "gru":
            weights[-1].reshape(4, -1)[1] = 1.0
    if mean is None:
        weights[-2][:] = 0.0
    else:
        weights[-1][:] = mean
    return Network(architecture, tuple(array.astype(np.float32) for array in weights))


def rates_of(schedule: Schedule, windows: int) -> Rates:
    batches = math.ceil(min(windows, schedule.max_windows or windows) / schedule.batch)
    return Rates(
        learning=schedule.learning_rate,
        clip_norm=schedule.clip_norm,
        decay=schedule.learning_rate * schedule.weight_decay,
        averaging=-math.expm1(-1 / (schedule.average * batches)) if schedule.average else 0.0,
    )


def _epoch(
    learner: Learner, schedule: Schedule, examples: Examples, channels: int, random: np.random.Generator
) -> float:
    count = len(examples.ends)
    order = random.choice(count, min(count, schedule.max_windows or count), replace=False)
    shares, squared_error = examples.shares(), 0.0
    per_call = max(1, WINDOWS_PER_CALL // schedule.batch) * schedule.batch
    for start in range(0, len(order), per_call):
        some = order[start : start + per_call]
        offsets = None
        if schedule.input_noise:
            noise = _noise(channels)
            offsets = noise[random.integers(len(noise), size=len(some))] * schedule.input_noise
        estimates = learner.learn(
            examples.ends[some],
            examples.targets[some],
            shares[some],
            schedule.batch,
            huber=schedule.huber or math.inf,
            dropout=schedule.dropout,
            dropout_key=int(random.integers(2**32)),
            offsets=offsets,
        )
        squared_error += _squared_error(estimates, examples.targets[some], shares[some])
    return math.sqrt(squared_error / (shares[order].sum() or 1.0))


@lru_cache(maxsize=1)
def _noise(channels: int) -> Floats32:
    """Rows [many, channels] of standard normal numbers, since to pick one costs less than to draw it."""
    numbers = np.random.default_rng(0).standard_normal(2**17 + channels, np.float32)
    return sliding_window_view(numbers, channels)


def _squared_error(estimates: Floats, targets: Floats, shares: Floats) -> float:
    with np.errstate(over="ignore", invalid="ignore"):  # The caller reports divergence.
        return float(np.sum(shares * (estimates - targets) ** 2))
