"""A network of a given shape: blocks of time choose how long it trains, and then it learns from them all."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from softgauge.core.errors import UserError
from softgauge.core.signals import Floats, Floats32
from softgauge.fitting.method import Curve, Learned, Resources
from softgauge.fitting.methods.papers.blocks import (
    Block,
    Lesson,
    Periods,
    linear_part,
    make_blocks,
    make_lessons,
    outside,
    scored_periods,
)
from softgauge.fitting.problem import Problem
from softgauge.models.blend import Member, Recurrent
from softgauge.models.recurrent.network import Architecture, Network
from softgauge.models.recurrent.training import Diverged, Schedule, Training, estimate_fast
from softgauge.models.windows import trailing_means
from softgauge.search.sampler import seed_for
from softgauge.search.training import KeepGoing, Setting

_FEWEST_EXAMPLES = 20
_TEMPERATURE = 0.2
"""A member whose RMSE is 22% above the other's gets 1/e of its weight. The blocks foretell no finer."""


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
    linear_path: bool = False
    """Whether they learn what a linear model leaves, and are added to it."""

    @property
    def name(self) -> str:
        return "linear + " * self.linear_path + self.architecture.cell

    @property
    def window(self) -> int:
        return self.architecture.window * self.architecture.stride

    @property
    def unsearched(self) -> "FixedNetwork":
        return replace(self, seeds=1)

    def learn(self, problem: Problem, resources: Resources) -> Learned:
        check_suited(problem)
        blocks = make_blocks(problem, self.validation_windows, self.linear_path)
        return learn_blend([self], blocks, problem, resources, resources.deadline())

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
        lessons = [block.lessons[self.linear_path] for block in blocks]
        runs = [self.start(series, lesson, seed + n, engine) for n, lesson in enumerate(lessons)]
        training: list[float] = []
        scores: list[float] = []
        for epoch in range(1, self.schedule.epochs + 1):
            errors = [run.epoch() * each.target.span.item() for each, run in zip(lessons, runs, strict=True)]
            training.append(span * _geometric(errors))
            errors = [_rmse(problem, b, self.linear_path, run) for b, run in zip(blocks, runs, strict=True)]
            scores.append(span * _geometric(errors))
            if not math.isfinite(scores[-1]):
                raise Diverged(f"Training diverged in epoch {epoch}.")
            if (best := 1 + int(np.argmin(scores))) == epoch:
                networks = [run.network() for run in runs]
            if not keep_going(epoch, scores[-1]) or epoch - best == self.schedule.patience:
                break
        kept = [self.finish(network, lesson) for network, lesson in zip(networks, lessons, strict=True)]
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


def learn_blend(
    networks: Sequence[FixedNetwork],
    blocks: tuple[Block, ...],
    problem: Problem,
    resources: Resources,
    ends_at: float = math.inf,
) -> Learned:
    """The blocks set each network's epochs and its weight. `ends_at` is on the monotonic clock."""
    most = networks[0].schedule.epochs
    curves: list[Curve] = []
    trained: list[list[Network]] = []

    def keep_going(epoch: int, _score: float) -> bool:
        resources.progress("Validating the network", len(curves) * most + epoch, len(networks) * most)
        return time.monotonic() < ends_at

    keep_going(0, math.nan)
    for network in networks:
        try:
            curve, of_blocks = network.validate(problem, blocks, resources.settings.seed, keep_going)
        except Diverged as error:
            raise _refusal(error) from None
        curves.append(curve)
        trained.append(of_blocks)
    keep_going(0, math.nan)
    errors = np.array([min(curve.validation) for curve in curves]) + 1e-12
    shares = (errors / errors.min()) ** (-1 / _TEMPERATURE)
    shortened = tuple(
        replace(network, schedule=replace(network.schedule, epochs=curve.kept_epoch))
        for network, curve in zip(networks, curves, strict=True)
    )
    settled = Settled(shortened, tuple((shares / shares.sum()).tolist()), scored_periods(problem, blocks))
    return replace(settled.learn_on(blocks, problem, resources, trained), curve=curves[0], refit=settled)


@dataclass(frozen=True)
class Settled:
    """Networks with nothing left to choose. Each trains for all its epochs."""

    networks: tuple[FixedNetwork, ...]
    weights: tuple[float, ...]
    chosen_on: Periods
    """Errors there are too small, so the intervals come from the other examples."""

    @property
    def window(self) -> int:
        return max(network.window for network in self.networks)

    @property
    def linear_path(self) -> bool:
        return any(network.linear_path for network in self.networks)

    @property
    def unsearched(self) -> FixedNetwork:
        return self.networks[0].unsearched

    def learn(self, problem: Problem, resources: Resources) -> Learned:
        blocks = make_blocks(problem, self.networks[0].validation_windows, self.linear_path)
        return self.learn_on(blocks, problem, resources, [[] for _ in self.networks])

    def learn_on(
        self, blocks: tuple[Block, ...], problem: Problem, resources: Resources, trained: list[list[Network]]
    ) -> Learned:
        """`trained` has each member's networks for the blocks, if they are at hand."""
        every = np.arange(len(problem))
        whole, members, columns = make_lessons(problem, every, self.linear_path), [], []
        for network, weight, at_hand in zip(self.networks, self.weights, trained, strict=True):
            model, column = _cross_fit(network, blocks, whole, problem, resources, at_hand)
            members.append(Member(network.name, weight, model))
            columns.append(column)
        estimates, free = np.column_stack(columns), every[outside(self.chosen_on, problem.times)]
        return Learned(
            members=tuple(members),
            held_out=every,
            estimates=estimates,
            chosen={network.name: _setting_of(network) for network in self.networks},
            calibration=Learned((), free, estimates[free]),
        )


def _cross_fit(
    network: FixedNetwork,
    blocks: tuple[Block, ...],
    whole: dict[bool, Lesson],
    problem: Problem,
    resources: Resources,
    at_hand: list[Network],
) -> tuple[Recurrent, Floats]:
    """The model from all examples, and each example's estimate by the network that left its block out."""
    path, series = network.linear_path, network.series(problem)
    lessons = [block.lessons[path] for block in blocks[len(at_hand) :]] + [whole[path]] * network.seeds
    jobs = [(each, seed_for(resources.settings.seed, {"final": n})) for n, each in enumerate(lessons)]
    trained = at_hand + resources.map("Training the networks", _train, (network, series), jobs)
    estimates = [
        estimate_fast(each, series, problem.ends[block.examples])
        + linear_part(problem, block.lessons[path].under, block.examples)
        for each, block in zip(trained, blocks, strict=False)
    ]
    return Recurrent(tuple(trained[len(blocks) :]), whole[path].under), np.concatenate(estimates)


def _setting_of(network: FixedNetwork) -> Setting:
    rates = {key: getattr(network.schedule, key) for key in ("dropout", "learning_rate", "input_noise")}
    return asdict(network.architecture) | rates | {"focus": network.focus}


def _train(shared: tuple[FixedNetwork, Floats32], job: tuple[Lesson, int]) -> Network:
    (network, series), (lesson, seed) = shared, job
    run = network.start(series, lesson, seed)
    try:
        for _ in range(network.schedule.epochs):
            run.epoch()
    except Diverged as error:
        raise _refusal(error) from None
    return network.finish(run.network(), lesson)


def _rmse(problem: Problem, block: Block, linear_path: bool, run: Training) -> float:
    estimates = block.lessons[linear_path].target.invert(run.estimate(problem.ends[block.scored]))
    return float(np.sqrt(np.mean((estimates - block.wanted[linear_path]) ** 2)))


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
