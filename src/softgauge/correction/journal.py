"""The latest results in order of sampling. What was learned is a fold of `Screening.updated` over them.

When one comes late, or is withdrawn or confirmed, the fold starts again from a checkpoint before it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from softgauge.core.arrays import Ints
from softgauge.correction.features import Observation
from softgauge.correction.learner import FilterState, Learner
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

    def adding(self, learner: Learner, new: Observation, maintenance: Ints) -> "Journal":
        """The journal with one more observation, in its place."""
        if not self.observations or new.sampled >= self.observations[-1].sampled:
            return self._extended(learner, [new], maintenance)
        observations = sorted([*self.observations, new], key=lambda observation: observation.sampled)
        return self.revised(learner, observations, new.sampled, maintenance)

    def revised(
        self, learner: Learner, observations: Sequence[Observation], since: int, maintenance: Ints
    ) -> "Journal":
        """The journal with other observations or maintenance, which differ only from the time `since` on."""
        unchanged = sum(observation.sampled < since for observation in self.observations)
        if unchanged == len(self.observations) == len(observations):
            return self
        last_checkpoint = unchanged // _BETWEEN_CHECKPOINTS
        done = last_checkpoint * _BETWEEN_CHECKPOINTS
        screening = self.checkpoints[last_checkpoint].with_states(FilterState.from_checkpoint)
        rewound = Journal(self.checkpoints[: last_checkpoint + 1], self.observations[:done], screening)
        return rewound._extended(learner, observations[done:], maintenance)

    def _extended(self, learner: Learner, later: Sequence[Observation], maintenance: Ints) -> "Journal":
        checkpoints = self.checkpoints
        observations = self.observations
        screening = self.screening
        for observation in later:
            screening = screening.updated(learner, observation, maintenance)
            observations += (observation,)
            if len(observations) % _BETWEEN_CHECKPOINTS == 0:
                checkpoints += (screening.with_states(FilterState.as_checkpoint),)
            if len(checkpoints) > _CHECKPOINTS:
                checkpoints = checkpoints[1:]
                observations = observations[_BETWEEN_CHECKPOINTS:]
        return Journal(checkpoints, observations, screening)
