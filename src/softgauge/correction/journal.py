"""The latest results in order of sampling, with beliefs to go back to for one that is late or withdrawn."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from softgauge.core.packing import Stowed
from softgauge.core.signals import Ints
from softgauge.correction.learner import WINDOW, Belief, Learner
from softgauge.correction.screening import Lesson

AT_HAND = 32
_NEAR = (16, 48)
"""A belief is kept after every so many results, for so many more."""
_FAR = (128, 128 + WINDOW + 32)
"""The same for a few older ones, which reach back past every result that an expert still holds."""


@dataclass(frozen=True)
class Checkpoint:
    count: int
    """How many results came before it."""
    belief: Stowed[Belief]


@dataclass(frozen=True)
class Older:
    lessons: tuple[Lesson, ...] = ()


@dataclass(frozen=True)
class Journal:
    checkpoints: tuple[Checkpoint, ...]
    older: Stowed[Older]
    latest: tuple[Lesson, ...]
    """At least `AT_HAND` lessons, if there are so many."""
    count: int
    """How many results there have been, those before the first checkpoint included."""
    belief: Belief
    """What all the results have taught."""

    @classmethod
    def start(cls, learner: Learner) -> "Journal":
        return cls((Checkpoint(0, Stowed(belief := learner.start())),), Stowed(Older()), (), 0, belief)

    @property
    def lessons(self) -> tuple[Lesson, ...]:
        """All those after the first checkpoint."""
        return self.older.get().lessons + self.latest

    def has_passed(self, sampled: int) -> bool:
        """Whether a result from that time lies too far back to be put in its place."""
        return self.checkpoints[0].count > 0 and self._is_late(sampled) and sampled < self.lessons[0].sampled

    def _is_late(self, sampled: int) -> bool:
        return bool(self.latest) and sampled < self.latest[-1].sampled

    def adding(self, learner: Learner, lesson: Lesson, events: Ints) -> "Journal":
        if not self._is_late(lesson.sampled):
            return self._extended(learner, [lesson], events)
        lessons = sorted([*self.lessons, lesson], key=lambda each: each.sampled)
        return self.revised(learner, lessons, lesson.sampled, events)

    def revised(self, learner: Learner, lessons: list[Lesson], since: int, events: Ints) -> "Journal":
        """With `lessons` in place of its own, from which they differ only from that sampling time on."""
        first, own = self.checkpoints[0].count, self.lessons
        if (same := sum(each.sampled < since for each in own)) == len(own) == len(lessons):
            return self
        kept = tuple(each for each in self.checkpoints if each.count - first <= same)
        done = kept[-1].count - first
        journal = _at_checkpoint(kept, own[:done], kept[-1].belief.get().whole())
        return journal._extended(learner, lessons[done:], events)

    def _extended(self, learner: Learner, later: Iterable[Lesson], events: Ints) -> "Journal":
        journal = self
        for lesson in later:
            belief, latest = learner.learn(journal.belief, lesson, events), (*journal.latest, lesson)
            journal = replace(journal, latest=latest, count=journal.count + 1, belief=belief)._marked()
        return journal

    def _marked(self) -> "Journal":
        """With a new checkpoint if one is due, and without the checkpoints and lessons that have expired."""
        if (count := self.count) % _NEAR[0]:
            return self
        kept = tuple(
            each
            for each in (*self.checkpoints, Checkpoint(count, Stowed(self.belief.light())))
            if any(each.count % every == 0 and count - each.count < reach for every, reach in (_NEAR, _FAR))
        )
        return _at_checkpoint(kept, self.lessons[kept[0].count - self.checkpoints[0].count :], self.belief)


def _at_checkpoint(kept: tuple[Checkpoint, ...], lessons: tuple[Lesson, ...], belief: Belief) -> Journal:
    return Journal(kept, Stowed(Older(lessons[:-AT_HAND])), lessons[-AT_HAND:], kept[-1].count, belief)
