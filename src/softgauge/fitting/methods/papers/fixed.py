"""A network of a given shape: blocks of time choose how long it trains, and then it learns from them all."""

import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace

import numpy as np

from softgauge.core.errors import UserError
from softgauge.core.signals import Floats32
from softgauge.fitting.method import Curve, Learned, Resources
from softgauge.fitting.methods.papers.blocks import (
    Block,
    Lesson,
    Periods,
    make_blocks,
    make_lesson,
    outside,
    scored_periods,
)
from softgauge.fitting.problem import Problem
from softgauge.models.blend import Member, Recurrent
from softgauge.models.recurrent.network import Architecture, Network
from softgauge.models.recurrent.training import Diverged, Schedule, Training, estimate_fast
from softgauge.models.windows import trailing_means
from softgauge.search.sampler import seed_for
from softgauge.search.training import KeepGoing

_FEWEST_EXAMPLES = 20


@dataclass(frozen=True)
class FixedNetwork:
    architecture: Architecture
    schedule: Schedule
    focus: float
    """As in `Lesson.focused`."""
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

    def learn(self, problem: Problem, resources: Resources) -> Learned:
        check_suited(problem)
        blocks = make_blocks(problem, self.validation_windows)
        return self.learn_on(blocks, problem, resources, resources.deadline())

    def learn_on(
        self, blocks: tuple[Block, ...], problem: Problem, resources: Resources, ends_at: float = math.inf
    ) -> Learned:
        """`ends_at` is on the monotonic clock."""
        epochs = self.schedule.epochs

        def keep_going(epoch: int, _score: float) -> bool:
            resources.progress("Validating the network", epoch, epochs)
            return time.monotonic() < ends_at

        keep_going(0, math.nan)
        try:
            curve, networks = self.validate(problem, blocks, resources.settings.seed, keep_going)
        except Diverged as error:
            raise _refusal(error) from None
        keep_going(epochs, math.nan)
        network = replace(self, schedule=replace(self.schedule, epochs=curve.kept_epoch))
        settled = Settled(network, scored_periods(problem, blocks))
        return replace(settled.learn_on(blocks, problem, resources, networks), curve=curve, refit=settled)

    def validate(
        self,
        problem: Problem,
        blocks: tuple[Block, ...],
        seed: int,
        keep_going: KeepGoing,
        engine: Callable[..., Training] = Training,
    ) -> tuple[Curve, list[Network]]:
        """Train a network for each block, all in step, and return them as they were at the best epoch.

        An epoch's score is the geometric mean of the blocks' RMSE, so that no one hard block decides.
        """
        series, span = self.series(problem), problem.scale.span.item()
        runs = [(b, self.start(series, b.lesson, seed + n, engine)) for n, b in enumerate(blocks)]
        training: list[float] = []
        scores: list[float] = []
        for epoch in range(1, self.schedule.epochs + 1):
            training.append(span * _geometric([run.epoch() * b.lesson.target.span.item() for b, run in runs]))
            scores.append(span * _geometric([_rmse(problem, block, run) for block, run in runs]))
            if not math.isfinite(scores[-1]):
                raise Diverged(f"Training diverged in epoch {epoch}.")
            if (best := 1 + int(np.argmin(scores))) == epoch:
                networks = [run.network() for _, run in runs]
            if not keep_going(epoch, scores[-1]) or epoch - best == self.schedule.patience:
                break
        kept = [self.finish(network, block.lesson) for network, block in zip(networks, blocks, strict=True)]
        return Curve(tuple(training), tuple(scores), best), kept

    def series(self, problem: Problem) -> Floats32:
        return trailing_means(problem.history, self.architecture.stride)

    def start(
        self, series: Floats32, lesson: Lesson, seed: int, engine: Callable[..., Training] = Training
    ) -> Training:
        scale = lesson.focused(self.focus)
        return engine(self.architecture, self.schedule, series, lesson.examples, seed, scale)

    def finish(self, network: Network, lesson: Lesson) -> Network:
        return network.unscaled(lesson.focused(self.focus), lesson.target)


@dataclass(frozen=True)
class Settled:
    """A network with nothing left to choose. It trains for all its epochs."""

    network: FixedNetwork
    chosen_on: Periods
    """Errors there are too small, so the intervals come from the other examples."""

    @property
    def window(self) -> int:
        return self.network.window

    @property
    def unsearched(self) -> FixedNetwork:
        return self.network.unsearched

    def learn(self, problem: Problem, resources: Resources) -> Learned:
        return self.learn_on(make_blocks(problem, self.network.validation_windows), problem, resources, [])

    def learn_on(
        self, blocks: tuple[Block, ...], problem: Problem, resources: Resources, trained: list[Network]
    ) -> Learned:
        """`trained` are the blocks' networks, if they are at hand."""
        network, every = self.network, np.arange(len(problem))
        lessons = [b.lesson for b in blocks[len(trained) :]] + [make_lesson(problem, every)] * network.seeds
        jobs = [(each, seed_for(resources.settings.seed, {"final": n})) for n, each in enumerate(lessons)]
        series = network.series(problem)
        trained = trained + resources.map("Training the networks", _train, (network, series), jobs)
        pairs = zip(trained, blocks, strict=False)
        estimates = np.concatenate(
            [estimate_fast(each, series, problem.ends[b.examples]) for each, b in pairs]
        )
        name, free = str(network.architecture.cell), every[outside(self.chosen_on, problem.times)]
        rates = {key: getattr(network.schedule, key) for key in ("dropout", "learning_rate", "input_noise")}
        return Learned(
            members=(Member(name, 1.0, Recurrent(tuple(trained[len(blocks) :]))),),
            held_out=every,
            estimates=estimates[:, None],
            chosen={name: asdict(network.architecture) | rates | {"focus": network.focus}},
            calibration=Learned((), free, estimates[free, None]),
        )


def _train(shared: tuple[FixedNetwork, Floats32], job: tuple[Lesson, int]) -> Network:
    (network, series), (lesson, seed) = shared, job
    run = network.start(series, lesson, seed)
    try:
        for _ in range(network.schedule.epochs):
            run.epoch()
    except Diverged as error:
        raise _refusal(error) from None
    return network.finish(run.network(), lesson)


def _rmse(problem: Problem, block: Block, run: Training) -> float:
    estimates = block.lesson.target.invert(run.estimate(problem.ends[block.scored]))
    return float(np.sqrt(np.mean((estimates - problem.targets[block.scored]) ** 2)))


def _geometric(errors: list[float]) -> float:
    return float(np.prod(errors) ** (1 / len(errors)))


def _refusal(error: Diverged) -> UserError:
    return UserError(f"{error} Look for extreme values in the data, or use the recipe auto.")


def check_suited(problem: Problem) -> None:
    if problem.has_composites:
        raise UserError("A network alone cannot learn from composites. Use the recipe auto.")
    if len(problem) < _FEWEST_EXAMPLES:
        raise UserError(
            f"{len(problem)} results before the test period are too few for a network, which needs "
            f"{_FEWEST_EXAMPLES}. Use the recipe auto, or give more results."
        )
