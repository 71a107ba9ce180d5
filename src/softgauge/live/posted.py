"""Samples that are posted over HTTP. A request is taken whole or refused whole, and resending it is safe.

Posted samples run on their own times, and one that is dated ahead would make every true one late. So a lone
leap waits for a later sample to confirm it, and late samples may show that the history's end is misdated.
"""

import logging
import math
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field, StrictBool

from softgauge.connections import as_reading
from softgauge.core.arrays import Ints
from softgauge.core.codes import SWITCH_WORDS
from softgauge.core.errors import UserError, nearest_names
from softgauge.core.samples import BAD, Block, fold_tag, match_tag
from softgauge.core.times import DAY, LONG_AGO, NEVER, parse_duration
from softgauge.history.redating import Misdated, move_entries, smallest_leap
from softgauge.history.schema import EstimateRow, from_blobs, to_blobs
from softgauge.history.timebase import TimeBase, computer_time, offset_of
from softgauge.live.entries import Number, RequestBody, Time
from softgauge.live.served import NEAR_PRESENT, Conflict, ServedSensor

_MOST_ROWS = 200_000
"""The most rows that one request may complete, which bounds its time and memory."""
_LEAP_PERIODS = 10
"""A gap of so many periods is no leap, even if it is over `max_ahead`."""
_STRAY_SAMPLES = 5
"""So few samples are no evidence against one that contradicts them."""
_MISDATED = "Samples are being refused, since they are dated {}. Check the sender's clock."

PostedValue = Number | StrictBool | Annotated[str, Field(strict=True, max_length=200)] | None

log = logging.getLogger(__name__)


class Sample(RequestBody):
    """The readings of some tags at one time."""

    time: Time
    values: dict[Annotated[str, Field(max_length=500)], PostedValue]
    """By tag. null is a bad reading; a tag that is left out has no entry; others are ignored."""


class SampleInbox:
    """Takes one sensor's posted samples."""

    def __init__(self, served: ServedSensor) -> None:
        self.served = served
        self._held = served.history.fact("held")
        """A sample that leapt ahead: its time, and its readings as a blob in hexadecimal."""
        self._late_lead = LONG_AGO
        """How far late samples are ahead of this computer's clock."""
        self._late_since = NEVER
        """Since when that lead has been steady."""
        self._backfilled: int | None = None
        """The time of the sample before a gap for which a backlog has come."""

    def take(self, samples: Sequence[Sample]) -> list[EstimateRow]:
        """The rows that the samples complete. Resent samples get the rows that they got the first time."""
        served = self.served
        if served.setup.link:
            raise Conflict(
                f"{served.name} is scanned from the plant.", 'To post samples, set its `.source="http"`.'
            )
        if not samples:
            return []
        with served.lock:
            # Without a zone, the first sample decides how times are written, whatever was entered before it.
            decides = served.last_sample == LONG_AGO and not served.clock.zone
            clock = (TimeBase(None, None) if decides else served.clock).settled(samples[0].time)
            block = self._block(samples, clock)
            self._check_reach(block, clock)
            if decides:
                self._adopt(clock, offset_of(samples[0].time))
            first = int(block.times[0])
            if first < served.last_sample and served.recorder.readings(first) is None:
                self._redate_if_misdated(block.times)
            is_new = block.times > served.last_sample
            rows = [] if is_new.all() else self._earlier_answer(block[~is_new])
            if is_new.any():
                rows += self._feed(block[is_new])
            served.clock_problem = None
            return rows

    def _block(self, samples: Sequence[Sample], clock: TimeBase) -> Block:
        """The samples in time order, each once, with the history's columns."""
        tags = self.served.estimator.tags
        names = {name for sample in samples for name in sample.values}
        tag_of = {name: match_tag(name, tags) for name in names}
        if names and not any(tag_of.values()):
            raise UserError(
                "None of the values is for a tag of this sensor.", nearest_names(min(names), tags)
            )
        states = {name: self.served.sensor.origin.states_of(name) for name in names if tag_of[name]}
        by_time: dict[int, dict[str | None, float]] = {}
        for sample in samples:
            readings = {
                tag_of[name]: _reading(name, value, states[name])
                for name, value in sample.values.items()
                if name in states
            }
            if by_time.setdefault(clock.parse(sample.time), readings) != readings:
                raise UserError(
                    f"There are two different samples at {sample.time}.", "Send one for each time."
                )
        times = sorted(by_time)
        values = [[by_time[time].get(tag, math.nan) for tag in tags] for time in times]
        return Block(np.array(times, np.int64), np.array(values))

    def _check_reach(self, block: Block, clock: TimeBase) -> None:
        served = self.served
        last = int(block.times[-1])
        if last > clock.latest(served.pace.now()) + parse_duration(served.setup.config.max_ahead):
            served.clock_problem = _MISDATED.format("ahead of this computer's clock")
            raise UserError(
                f"{clock.text(last)} is in the future, and would make every sample until then late.",
                "Check the sender's clock and time zone.",
            )
        if served.sensor.cleaner.grid.new_rows(block.times).sum() > _MOST_ROWS:
            raise UserError(f"These samples span over {_MOST_ROWS:,} rows.", "Send them in shorter spans.")

    def _adopt(self, clock: TimeBase, offset: int) -> None:
        """Take up the time base of the first sample, which is `offset` ahead of UTC if it has one.

        Earlier entries that were written the other way keep the time of day that was typed.
        """
        served = self.served
        if served.clock.utc not in (None, clock.utc):
            shift = offset if clock.utc else -served.history.fact("entry_offset", 0)
            served.rewrite(None, lambda history: move_entries(history, shift), utc=clock.utc)
        served.clock = clock
        served.recorder.add_facts(utc=clock.utc)

    def _earlier_answer(self, block: Block) -> list[EstimateRow]:
        """The rows of samples that were taken before. Any other sample that is not the newest is refused."""
        served = self.served
        times = block.times.tolist()
        for time, values in zip(times, block.values, strict=True):
            blob = served.recorder.readings(time)
            stored = np.frombuffer(blob or b"", "<f8")  # Shorter, if a swap has added tags since.
            if blob is None or not np.array_equal(stored, values[: len(stored)], equal_nan=True):
                finding = "is late" if blob is None else "differs from the one already taken for that time"
                served.clock_problem = _MISDATED.format("before the history's last one")
                raise Conflict(
                    f"The sample at {served.clock.text(time)} {finding}, so nothing in this request was "
                    "taken.",
                    f"Send samples later than {served.clock.text(served.last_sample)}.",
                )
        return served.recorder.rows_completed(times[0], times[-1])

    def _feed(self, block: Block) -> list[EstimateRow]:
        """Feed new samples, but hold back a last one that leaps ahead."""
        served = self.served
        block = self._with_held(block)
        if self._ends_in_leap(block):
            self._hold([int(block.times[-1]), to_blobs(block.values)[-1].hex()])
            block = block[:-1]
        if not len(block):
            served.save()
            return []
        rows = served.feed(block, durable=True)
        served.sender_zone.observe(served.last_sample, served.fed_at, served.max_silence)
        served.outage = None
        return rows

    def _with_held(self, block: Block) -> Block:
        """A later sample confirms the one that is held, and an earlier one shows it to be misdated."""
        if not self._held:
            return block
        time, readings = self._held
        self._hold(None)
        if time > block.times[-1]:
            details = {"sensor": self.served.name, "at": self.served.clock.text(time)}
            log.warning("A sample was dated far ahead of those around it, and is dropped.", extra=details)
        elif time not in block.times:
            at = block.times.searchsorted(time)
            values = from_blobs([bytes.fromhex(readings)], block.values.shape[1])
            return Block(np.insert(block.times, at, time), np.insert(block.values, at, values, axis=0))
        return block

    def _hold(self, sample: list[int | str] | None) -> None:
        self._held = sample
        self.served.recorder.add_facts(held=sample)

    def _ends_in_leap(self, block: Block) -> bool:
        """Whether the last sample is much further on than the clock has moved, and not at the present."""
        served = self.served
        last = int(block.times[-1])
        before = int(block.times[-2]) if len(block) > 1 else served.last_sample
        usual_gap = max(parse_duration(served.setup.config.max_ahead), _LEAP_PERIODS * served.sensor.period)
        waited = served.pace.now() - served.fed_at
        return (
            before > LONG_AGO and last - before > usual_gap + waited and abs(last - served.now) > NEAR_PRESENT
        )

    def _redate_if_misdated(self, late_times: Ints) -> None:
        """If these late samples show the history's end to be misdated, move it to just before them.

        The module `redating` has the principle, and docs/live-reference.md the rules as a table.
        """
        served = self.served
        history = served.history
        period = served.sensor.period
        time = int(late_times[0])
        last = served.last_sample
        now = served.pace.now()
        present = now if served.clock.utc else computer_time(now)
        if (
            last - time <= smallest_leap(period)
            or abs(last - present) <= NEAR_PRESENT
            or served.recorder.samples
        ):
            return

        if abs(time - now - self._late_lead) > served.max_silence:
            self._late_lead = time - now
            self._late_since = now
        steady_for = now - self._late_since if served.could_be_now(time) else 0
        resumed = history.sample_after(time)
        in_gap = resumed - time > smallest_leap(period) and not (late_times[1:2] >= resumed).any()
        if not in_gap and steady_for < DAY:
            return

        misdated = Misdated.find(history, ((last - time) // period + 1) * period, period)
        patience = misdated.patience(history)
        in_one_leap = in_gap and last - misdated.shift < time
        only_strays = history.sample_time(_STRAY_SAMPLES) < misdated.first
        undoes_leap = misdated.closes_gap and misdated.before != self._backfilled
        at_present = abs(time - present) <= NEAR_PRESENT and served.could_be_now(time)
        # The sender may share this computer's clock, so their agreement alone moves no long, whole history.
        clocks_agree = at_present and (misdated.before > LONG_AGO or patience < DAY)
        outlasted = steady_for >= max(patience, 2 * served.max_silence)
        if outlasted or (in_one_leap and (only_strays or undoes_leap or clocks_agree)):
            served.redate(misdated)
        else:
            self._backfilled = history.sample_before(resumed)


def take_for_all(inboxes: Sequence[SampleInbox], samples: Sequence[Sample]) -> None:
    """Give the samples to each posted sensor that has a tag in them, and then raise the first refusal."""
    names = {name for sample in samples for name in sample.values}
    concerned = [
        inbox
        for inbox in inboxes
        if not inbox.served.setup.link and any(match_tag(name, inbox.served.estimator.tags) for name in names)
    ]
    refusals = []
    for inbox in concerned or inboxes[:1]:  # If it concerns none, the first says why.
        try:
            inbox.take(samples)
        except UserError as error:
            refusals.append(type(error)(error.finding, *error.remedies, place=inbox.served.name))
    if refusals:
        raise refusals[0]


def _reading(tag: str, value: float | str | None, states: tuple[str, ...]) -> float:
    """A posted value as a reading. A sender can be told of a mistake, so odd text is refused, not bad."""
    if isinstance(value, str):
        if not states and (value.isdecimal() or fold_tag(value) not in SWITCH_WORDS):
            finding = f"{tag} is {value!r:.40}, which is not a valid number."
            raise UserError(finding, "Send null for a bad reading.")
    elif states and value is not None and as_reading(value, states) == BAD:
        raise UserError(f"{tag} is {value}, which is not a state such as {states[0]!r}.", "Send its text.")
    return as_reading(value, states)
