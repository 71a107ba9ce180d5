"""Training networks: their schedules, their starting weights, and the windows of each epoch."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest

import numpy as np

from softgauge.clean.scale import Scale
from softgauge.core.arrays import Floats, Floats32, Ints
from softgauge.models.recurrent.cpu import WINDOWS_PER_CALL, CpuEngine
from softgauge.models.recurrent.engine import NOISE_ROWS, Draw, Engine, StepRule, Trainee
from softgauge.models.recurrent.network import Architecture, Network


@dataclass(frozen=True)
class Schedule:
    """How long and how a network trains."""

    epochs: int = 30
    batch: int = 32
    learning_rate: float = 1e-3
    dropout: float = 0.0
    """The share of each recurrent layer's outputs that is dropped."""
    clip_norm: float = 1.0
    weight_decay: float = 0.0
    """Decoupled, as in AdamW. Biases do not decay."""
    patience: int | None = 6
    """For a caller of `Trainer` that stops early: the most epochs without a better validation error."""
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

    def step_rule(self, windows: int) -> StepRule:
        """For a network that has so many windows to draw from."""
        batches = math.ceil(min(windows, self.max_windows or windows) / self.batch)
        return StepRule(
            batch=self.batch,
            learning_rate=self.learning_rate,
            clip_norm=self.clip_norm,
            decay=self.learning_rate * self.weight_decay,
            averaging=-math.expm1(-1 / (self.average * batches)) if self.average else 0.0,
            huber=self.huber or math.inf,
            dropout=self.dropout,
            input_noise=self.input_noise,
        )


@dataclass(frozen=True)
class Examples:
    """Windows with a known target. Each array is [windows]."""

    ends: Ints
    """The last row of each window."""
    targets: Floats
    weights: Floats | None = None
    """Each example's relative share in the loss and the RMSE."""

    @cached_property
    def loss_weights(self) -> Floats:
        """The weights, scaled to a mean of one."""
        return np.ones(len(self.ends)) if self.weights is None else self.weights / self.weights.mean()


@dataclass(frozen=True)
class Task:
    """One network to train. Its seed sets its starting weights, its batches, its noise and its dropout."""

    architecture: Architecture
    schedule: Schedule
    examples: Examples
    seed: int
    scale: Scale | None = None
    """As in `Trainee`."""


class Diverged(Exception):
    """The loss stopped being finite."""


class Trainer:
    """Networks that learn from windows of `history` [rows, channels], an epoch at a time.

    Each is known by its place in `tasks`, and learns the same whichever others are trained with it.
    """

    def __init__(self, tasks: Sequence[Task], history: Floats32, engine: type[Engine] = CpuEngine) -> None:
        self._tasks = tasks
        self._generators = [np.random.default_rng(task.seed) for task in tasks]
        trainees = [
            _trainee(task, history.shape[1], generator)
            for task, generator in zip(tasks, self._generators, strict=True)
        ]
        self._engine = engine(trainees, history)

    def epoch(self, chosen: Iterable[int]) -> dict[int, float]:
        """Let these networks learn from their examples, and give each one's RMSE on the way.

        An RMSE that is not finite means that its training has diverged.
        """
        squared_error = dict.fromkeys(chosen, 0.0)
        total_weight = dict.fromkeys(squared_error, 0.0)
        for next_draws in zip_longest(*map(self._draws, squared_error)):
            draws = {index: draw for index, draw in zip(squared_error, next_draws, strict=True) if draw}
            for index, estimates in self._engine.learn(draws).items():
                draw = draws[index]
                with np.errstate(over="ignore", invalid="ignore"):
                    squared_error[index] += draw.weights @ (estimates - draw.targets) ** 2
                total_weight[index] += draw.weights.sum()
        return {index: math.sqrt(error / total_weight[index]) for index, error in squared_error.items()}

    def estimate(self, ends: Mapping[int, Ints]) -> dict[int, Floats]:
        """Each named network's estimates for the windows that end at its rows."""
        return self._engine.estimate(ends)

    def network(self, index: int) -> Network:
        """A copy of a network as it stands."""
        return self._engine.network(index)

    def _draws(self, index: int) -> Iterator[Draw]:
        """An epoch's windows in a random order, in parts that are short enough for one call of a kernel."""
        schedule = self._tasks[index].schedule
        examples = self._tasks[index].examples
        random = self._generators[index]
        count = len(examples.ends)
        order = random.choice(count, min(count, schedule.max_windows or count), replace=False)
        per_call = max(1, WINDOWS_PER_CALL // schedule.batch) * schedule.batch
        for start in range(0, len(order), per_call):
            part = order[start : start + per_call]
            noise_rows = random.integers(NOISE_ROWS if schedule.input_noise else 1, size=len(part))
            dropout_key = int(random.integers(2**32))
            weights = examples.loss_weights[part]
            yield Draw(examples.ends[part], examples.targets[part], weights, noise_rows, dropout_key)


def train(tasks: Sequence[Task], history: Floats32, engine: type[Engine] = CpuEngine) -> Trainer:
    """Train networks for all their epochs, which must be equally many."""
    trainer = Trainer(tasks, history, engine)
    for epoch in range(1, tasks[0].schedule.epochs + 1):
        if not all(map(math.isfinite, trainer.epoch(range(len(tasks))).values())):
            raise Diverged(f"Training diverged in epoch {epoch}.")
    return trainer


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
            forget_bias = weights[-1].reshape(4, -1)[1]
            forget_bias[:] = 1.0
    if mean is None:
        weights[-2][:] = 0.0
    else:
        weights[-1][:] = mean
    return Network(architecture, tuple(array.astype(np.float32) for array in weights))


def _trainee(task: Task, channels: int, random: np.random.Generator) -> Trainee:
    examples = task.examples
    mean = None if task.schedule.zero_output else float(np.mean(examples.targets * examples.loss_weights))
    network = starting_network(task.architecture, channels, mean, random)
    return Trainee(network, task.schedule.step_rule(len(examples.ends)), task.scale)
