"""The latest results in order of sampling. What was learned is a fold of `Screening.updated` over them.

When one comes late, or is withdrawn or confirmed, the fold starts again from a checkpoint before it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from softgauge.core.arrays import Ints
from softgauge.correction.features import Observation
from softgauge.correction.learner import LONGEST_WITHOUT_RETUNING, FilterState, Learner
from softgauge.correction.screening import Screening

_BETWEEN_CHECKPOINTS = 64
"""Results. At most so many that did not change are learned again."""
_BETWEEN_RECENT_CHECKPOINTS = 4
"""Most late results have been overtaken by only a few, so there are two more checkpoints near the end."""
_MOST_OBSERVATIONS = 5 * _BETWEEN_CHECKPOINTS
"""So many reach back past every result that an expert still holds."""


@dataclass(frozen=True)
class Journal:
    """The latest observations, and what has been learned from them and from all before."""

    checkpoints: dict[int, Screening]
    """The screening after so many of the `observations`. There is always one before the first."""
    observations: tuple[Observation, ...]
    screening: Screening
    """The screening after the last of them."""

    @classmethod
    def start(cls, learner: Learner) -> "Journal":
        screening = Screening.start(learner)
        return cls({0: screening}, (), screening)

    def is_too_old(self, sampled: int) -> bool:
        """Whether a result from that time lies too far back to be put in its place."""
        oldest = self.checkpoints[0].last
        return oldest is not None and sampled < oldest.sampled

    def adding(self, learner: Learner, new: Sequence[Observation], maintenance: Ints) -> Iterator["Journal"]:
        """The journal after each new observation has been put in its place, or was too old for that."""
        journal = self
        for observation, coming in _each_with_those_in_order(new):
            if not journal.observations or observation.sampled >= journal.observations[-1].sampled:
                journal = journal._extended(learner, coming, maintenance)
            elif not journal.is_too_old(observation.sampled):
                observations = sorted([*journal.observations, observation], key=lambda each: each.sampled)
                journal = journal.revised(learner, observations, observation.sampled, maintenance)
            yield journal

    def completed(self) -> "Journal":
        """The journal to keep between results: see `FilterState.completed`."""
        return replace(self, screening=self.screening.with_states(FilterState.completed))

    def revised(
        self, learner: Learner, observations: Sequence[Observation], since: int, maintenance: Ints
    ) -> "Journal":
        """The journal with other observations or maintenance, which differ only from the time `since` on."""
        unchanged = sum(observation.sampled < since for observation in self.observations)
        if unchanged == len(self.observations) == len(observations):
            return self
        checkpoints = {
            count: screening for count, screening in self.checkpoints.items() if count <= unchanged
        }
        done = max(checkpoints)
        latest = self.screening.accepting.state
        screening = checkpoints[done].with_states(lambda state: state.with_whitener_of(latest))
        journal = Journal(checkpoints, self.observations[:done], screening)
        for _, coming in _each_with_those_in_order(observations[done:]):
            journal = journal._extended(learner, coming, maintenance)
        return journal.completed()

    def _extended(self, learner: Learner, coming: Sequence[Observation], maintenance: Ints) -> "Journal":
        """The journal with the first of the coming observations at its end."""
        screening = self.screening.updated(learner, coming, maintenance)
        observations = (*self.observations, coming[0])
        end = len(observations)
        if end % _BETWEEN_RECENT_CHECKPOINTS:
            return Journal(self.checkpoints, observations, screening)
        checkpoints = self.checkpoints | {end: screening.with_states(FilterState.as_checkpoint)}
        dropped = _BETWEEN_CHECKPOINTS if end == _MOST_OBSERVATIONS else 0
        kept = {
            count - dropped: checkpoint
            for count, checkpoint in checkpoints.items()
            if count >= dropped
            and (count % _BETWEEN_CHECKPOINTS == 0 or count >= end - _BETWEEN_RECENT_CHECKPOINTS)
        }
        return Journal(kept, observations[dropped:], screening)


def _each_with_those_in_order(
    observations: Sequence[Observation],
) -> Iterator[tuple[Observation, Sequence[Observation]]]:
    """Each observation, and the coming ones from it on, as far as they keep to the order of sampling."""
    pairs = enumerate(pairwise(observations), start=1)
    late = [place for place, (earlier, later) in pairs if later.sampled < earlier.sampled]
    for start, stop in pairwise([0, *late, len(observations)]):
        for place in range(start, stop):
            yield observations[place], observations[place : min(place + LONGEST_WITHOUT_RETUNING, stop)]
