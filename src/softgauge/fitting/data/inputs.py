"""The candidate inputs of a fit: the tags that the user allows, and those that plant knowledge derives."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from softgauge.clean.expression import (
    AS_MODE,
    Expression,
    duty_number,
    mode_input,
    not_a_number,
    numbered_states,
    parse_expression,
    state_indicators,
)
from softgauge.clean.wiring import Wiring
from softgauge.core.errors import UserError
from softgauge.core.samples import Samples, find_tag, match_tag
from softgauge.fitting.data.results import derived_target
from softgauge.fitting.data.stops import is_always
from softgauge.fitting.settings import Settings, mistakes_in


def make_wiring(
    samples: Samples, target: str, settings: Settings, finds_mode: bool = False, metered: bool = False
) -> Wiring:
    """The wiring of every candidate input, with the user's derived tags, running condition and mode.

    With `finds_mode`, a derived tag's choice of duty equipment is the mode, if the user names none. With
    `metered`, the target is known in service, and is an input.
    """
    known = list(samples.tags)
    derived: dict[str, Expression] = {}

    def refuse_target(tags: Collection[str], user: str) -> None:
        if target in tags and not metered:
            raise UserError(
                f"{user} uses the target {target!r}, which is unknown in service.", "Use other tags."
            )

    def parse(text: str, setting: str, user: str) -> Expression:
        with mistakes_in(setting):
            expression = parse_expression(text, dict.fromkeys([*known, target]), samples.states)
        refuse_target(expression.tags, user)
        return expression

    def derive(name: str, text: str) -> None:
        if match_tag(name, [*known, target]):
            raise UserError(f"The derived tag {name!r} has the name of another tag.", "Give it its own.")
        derived[name] = parse(text, "derived", f"The derived tag {name!r}")
        known.append(name)

    _refuse_settings_in("derived", settings.derived)
    of_target = derived_target(samples, target, settings.derived)
    for name, text in settings.derived.items():
        if not (of_target and match_tag(name, [target])):
            derive(name, text)
    pump_ratios = {}
    if settings.pump:
        # By the affinity laws, flow goes as speed and torque as density times speed squared.
        current, speed, flow = map(repr, _find_tags("pump", settings.pump.tags, known))
        pump_ratios = {"flow / speed": f"{flow} / {speed}", "current / speed^2": f"{current} / {speed} ** 2"}
    for name, text in pump_ratios.items():
        derive(name, text)

    chosen = _find_tags("inputs", settings.inputs, known)
    refuse_target(chosen, "`inputs=`")
    for tag in chosen:
        if tag in samples.states:  # A detected running condition may name one of its indicators.
            known += state_indicators(tag, samples.states[tag])
    running = None if is_always(settings.running) else parse(str(settings.running), "running", "`running=`")
    states = state_tags(samples, [*derived.values(), running])
    if target in states:
        raise UserError(f"The target {target!r} holds states, and only a number can be estimated.")

    # A tag with states is an input only if the user names it, and then as an indicator for each state.
    excluded = {target, *_find_tags("exclude", settings.exclude, known)}
    if of_target and not (chosen or metered):
        excluded |= _made_from(of_target.tags, derived)
    candidates = dict.fromkeys([*chosen, *pump_ratios] if chosen else known)
    inputs = [tag for tag in candidates if tag not in excluded and tag not in states]
    for tag in chosen:
        if tag in states and tag not in excluded:
            indicators = state_indicators(tag, states[tag])
            derived |= indicators
            inputs += indicators

    needed = needed_inputs(settings, dict.fromkeys([*known, target]))
    refuse_target(needed, "`formula=` or `mode=`")
    for tag in needed:
        if tag in states:
            if not match_tag(settings.mode or "", [tag]):
                raise not_a_number(tag)
            numbered = numbered_states(tag, states[tag])
            derived |= numbered
            inputs += numbered
        elif tag not in inputs:
            inputs.append(tag)
    meter = None
    if metered:
        if of_target:
            derived = {target: of_target} | derived
        meter = target
        if not is_always(settings.valid):  # An invalid reading counts as missing.
            meter = f"{target} while valid"
            valid = parse(str(settings.valid), "valid", "`valid=`")
            derived[meter] = Expression(f"{target!r} if {valid.text} else 0 / 0", valid.state_tags)
        inputs = [meter, *(tag for tag in inputs if tag != target)]
    if not inputs:
        raise UserError(f"No tag is left to estimate {target!r} from.", "Export more tags, or exclude fewer.")

    mode = mode_input(settings.mode, inputs) if settings.mode else None
    wiring = Wiring(samples.tags, derived, tuple(inputs), running, mode, meter).keeping(inputs)
    return _with_duty_as_mode(wiring) if finds_mode and not (settings.mode or settings.has_rules) else wiring


def _made_from(tags: Collection[str], derived: Mapping[str, Expression]) -> set[str]:
    """These tags and all that are derived from them. As inputs, a derived target's would give it away."""
    made = set(tags)
    for name, expression in derived.items():
        if made.intersection(expression.tags):
            made.add(name)
    return made


def _with_duty_as_mode(wiring: Wiring) -> Wiring:
    """Two pumps never read quite alike, so whatever picks the duty tag of a derived input is a mode."""
    for name, expression in wiring.derived.items():
        if number := duty_number(expression):
            mode = f"choice of {name}{AS_MODE}"
            return replace(
                wiring, derived={**wiring.derived, mode: number}, inputs=(*wiring.inputs, mode), mode=mode
            )
    return wiring


def state_tags(samples: Samples, expressions: Sequence[Expression | None]) -> dict[str, tuple[str, ...]]:
    """The states of each tag that has some. A tag that an expression compares with RUNNING has two."""
    given = list(filter(None, expressions))
    compared = (tag for expression in given for tag in expression.state_tags if tag in samples.tags)
    states: dict[str, tuple[str, ...]] = {**dict.fromkeys(compared, ("Off", "On")), **samples.states}
    for expression in given:
        for tag in expression.tags:
            if tag in states and tag not in expression.state_tags:
                raise not_a_number(tag)
    return states


def parsed_formula(settings: Settings, tags: Collection[str]) -> Expression | None:
    """The user's formula, as an expression over `tags` and its constants."""
    constants = settings.constants
    if settings.formula is None:
        if constants:
            raise UserError(
                "`constants=` needs a formula to use them.", 'Add one, as in `formula="k * flow"`.'
            )
        return None
    _refuse_settings_in("constants", constants)
    for name in constants:
        if match_tag(name, tags):
            raise UserError(f"The constant {name!r} has the name of a tag.", "Give it its own.")
    with mistakes_in("formula"):
        expression = parse_expression(settings.formula, [*tags, *constants])
        if set(expression.tags) <= set(constants):
            raise UserError(f"The formula {settings.formula!r} names no tag.", "Write it like: k * flow")
    for name in constants:
        if name not in expression.tags:
            raise UserError(f"The constant {name!r} is not in the formula.", "Use it, or remove it.")
    return expression


def needed_inputs(settings: Settings, tags: Collection[str]) -> list[str]:
    """The `tags` that the formula, the pump and the mode read. They stay inputs even if they never moved."""
    formula = parsed_formula(settings, tags)
    needed = [tag for tag in formula.tags if tag not in settings.constants] if formula else []
    if settings.pump:
        needed += _find_tags("pump", settings.pump.tags, tags)
    if settings.mode:
        needed += _find_tags("mode", [mode_input(settings.mode, tags) or settings.mode], tags)
    return needed


def _find_tags(setting: str, names: Sequence[str], tags: Collection[str]) -> list[str]:
    with mistakes_in(setting):
        return [find_tag(name, tags) for name in names]


def _refuse_settings_in(table: str, keys: Collection[str]) -> None:
    """In TOML, a setting that is typed below a table's heading becomes a key of that table."""
    for key in keys:
        if key in Settings.model_fields:
            raise UserError(
                f"{key!r} is a setting, but stands under `{table}=`.", "Move it above that table."
            )
