"""A network of a given shape: blocks of time choose how long it trains, and then it learns from them all."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain

import numpy as np

from softgauge.core.arrays import Floats, Floats32
from softgauge.core.errors import UserError
from softgauge.fitting import FEW_RESULTS
from softgauge.fitting.method import Curve, Learned, Resources
from softgauge.fitting.methods.papers.blocks import (
    Periods,
    ScaledExamples,
    TimeBlock,
    make_blocks,
    outside,
    scale_examples,
    scored_periods,
)
from softgauge.fitting.settings import Settings
from softgauge.fitting.training_set import TrainingSet
from softgauge.models.blend import Member, Recurrent
from softgauge.models.recurrent import gpu
from softgauge.models.recurrent.cpu import CpuEngine
from softgauge.models.recurrent.engine import Engine, Trainee
from softgauge.models.recurrent.network import Architecture, Network
from softgauge.models.recurrent.training import Diverged, Schedule, Task, Trainer, train
from softgauge.parallel import open_workers
from softgauge.search.sampler import seed_for
from softgauge.search.training import KeepGoing

_DIVERGED_REMEDY = "Look for extreme values in the data, or use the recipe auto."


@dataclass(frozen=True)
class FixedNetwork:
    """The `Method` of a network whose shape and schedule are given."""

    architecture: Architecture
    schedule: Schedule
    focus: float
    """As in `ScaledExamples.focused`."""
    validation_windows: int
    """The most that are scored after each epoch: evenly spread, and the same rows for every network."""
    seeds: int
    """How many networks the sensor averages."""

    @property
    def window(self) -> int:
        return self.architecture.window * self.architecture.stride

    @property
    def unsearched(self) -> "FixedNetwork":
        return replace(self, seeds=1)

    def learn(self, training_set: TrainingSet, resources: Resources) -> Learned:
        check_suited(training_set)
        blocks = make_blocks(training_set, self.validation_windows)
        return self.learn_on(blocks, training_set, resources, resources.deadline())

    def learn_on(
        self,
        blocks: tuple[TimeBlock, ...],
        training_set: TrainingSet,
        resources: Resources,
        ends_at: float = math.inf,
    ) -> Learned:
        """Find the best number of epochs, and train for that many. `ends_at` is on the monotonic clock."""
        epochs = self.schedule.epochs

        def keep_going(epoch: int, _score: float) -> bool:
            resources.progress("Validating the network", epoch, epochs)
            return time.monotonic() < ends_at

        keep_going(0, math.nan)
        candidate = Candidate(self, resources.settings.seed, keep_going)
        validation = Validation(training_set, blocks, [candidate], engine_for(resources.settings))
        for _, curve, _ in validation.epochs():
            if not math.isfinite(curve.validation[-1]):
                raise UserError(f"Training diverged in epoch {len(curve.validation)}.", _DIVERGED_REMEDY)
            if curve.kept_epoch == len(curve.validation):
                networks = validation.networks(0)
        keep_going(epochs, math.nan)
        network = replace(self, schedule=replace(self.schedule, epochs=curve.kept_epoch))
        settled = SettledNetwork(network, scored_periods(training_set, blocks))
        return replace(
            settled.learn_on(blocks, training_set, resources, networks), curve=curve, refit=settled
        )

    def task(self, scaled: ScaledExamples, seed: int) -> Task:
        """The training of this network on those examples."""
        return Task(self.architecture, self.schedule, scaled.examples, seed, scaled.focused(self.focus))

    def unscaled(self, network: Network, scaled: ScaledExamples) -> Network:
        """The result of that task, as a network that reads and gives the training set's own values."""
        return network.unscaled(scaled.focused(self.focus), scaled.target)


@dataclass(frozen=True)
class Candidate:
    """A network to validate."""

    network: FixedNetwork
    seed: int
    keep_going: KeepGoing


class Validation:
    """Blocked cross-validation: each candidate has a network for each block, and all are trained in step.

    An epoch's score is the geometric mean of the blocks' RMSE, so that no one hard block decides.
    """

    def __init__(
        self,
        training_set: TrainingSet,
        blocks: tuple[TimeBlock, ...],
        candidates: Sequence[Candidate],
        engine: type[Engine],
    ) -> None:
        self._training_set = training_set
        self._blocks = blocks
        self._candidates = candidates
        tasks = [
            candidate.network.task(block.others, candidate.seed + place)
            for candidate in candidates
            for place, block in enumerate(blocks)
        ]
        self._trainer = Trainer(tasks, training_set.history, engine)

    def epochs(self) -> Iterator[tuple[int, Curve, bool]]:
        """After each epoch of each candidate: its place, its curve so far, and whether it has finished.

        A score that is not finite means that it has diverged, which finishes it.
        """
        curves = dict.fromkeys(range(len(self._candidates)), Curve((), (), 0))
        while curves:
            running = {index: block for place in curves for index, block in self._blocks_of(place).items()}
            training_rmse = self._trainer.epoch(running)
            ends = {index: self._training_set.ends[block.scored] for index, block in running.items()}
            estimates = self._trainer.estimate(ends)
            for place, curve in list(curves.items()):
                blocks = self._blocks_of(place).items()
                training = self._score([training_rmse[index] for index, _ in blocks])
                score = self._score([self._rmse(block, estimates[index]) for index, block in blocks])
                scores = (*curve.validation, score if math.isfinite(training) else math.nan)
                curves[place] = Curve((*curve.training, training), scores, 1 + int(np.argmin(scores)))
                is_finished = not _goes_on(self._candidates[place], curves[place])
                yield place, curves.pop(place) if is_finished else curves[place], is_finished

    def networks(self, place: int) -> list[Network]:
        """A candidate's network for each block, as it stands."""
        network = self._candidates[place].network
        blocks = self._blocks_of(place).items()
        return [network.unscaled(self._trainer.network(index), block.others) for index, block in blocks]

    def _blocks_of(self, place: int) -> dict[int, TimeBlock]:
        """A candidate's networks in the training, each with the block that scores it."""
        return dict(enumerate(self._blocks, place * len(self._blocks)))

    def _rmse(self, block: TimeBlock, estimates: Floats) -> float:
        """In the standard deviations that the block's network works in."""
        errors = estimates - block.others.target.apply(self._training_set.targets[block.scored])
        return float(np.sqrt(np.mean(errors**2)))

    def _score(self, rmse: list[float]) -> float:
        """The geometric mean of the blocks' `_rmse`, in the target's units."""
        spans = [block.others.target.span.item() for block in self._blocks]
        product = math.prod(rmse) * math.prod(spans)
        return float(self._training_set.scale.span.item() * product ** (1 / len(rmse)))


def _goes_on(candidate: Candidate, curve: Curve) -> bool:
    schedule = candidate.network.schedule
    epoch = len(curve.validation)
    score = curve.validation[-1]
    is_stale = epoch - curve.kept_epoch == schedule.patience
    return (
        candidate.keep_going(epoch, score)
        and math.isfinite(score)
        and epoch < schedule.epochs
        and not is_stale
    )


@dataclass(frozen=True)
class SettledNetwork:
    """The `Method` of a network with nothing left to choose. It trains for all its epochs."""

    network: FixedNetwork
    chosen_on: Periods
    """Errors there are too small, so the intervals come from the other examples."""

    @property
    def window(self) -> int:
        return self.network.window

    @property
    def unsearched(self) -> FixedNetwork:
        return self.network.unsearched

    def learn(self, training_set: TrainingSet, resources: Resources) -> Learned:
        return self.learn_on(
            make_blocks(training_set, self.network.validation_windows), training_set, resources, []
        )

    def learn_on(
        self,
        blocks: tuple[TimeBlock, ...],
        training_set: TrainingSet,
        resources: Resources,
        trained: list[Network],
    ) -> Learned:
        """Train a network for each block, unless `trained` has them, and the sensor's on all the examples."""
        network = self.network
        engine = engine_for(resources.settings)
        every = np.arange(len(training_set))
        sets = [block.others for block in blocks[len(trained) :]]
        sets += [scale_examples(training_set, every)] * network.seeds
        trained = trained + _train_all(network, sets, training_set.history, resources, engine)
        block_networks = engine(list(map(Trainee, trained[: len(blocks)])), training_set.history)
        by_block = block_networks.estimate(
            dict(enumerate(training_set.ends[block.examples] for block in blocks))
        )
        estimates = np.concatenate(list(by_block.values()))
        name = str(network.architecture.cell)
        unscored = every[outside(self.chosen_on, training_set.times)]
        rates = {key: getattr(network.schedule, key) for key in ("dropout", "learning_rate", "input_noise")}
        return Learned(
            members=(Member(name, 1.0, Recurrent(tuple(trained[len(blocks) :]))),),
            held_out=every,
            estimates=estimates[:, None],
            chosen={name: asdict(network.architecture) | rates | {"focus": network.focus}},
            calibration=Learned((), unscored, estimates[unscored, None]),
        )


def engine_for(settings: Settings) -> type[Engine]:
    """This machine's GPU if it has one, unless the settings ask for a cluster."""
    if settings.scheduler or not gpu.is_available():
        return CpuEngine
    from softgauge.models.recurrent.gpu.engine import GpuEngine

    return GpuEngine


def _train_all(
    network: FixedNetwork,
    sets: list[ScaledExamples],
    history: Floats32,
    resources: Resources,
    engine: type[Engine],
) -> list[Network]:
    """A network for each set of examples. A worker trains one at a time, and a GPU all at once."""
    seed = resources.settings.seed
    tasks = [network.task(scaled, seed_for(seed, {"final": place})) for place, scaled in enumerate(sets)]
    groups = [[task] for task in tasks]
    if engine is not CpuEngine:
        groups = [tasks]
        resources = replace(resources, workers=open_workers(1))
    trained = resources.map("Training the networks", _train_group, (history, engine), groups)
    return list(map(network.unscaled, chain(*trained), sets))


def _train_group(shared: tuple[Floats32, type[Engine]], tasks: list[Task]) -> list[Network]:
    try:
        trainer = train(tasks, *shared)
    except Diverged as error:
        raise UserError(str(error), _DIVERGED_REMEDY) from None
    return [trainer.network(index) for index in range(len(tasks))]


def check_suited(training_set: TrainingSet) -> None:
    """Refuse results that a network alone cannot learn from."""
    if training_set.has_composites:
        raise UserError("A network alone cannot learn from composites.", "Use the recipe auto.")
    if len(training_set) < FEW_RESULTS:
        raise UserError(
            f"{len(training_set)} results before the test period are too few for a network, which needs "
            f"{FEW_RESULTS}.",
            "Use the recipe auto, or give more results.",
        )
