"""What `[gains]` and `[dead_times]` say of a tag, and what follows for each input that the tag reaches."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from softgauge.clean.wiring import Wiring
from softgauge.core.errors import UserError
from softgauge.core.signals import Floats, Ints, Samples, find_tag, match_tag
from softgauge.core.times import format_duration, parse_duration
from softgauge.fitting.settings import Settings

LONGEST_DEAD_ROWS = 2000
_POINTS = 2000


@dataclass(frozen=True)
class Rule:
    tag: str
    sign: int
    """Zero where only a dead time is given."""
    dead_rows: tuple[int, int] | None
    reaches: frozenset[str]
    """The tag, and the derived inputs that are made from it."""
    lower: dict[str, Floats]
    higher: dict[str, Floats]
    """Each input at many operating points, with the tag at a lower and at a higher value."""

    def direction(self, function: Callable[[dict[str, Floats]], Floats]) -> int | None:
        """1 if that function of the inputs only rises with the tag, -1 if it only falls, or else None."""
        before = function(self.lower)
        change, rounding = function(self.higher) - before, 1e-9 * np.abs(before)
        rises, falls = (change > rounding).any(), (change < -rounding).any()
        return None if rises == falls else 1 if rises else -1


@dataclass(frozen=True)
class Allowed:
    """What the rules leave to a term."""

    signs: frozenset[int] = frozenset({-1, 1})
    earliest: int = 0
    latest: int = LONGEST_DEAD_ROWS

    def __bool__(self) -> bool:
        return bool(self.signs) and self.earliest <= self.latest


def allowed(
    rules: Sequence[Rule], inputs: Iterable[str], function: Callable[[dict[str, Floats]], Floats]
) -> Allowed:
    """For a term in some function of these inputs. If every term keeps the rules, so does their sum."""
    limits, names = Allowed(), set(inputs)
    for rule in (each for each in rules if each.reaches & names):
        if rule.sign:
            direction = rule.direction(function)
            limits = replace(limits, signs=limits.signs & ({rule.sign * direction} if direction else set()))
        if rows := rule.dead_rows:
            limits = replace(
                limits, earliest=max(limits.earliest, rows[0]), latest=min(limits.latest, rows[1])
            )
    return limits


def ruled_inputs(rules: Sequence[Rule], inputs: Sequence[str]) -> tuple[int, ...]:
    return tuple(place for place, name in enumerate(inputs) if any(name in rule.reaches for rule in rules))


def named_tags(settings: Settings, wiring: Wiring, samples: Samples) -> dict[str, str]:
    """The tag for each name in the two tables. `wiring` has every candidate input."""
    tags: dict[str, str] = {}
    known = dict.fromkeys([*samples.tags, *wiring.derived])
    for table, names in ("gains", settings.gains), ("dead_times", settings.dead_times):
        for name in names:
            try:
                tag = find_tag(name, known)
            except UserError as error:
                raise UserError(f"[{table}]: {error}") from None
            if tag in (tags[other] for other in names if other in tags and other != name):
                raise UserError(f"[{table}] names {tag!r} twice. Keep one of its lines.")
            if not (reached := _reach(wiring, tag) & {*wiring.inputs}):
                raise UserError(f"[{table}] names {tag!r}, from which no input is made. Remove that line.")
            if table == "gains" and tag in samples.states:
                raise UserError(
                    f"[gains] names {tag!r}, whose states neither rise nor fall. Remove that line."
                )
            if settings.mode and find_tag(settings.mode, known) in reached:
                raise UserError(f"[{table}] names {tag!r}, which sets `mode=`. Remove one of the two.")
            tags[name] = tag
    return tags


def without_idle_rules(settings: Settings, wiring: Wiring) -> Settings:
    """For a fit on a served sensor's history, which holds only the tags that the sensor read."""

    def acts(name: str) -> bool:
        tag = match_tag(name, [*wiring.tags, *wiring.derived])
        return bool(tag and _reach(wiring, tag) & {*wiring.inputs})

    tables = {key: getattr(settings, key) for key in ("gains", "dead_times")}
    return settings.model_copy(
        update={
            key: {name: each for name, each in table.items() if acts(name)} for key, table in tables.items()
        }
    )


def make_rules(
    settings: Settings, wiring: Wiring, samples: Samples, times: Ints, period: int
) -> tuple[Rule, ...]:
    """`times` are those of the running rows that a fit may see."""
    if not (tags := named_tags(settings, wiring, samples)):
        return ()
    signs = {tags[name]: 1 if sign == "+" else -1 for name, sign in settings.gains.items()}
    delays = {tags[name]: _in_rows(name, span, period) for name, span in settings.dead_times.items()}
    random = np.random.default_rng(0)
    seen = samples.at(wiring.tags, times[:: 1 + len(times) // _POINTS])
    # Tags that have so far moved together may part, so each is also tried beside other rows' values.
    points = dict(zip(wiring.tags, np.vstack([seen, random.permuted(seen, axis=0)]).T, strict=True))
    rules = []
    for tag in dict.fromkeys(tags.values()):
        own = _with_derived(wiring, points)[tag]
        other = random.permutation(own)
        sides = (_with_derived(wiring, points | {tag: side(own, other)}) for side in (np.minimum, np.maximum))
        rules.append(Rule(tag, signs.get(tag, 0), delays.get(tag), _reach(wiring, tag), *sides))
    return tuple(rules)


def _reach(wiring: Wiring, tag: str) -> frozenset[str]:
    reached = {tag}
    for name, expression in wiring.derived.items():
        if reached & {*expression.tags}:
            reached.add(name)
    return frozenset(reached)


def _with_derived(wiring: Wiring, given: dict[str, Floats]) -> dict[str, Floats]:
    columns = dict(given)
    for name, expression in wiring.derived.items():
        if name not in given:
            columns[name] = expression.evaluate(columns)
    return columns


def _in_rows(name: str, span: tuple[str, str], period: int) -> tuple[int, int]:
    """The whole rows within the span or, if there are none, the nearest."""
    low, high = map(parse_duration, span)
    earliest, latest = -(-low // period), high // period
    if earliest > latest:
        earliest = latest = (low + high + period) // (2 * period)
    if earliest > LONGEST_DEAD_ROWS:
        raise UserError(
            f"[dead_times] gives {name!r} {span[0]}, which is over {LONGEST_DEAD_ROWS:,} rows of "
            f"{format_duration(period)}. Fit with a longer `period=`."
        )
    return earliest, min(latest, LONGEST_DEAD_ROWS)
