"""One network of a given shape, trained until its validation error stops falling."""

from collections.abc import Callable
from dataclasses import asdict, dataclass

import numpy as np

from softgauge.errors import UserError
from softgauge.fitting.method import Bench, Curve, Learned
from softgauge.fitting.problem import Fold, Problem
from softgauge.models.blend import Member, Recurrent
from softgauge.models.recurrent.network import Architecture
from softgauge.models.recurrent.training import Diverged, Examples, Schedule, Trained, train
from softgauge.models.windows import trailing_means


@dataclass(frozen=True)
class FixedNetwork:
    architecture: Architecture
    schedule: Schedule

    @property
    def window(self) -> int:
        return self.architecture.window * self.architecture.stride

    def learn(self, problem: Problem, bench: Bench) -> Learned:
        epochs = self.schedule.epochs

        def keep_going(epoch: int, _score: float) -> bool:
            bench.progress("Training the network", epoch, epochs)
            return True

        keep_going(0, np.nan)
        try:
            trained = self.train(problem, problem.holdout, bench.settings.seed, keep_going)
        except Diverged as error:
            raise UserError(f"{error} Look for extreme values in the data, or use the recipe auto.") from None
        keep_going(epochs, np.nan)
        return self.learned(problem, trained)

    def train(
        self, problem: Problem, fold: Fold, seed: int, keep_going: Callable[[int, float], bool] | None = None
    ) -> Trained:
        training, validation = (Examples(problem.ends[part], problem.targets[part]) for part in fold)
        series = trailing_means(problem.history, self.architecture.stride)
        return train(self.architecture, self.schedule, series, training, validation, seed, keep_going)

    def learned(self, problem: Problem, trained: Trained) -> Learned:
        """The result of training on the problem's holdout."""
        name = self.architecture.cell
        chosen = asdict(self.architecture) | {"dropout": self.schedule.dropout}
        member = Member(name, 1.0, Recurrent((trained.network,)))
        estimates = trained.valid_estimates[:, None]
        return Learned((member,), problem.holdout[1], estimates, {name: chosen}, curve_of(trained, problem))


def curve_of(trained: Trained, problem: Problem) -> Curve:
    span = problem.scale.span.item()
    training, validation = (tuple(span * e for e in c) for c in (trained.train_rmse, trained.valid_rmse))
    return Curve(training, validation, trained.best_epoch)
