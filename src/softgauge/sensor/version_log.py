"""`versions.json`, a stored format: each version of a sensor, and each time that one became current.

Times are nanoseconds in UTC, and None where nobody noted them.
"""

from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Self

LOG = "versions.json"


@dataclass(frozen=True)
class Version:
    """How a sensor came to be. What the sensor says of itself, such as its grade, is not repeated."""

    id: str
    made_by: str = "fit"
    """The job: fit or retrain."""
    time: int | None = None
    who: str = ""
    files: tuple[str, ...] = ()
    parent: str | None = None
    """The version that was current when it was made."""
    comparison: str = ""
    """How a challenger did against that one."""


@dataclass(frozen=True)
class Promotion:
    """A version became the current one."""

    id: str
    asked_as: str = "folder"
    """challenger, previous, folder (the latest fit) or, where it was named by its id, version."""
    time: int | None = None
    who: str = ""
    reason: str = ""

    def note(self, replaced: str) -> str:
        """As the audit trail words it."""
        return f"Sensor {self.id} ({self.asked_as}) replaced {replaced}. {self.reason}".strip()


@dataclass(frozen=True)
class VersionLog:
    """The versions and their promotions, each the oldest first."""

    versions: tuple[Version, ...] = ()
    promotions: tuple[Promotion, ...] = ()
    challenger: str | None = None
    """The id of the latest retrained sensor."""
    fitted: str | None = None
    """The id of the latest fit."""
    at_top: str | None = None
    """The id of the sensor whose copy is at the top of the folder."""

    @property
    def ids(self) -> list[str]:
        return [version.id for version in self.versions]

    @property
    def current(self) -> str | None:
        return self.promotions[-1].id if self.promotions else None

    @property
    def previous(self) -> str | None:
        """The version that the current one replaced."""
        return self.promotions[-2].id if len(self.promotions) > 1 else None

    @property
    def rolled_back(self) -> bool:
        """Whether the current version came by a rollback. A second one in a row undoes the first."""
        rollbacks = takewhile(lambda promotion: promotion.asked_as == "previous", reversed(self.promotions))
        return len(list(rollbacks)) % 2 == 1

    def adding(self, version: Version) -> Self:
        """The log with that version. The same sensor made twice is one version."""
        if version.id in self.ids:
            return self
        return replace(
            self, versions=(*self.versions, replace(version, parent=version.parent or self.current))
        )

    def promoting(self, promotion: Promotion) -> Self:
        """The log in which that version is current."""
        if promotion.id == self.current:
            return self
        return replace(self, promotions=(*self.promotions, promotion))

    def with_fit(self, version: Version) -> Self:
        """The log after a fit into the folder, which makes its sensor current."""
        reason = "The folder was fitted again." if self.current else "The first fit."
        promotion = Promotion(version.id, "folder", version.time, version.who, reason)
        return replace(self.adding(version).promoting(promotion), fitted=version.id)
