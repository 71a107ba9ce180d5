"""The plant's rules, from `gains=` and `dead_times=`, and what they allow a term of an equation to do."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from softgauge.clean.wiring import Wiring
from softgauge.core.arrays import Floats, Ints
from softgauge.core.errors import UserError
from softgauge.core.samples import Samples, find_tag, match_tag
from softgauge.core.times import format_duration, parse_duration
from softgauge.fitting import SAMPLE_SIZE, thin
from softgauge.fitting.settings import Settings, mistakes_in

LONGEST_DEAD_ROWS = 2000
"""A sensor, and a block exported to a control system, must buffer a row for each row of dead time."""
_TABLES = ("gains", "dead_times")

Columns = dict[str, Floats]
"""The values [points] of tags and derived inputs, by name and in their own units."""


@dataclass(frozen=True)
class Rule:
    """What the user knows of how one tag acts on the target."""

    tag: str
    sign: int
    """The sign of its gain, or zero where only a dead time is given."""
    dead_rows: tuple[int, int] | None
    """Its shortest and its longest dead time."""
    reaches: frozenset[str]
    """The tag, and the derived inputs that are made from it."""
    lower: Columns
    higher: Columns
    """Many operating points, each with the tag at a lower and at a higher value and other tags unchanged."""

    def direction(self, function: Callable[[Columns], Floats]) -> int:
        """1 if a function of the inputs only rises with the tag, -1 if it only falls, and otherwise 0."""
        before = function(self.lower)
        change = function(self.higher) - before
        rounding = 1e-9 * np.abs(before)
        return int((change > rounding).any()) - int((change < -rounding).any())


@dataclass(frozen=True)
class Allowed:
    """The signs of gain, and the dead times in rows, that the rules leave to a term. False if none."""

    signs: set[int]
    earliest: int
    latest: int

    def __bool__(self) -> bool:
        return bool(self.signs) and self.earliest <= self.latest


def allowed(rules: Sequence[Rule], inputs: Collection[str], function: Callable[[Columns], Floats]) -> Allowed:
    """What is allowed to a term in a `function` of these inputs. A sum of such terms keeps the rules."""
    signs = {-1, 1}
    earliest, latest = 0, LONGEST_DEAD_ROWS
    for rule in rules:
        if rule.reaches.isdisjoint(inputs):
            continue
        if rule.sign:
            signs &= {rule.sign * rule.direction(function)}
        if rule.dead_rows:
            earliest = max(earliest, rule.dead_rows[0])
            latest = min(latest, rule.dead_rows[1])
    return Allowed(signs, earliest, latest)


def ruled_inputs(rules: Sequence[Rule], inputs: Sequence[str]) -> tuple[int, ...]:
    """The columns of the inputs that some rule reaches."""
    return tuple(column for column, name in enumerate(inputs) if any(name in rule.reaches for rule in rules))


def ruled_tags(settings: Settings, wiring: Wiring, samples: Samples) -> dict[str, str]:
    """The tag for each name that is typed in the two tables. `wiring` has every candidate input."""
    known = dict.fromkeys([*samples.tags, *wiring.derived])
    by_name: dict[str, str] = {}
    for table in _TABLES:
        with mistakes_in(table):
            in_table = {name: find_tag(name, known) for name in getattr(settings, table)}
        tags = list(in_table.values())
        for tag in tags:
            named = f"`{table}=` names {tag!r}"
            reached = _reached(wiring, tag).intersection(wiring.inputs)
            if tags.count(tag) > 1:
                raise UserError(f"{named} twice.", "Keep one of its lines.")
            if not reached:
                raise UserError(f"{named}, from which no input is made.", "Remove that line.")
            if table == "gains" and tag in samples.states:
                raise UserError(f"{named}, whose states neither rise nor fall.", "Remove that line.")
            if settings.mode and find_tag(settings.mode, known) in reached:
                raise UserError(f"{named}, which sets `mode=`.", "Remove one of the two.")
        by_name |= in_table
    return by_name


def without_idle_rules(settings: Settings, wiring: Wiring) -> Settings:
    """The settings less the rules that reach no input, for a history that has only a sensor's own tags."""

    def acts(name: str) -> bool:
        tag = match_tag(name, [*wiring.tags, *wiring.derived])
        return tag is not None and not _reached(wiring, tag).isdisjoint(wiring.inputs)

    tables = {
        table: {name: rule for name, rule in getattr(settings, table).items() if acts(name)}
        for table in _TABLES
    }
    return settings.model_copy(update=tables)


def make_rules(
    settings: Settings, wiring: Wiring, samples: Samples, times: Ints, period: int
) -> tuple[Rule, ...]:
    """A rule for each tag in the two tables. `times` are those of the running rows that the fit may see."""
    if not settings.has_rules:
        return ()
    tags = ruled_tags(settings, wiring, samples)
    signs = {tags[name]: 1 if sign == "+" else -1 for name, sign in settings.gains.items()}
    dead_rows = {tags[name]: _in_rows(name, span, period) for name, span in settings.dead_times.items()}
    random = np.random.default_rng(0)
    seen = samples.at(wiring.tags, thin(times, SAMPLE_SIZE))
    # Tags that have so far moved together may part, so each is also tried beside other rows' values.
    points = dict(zip(wiring.tags, np.vstack([seen, random.permuted(seen, axis=0)]).T, strict=True))
    rules = []
    for tag in dict.fromkeys(tags.values()):
        values = _with_derived(wiring, points)[tag]
        shuffled = random.permutation(values)
        lower = _with_derived(wiring, points | {tag: np.minimum(values, shuffled)})
        higher = _with_derived(wiring, points | {tag: np.maximum(values, shuffled)})
        rules.append(Rule(tag, signs.get(tag, 0), dead_rows.get(tag), _reached(wiring, tag), lower, higher))
    return tuple(rules)


def _reached(wiring: Wiring, tag: str) -> frozenset[str]:
    """The tag, and the derived inputs that are made from it."""
    reached = {tag}
    for name, expression in wiring.derived.items():
        if reached.intersection(expression.tags):
            reached.add(name)
    return frozenset(reached)


def _with_derived(wiring: Wiring, given: Columns) -> Columns:
    columns = dict(given)
    for name, expression in wiring.derived.items():
        if name not in given:
            columns[name] = expression.evaluate(columns)
    return columns


def _in_rows(name: str, span: tuple[str, str], period: int) -> tuple[int, int]:
    """The whole numbers of rows within a span of dead times or, if there are none, the nearest."""
    shortest, longest = (parse_duration(text) / period for text in span)
    earliest, latest = math.ceil(shortest), math.floor(longest)
    if earliest > latest:
        earliest = latest = math.floor((shortest + longest + 1) / 2)
    if earliest > LONGEST_DEAD_ROWS:
        raise UserError(
            f"`dead_times=` gives {name!r} {span[0]}, which is over {LONGEST_DEAD_ROWS:,} rows of "
            f"{format_duration(period)}.",
            "Fit with a longer `period=`.",
        )
    return earliest, min(latest, LONGEST_DEAD_ROWS)
