"""The latest results in order of sampling. What was learned is a fold of `Screening.updated` over them.

When one comes late, or is withdrawn or confirmed, the fold starts again from a checkpoint before it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from softgauge.core.arrays import Ints
from softgauge.correction.features import Observation
from softgauge.correction.learner import LONGEST_WITHOUT_RETUNING, FilterState, Learner
from softgauge.correction.screening import Screening

_BETWEEN_CHECKPOINTS = 64
"""Results. At most so many that did not change are learned again."""
_CHECKPOINTS = 5
"""So many reach back past every result that an expert still holds."""


@dataclass(frozen=True)
class Journal:
    """The latest observations, and what has been learned from them and from all before."""

    checkpoints: tuple[Screening, ...]
    """The screening before the first of `observations`, and after every `_BETWEEN_CHECKPOINTS` of them."""
    observations: tuple[Observation, ...]
    screening: Screening
    """The screening after the last of them."""

    @classmethod
    def start(cls, learner: Learner) -> "Journal":
        screening = Screening.start(learner)
        return cls((screening,), (), screening)

    def is_too_old(self, sampled: int) -> bool:
        """Whether a result from that time lies too far back to be put in its place."""
        oldest = self.checkpoints[0].last
        return oldest is not None and sampled < oldest.sampled

    def adding(self, learner: Learner, new: Sequence[Observation], maintenance: Ints) -> Iterator["Journal"]:
        """The journal after each new observation has been put in its place, or was too old for that."""
        journal = self
        for place, observation in enumerate(new):
            if not journal.observations or observation.sampled >= journal.observations[-1].sampled:
                journal = journal._extended(
                    learner, new[place : place + LONGEST_WITHOUT_RETUNING], maintenance
                )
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
        last_checkpoint = unchanged // _BETWEEN_CHECKPOINTS
        done = last_checkpoint * _BETWEEN_CHECKPOINTS
        checkpoints = self.checkpoints[: last_checkpoint + 1]
        journal = Journal(checkpoints, self.observations[:done], checkpoints[-1])
        for place in range(done, len(observations)):
            journal = journal._extended(learner, observations[place:], maintenance)
        return journal.completed()

    def _extended(self, learner: Learner, coming: Sequence[Observation], maintenance: Ints) -> "Journal":
        """The journal with the first of the coming observations at its end."""
        screening = self.screening.updated(learner, coming, maintenance)
        observations = (*self.observations, coming[0])
        checkpoints = self.checkpoints
        if len(observations) % _BETWEEN_CHECKPOINTS == 0:
            checkpoints += (screening.with_states(FilterState.as_checkpoint),)
        if len(checkpoints) > _CHECKPOINTS:
            return Journal(checkpoints[1:], observations[_BETWEEN_CHECKPOINTS:], screening)
        return Journal(checkpoints, observations, screening)
