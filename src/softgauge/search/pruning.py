"""When a candidate is hopeless, judged only by the learning curves of finished generations."""

from collections.abc import Iterable

import numpy as np

from softgauge.search.training import Outcome

FIRST_RUNG = 2
LATE_RUNG = 16
FEWEST_CURVES = 4
LEADERS = 3


def pruning_limits(earlier: Iterable[Outcome]) -> dict[int, float]:
    """For epochs 2, 4, 8 and so on, the worst best-so-far score with which a candidate may go on.

    That is the median of the candidates that got so far, or their best quarter from epoch 16, when the order
    has mostly settled. It is relaxed to let the three best finishers through, so where winners start
    slowly, slow starters are kept.
    """
    usable = [outcome for outcome in earlier if outcome.score is not None and outcome.curve]
    finishers = [outcome for outcome in usable if outcome.state == "complete"]
    leaders = sorted(finishers, key=lambda outcome: outcome.score or 0.0)[:LEADERS]
    longest = max((len(outcome.curve) for outcome in finishers), default=0)
    limits = {}
    rung = FIRST_RUNG
    while rung < longest:
        scores = [_at(o, rung) for o in usable if o.state == "complete" or len(o.curve) >= rung]
        if len(scores) >= FEWEST_CURVES:
            usual = float(np.quantile(scores, 0.5 if rung < LATE_RUNG else 0.25))
            limits[rung] = max(usual, *(_at(leader, rung) for leader in leaders))
        rung *= 2
    return limits


def _at(outcome: Outcome, epochs: int) -> float:
    """A training that stopped of its own accord keeps its last score."""
    return outcome.curve[:epochs][-1]
