"""A sensor's versions: as data, in the terminal and as a page."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from softgauge.core.verdict import Verdict
from softgauge.core.words import NOTHING, number
from softgauge.report.page import render_page
from softgauge.report.terminal import Printer, TextTable


class GainChange(NamedTuple):
    """A tag's gain in a version and in its parent. It is None in one that does not read the tag."""

    tag: str
    before: float | None
    after: float | None


class WentIn(NamedTuple):
    """One time that a version became current. `when` and `who` are empty if they were not noted."""

    when: str
    who: str
    why: str


@dataclass(frozen=True)
class ListedVersion:
    """All that is known of one version. A text is empty if it was not noted."""

    id: str
    status: str
    """current, previous, challenger, retired, or unused for a challenger that never went in."""
    made_by: str
    """fit or retrain."""
    when: str
    who: str
    files: Sequence[str]
    span: str
    """Of the results that it learned from."""
    recipe: str
    verdict: Verdict
    parent: str | None
    """The version that was current when it was made."""
    comparison: str
    """How it did against that one, as a challenger."""
    gains: Sequence[GainChange]
    went_in: Sequence[WentIn]
    folder: Path
    """Where it is kept, with any report."""

    @property
    def facts(self) -> list[tuple[str, str]]:
        """Each with its label."""
        facts = [
            ("Made", _signed(f"By {self.made_by} ({self.recipe})", self.when, self.who)),
            ("From", ", ".join(self.files) or "Its files were not noted."),
            ("Span", self.span),
            (f"Against {self.parent}", self.comparison),
            *(("Went in", _signed(why, when, who)) for when, who, why in self.went_in),
        ]
        return [(label, text) for label, text in facts if text]

    @property
    def gain_table(self) -> TextTable:
        columns = ["before", "after"] if self.parent else ["after"]
        titles = {"before": f"Gain in {self.parent}", "after": "Gain"}
        rows = [[change.tag, *(_gain(getattr(change, name)) for name in columns)] for change in self.gains]
        return TextTable("", ["Tag", *(titles[name] for name in columns)], rows)


def print_versions(versions: Sequence[ListedVersion]) -> None:
    out = Printer()
    for version in versions:
        out.line(f"{version.id}  {version.status}, {version.verdict.grade}", "bold")
        for label, text in version.facts:
            out.line(f"{label}: {text}")
        out.tables([version.gain_table] if version.gains else [])
        out.line()


def versions_html(name: str, versions: Sequence[ListedVersion]) -> str:
    return render_page("versions.html", name=name, versions=versions)


def _signed(text: str, when: str, who: str) -> str:
    return " · ".join(filter(None, [text, when, who]))


def _gain(gain: float | None) -> str:
    return NOTHING if gain is None else number(gain)
