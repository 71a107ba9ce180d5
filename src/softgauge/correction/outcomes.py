"""What users are told of each lab result: that it was applied or rejected, and any later change of mind."""

from dataclasses import dataclass, field

from softgauge.correction.features import Observation
from softgauge.correction.journal import Journal


@dataclass(frozen=True)
class Outcome:
    """What became of one lab result, in the row at `time`. Values are in the target's unit."""

    time: int
    sampled: int
    value: float
    estimate: float | None
    """The corrected estimate that stood at the sampling time, if there was one."""
    rejection: str | None
    """Why the result was rejected, or None if it was applied."""
    observation: Observation | None = None
    """What went into the journal, if anything did."""
    revised: bool = False
    """This replaces the result's earlier outcome, which later results or an operator have overturned."""


@dataclass
class Ledger:
    """Writes down the outcomes while a journal takes the results of one block of rows."""

    rejected: tuple[int, ...]
    """As `CorrectionState.rejected`."""
    observations: list[Observation]
    """All that the journal has had during the block, with their estimates."""
    outcomes: list[Outcome] = field(default_factory=list)

    def refuse(self, now: int, sampled: int, value: float, why: str, estimate: float | None = None) -> None:
        """Notes a result that the journal does not get."""
        self.outcomes.append(Outcome(now, sampled, value, estimate, why))

    def enter(self, now: int, new: Observation, journal: Journal) -> None:
        """Notes a result that this journal has just taken."""
        screening = journal.screening
        why = None
        if new.sampled in screening.governing.rejected:
            far = f"it is far from the estimate of {new.estimate:.4g} and from past results"
            why = f"{far}, so it looks mistyped"
            if journal.observations[-1].sampled == new.sampled:
                why = screening.ignored_because or why
            self.rejected += (new.sampled,)
        self.observations.append(new)
        self.revise(now, journal)
        self.outcomes.append(Outcome(now, new.sampled, new.value, new.estimate, why, new))

    def revise(self, now: int, journal: Journal) -> None:
        """Notes rejected results that now count, and applied ones that came from a stuck lab.

        Any other applied result stays so: one that is dropped later marked a passing move, and counted then.
        """
        repeats = journal.screening.repeats
        governing = journal.screening.governing.rejected
        before = set(self.rejected)
        stuck = governing[-repeats.count - 1 :] if repeats.stuck else ()
        self.rejected = tuple(time for time in governing if time in before or time in stuck)
        changed = before.symmetric_difference(self.rejected)
        for old in self.held_by(journal) if changed else ():
            if old.sampled in changed:
                why = (
                    "the lab has since given this very number too often"
                    if old.sampled in self.rejected
                    else None
                )
                self.outcomes.append(Outcome(now, old.sampled, old.value, old.estimate, why, revised=True))

    def held_by(self, journal: Journal) -> tuple[Observation, ...]:
        """The journal's observations, with their estimates."""
        in_order = sorted(self.observations, key=lambda observation: observation.sampled)
        return tuple(in_order[-len(journal.observations) :])
