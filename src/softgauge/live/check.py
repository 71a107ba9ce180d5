"""`serve --check`: tries every address, and writes nothing."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

from softgauge.core.errors import UserError
from softgauge.core.signals import BAD, match_tag
from softgauge.core.states import state_number
from softgauge.core.text import listed
from softgauge.core.times import SECOND
from softgauge.history.schema import FILE
from softgauge.live.lab_tag import sampling_time
from softgauge.live.links.link import Link, as_reading
from softgauge.live.scan import BRIDGED_SCANS, patience_s, scan_period
from softgauge.live.serving.estimator import doubt
from softgauge.live.serving.served import Setup, check_fit, plant_clock
from softgauge.live.web.guard import read_tokens
from softgauge.sensor.sensor import Sensor, load


class Finding(NamedTuple):
    mark: str
    """`ok`, `look` or `FAIL`. A heading or a conclusion has none."""
    text: str

    def __str__(self) -> str:
        return f"{self.mark:4}  {self.text}" if self.mark else self.text


async def check(setups: Sequence[Setup], say: Callable[[Finding], None]) -> None:
    """Raises `UserError` unless all is well."""
    config, sensors = setups[0].config, [load(setup.sensor_folder) for setup in setups]
    read_tokens(config.http)
    for setup, sensor in zip(setups, sensors, strict=True):
        plant_clock(setup, sensor, None)
        check_fit(setup, sensor)
        source = "the plant" if config.scans(setup.name) else "HTTP"
        tags = ", ".join(sensor.tags)
        say(Finding("", f"{setup.name}: {sensor.target} from {tags}, with samples from {source}."))
        if verdict := doubt(sensor):
            say(Finding("look", f"{setup.name} has no proven skill. {verdict}"))
    if not (config.link and (link := config.make_link())):
        return
    scanned = [pair for pair in zip(setups, sensors, strict=True) if config.scans(pair[0].name)]
    link.scan_s = scan_period(config, [sensor.period for _, sensor in scanned]) / SECOND
    for setup, _ in scanned:
        if (setup.state.path / FILE).exists():
            with setup.state.reading() as history:
                link.memory |= history.fact("link", {})
    values, read_s = await link.first_values(len(config.reads))
    findings = [_input(link, values, tag, address, sensors) for tag, address in config.link.tags.items()]
    for setup, sensor in scanned:
        findings += _shared_inputs(link, {tag: config.link.address(tag) for tag in sensor.tags})
        findings += _lab(link, values, setup, sensor)
    for field, address in config.writes:
        fault, untried = link.faults.get(address), link.untried_writes
        mark = "FAIL" if fault else "look" if untried else "ok"
        findings.append(Finding(mark, f"{field} -> {address}: {fault or untried or 'nothing was written'}"))
    if read_s > patience_s(link.scan_s):
        slow = read_s > (BRIDGED_SCANS + 1) * link.scan_s
        effect = "the sensor will be bad" if slow else "values will come a scan or more late"
        finding = f"A read takes {read_s:.1f} s of a {link.scan_s:g} s scan, so {effect}. Give a longer scan."
        findings.append(Finding("FAIL" if slow else "look", finding))
    for found in findings:
        say(found)
    if failures := sum(mark == "FAIL" for mark, _ in findings):
        raise UserError(f"{failures} of the checks failed. Correct those marked FAIL, and check again.")
    conclusion = "The mapping works."
    if config.writes and link.untried_writes:
        conclusion = (
            "The inputs work. Once the service runs, its page and /health show an output that is refused."
        )
    say(Finding("", conclusion))


def _shared_inputs(link: Link, addresses: Mapping[str, str]) -> Iterator[Finding]:
    """`addresses` are one sensor's, by tag. Two sensors may well read one node under two names."""
    for one, other in combinations(addresses, 2):
        if link.identity(addresses[one]) == link.identity(addresses[other]):
            yield Finding("FAIL", f"{one} and {other} both read {addresses[one]}. Give each its own address.")


def _input(
    link: Link, values: Mapping[str, object], tag: str, address: str, sensors: Sequence[Sensor]
) -> Finding:
    states = [state for sensor in sensors for state in sensor.origin.states_of(tag)]
    if (value := as_reading(values.get(address), states)) == BAD:
        wanted = f"a state such as {states[0]!r}" if states else "a number"
        found = f"{values[address]!r:.40} is not {wanted}" if address in values else "no value came"
        return Finding("FAIL", f"{tag} <- {address}: {link.faults.get(address, found)}")
    if states:
        warning = "" if value in map(state_number, states) else f", but the fit only had {listed(states)}"
        return Finding("look" if warning else "ok", f"{tag} <- {address}: {values[address]!r:.40}{warning}")
    warning = next(filter(None, (_range_warning(sensor, tag, value) for sensor in sensors)), "")
    return Finding("look" if warning else "ok", f"{tag} <- {address}: {value:g}{warning}")


def _lab(link: Link, values: Mapping[str, object], setup: Setup, sensor: Sensor) -> Iterator[Finding]:
    lab, clock = setup.config.of(setup.name).lab, plant_clock(setup, sensor, None)
    for address in filter(None, [lab.value, lab.sampled_at] if lab else []):
        fault, shown = link.faults.get(address), values.get(address) or "no result yet"
        if lab and values.get(address) and not fault:
            if address == lab.value:
                fault = f"{shown!r:.40} is not a number" if as_reading(shown) == BAD else None
            elif as_reading(values.get(lab.value)) not in (0, BAD):  # Until then, it may hold anything.
                try:
                    shown = clock.text(sampling_time(shown, clock, setup.pace.now()))
                except UserError as error:
                    fault = str(error)
        yield Finding("FAIL" if fault else "ok", f"lab <- {address}: {fault or shown}")


def _range_warning(sensor: Sensor, tag: str, value: float) -> str:
    """A wrong node or unit usually shows as a value that training never saw."""
    if (name := match_tag(tag, sensor.inputs)) is None:
        return ""
    envelope, index = sensor.cleaner.envelope, sensor.inputs.index(name)
    low, high = envelope.low[index], envelope.high[index]
    warning = f", outside the training range of {low:.4g} to {high:.4g}. Same unit?"
    return "" if low <= value <= high else warning
