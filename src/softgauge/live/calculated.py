"""A plant's calculated outputs in service.

An output follows its sensors' histories: it calculates a row once each of them has got that far. Its own
latest row says where to go on. So a restart, a filled gap or a sensor whose samples come late neither loses
an amount nor counts one twice, and the rows are those of `predict`.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial

import numpy as np

from softgauge.core.errors import UserError
from softgauge.core.samples import Block, find_tag
from softgauge.core.storage import locked
from softgauge.history.recorder import Recorder
from softgauge.history.redating import Misdated
from softgauge.history.schema import NotStored
from softgauge.limits import limits_in
from softgauge.live.config import Setup
from softgauge.live.served import ServedSensor
from softgauge.live.stream import Stream, Totalled
from softgauge.plant.calculator import Calculator
from softgauge.plant.outputs import CalculatedOutput, OutputRows

_WARM_UP_ROWS = 4096
"""Calculated again at a start, so that the holds and a flow's checks are as good as before."""
_EXPIRY_ROWS = 2000
"""Old rows are removed after every so many new ones."""


@contextmanager
def outputs_in_service(sensors: Sequence[ServedSensor]) -> Iterator[list["ServedOutput"]]:
    """Lock and resume the history of each output that these sensors lead, and at the end bring it up."""
    by_name = {served.name: served for served in sensors}
    with ExitStack() as stack:
        outputs = []
        for setup in (setup for served in sensors for setup in served.setup.led):
            stack.enter_context(locked(setup.state_folder.path, "service", "state"))
            recorder = Recorder(setup.state_folder.path, setup.name, with_reserve=False)
            stack.enter_context(closing(recorder.database))
            assert setup.output
            outputs.append(ServedOutput(setup, recorder, setup.output, by_name))
            stack.callback(outputs[-1].catch_up)
        yield outputs


class ServedOutput(Stream):
    """A calculated output in service. It takes a sensor's lock while it holds its own, never the reverse."""

    def __init__(
        self, setup: Setup, recorder: Recorder, output: CalculatedOutput, served: Mapping[str, ServedSensor]
    ) -> None:
        super().__init__(setup, recorder)
        self.output = output
        self.leader = served[output.leader]
        self.sensors = [served[name] for name in dict.fromkeys([output.leader, *output.sensors])]
        self.limits = limits_in(output.settings, self.settings)
        self.unit = self.settings.unit or output.settings.unit
        self.totalled = Totalled(output, output.basis) if output.settings.total else None
        self._until_expiry = 0
        self._started_with: list[tuple[str, int]] = []
        """Each sensor's id and `rewrites`, when the calculator was started."""
        self._start()
        self.catch_up()

    @property
    def now(self) -> int:
        return self.leader.now

    @property
    def behind(self) -> int:
        return max(served.behind for served in self.sensors)

    def catch_up(self) -> None:
        """Calculate and store every row that its sensors have reached. A failure stops no other output."""
        with self.lock:
            self.clock = self.leader.clock
            try:
                if self._started_with != self._versions():
                    self._start()
                jumps = sum(served.jumps for served in self.sensors)
                # Read first, since an outage that ends meanwhile must not pass an old row for the present.
                outages = [f"{served.name}: {served.outage}" for served in self.sensors if served.outage]
                while not self._mismatch() and (samples := self._next_samples()):
                    self._calculate(samples)
                    self._save()
                if self.recorder.problems["written"]:
                    self._save()
                self.jumps = jumps
                self.outage = "; ".join(outages) or self._mismatch()
            except Exception:
                if self._started_with:
                    self.log.exception("The calculation failed.")
                self._started_with = []
                self.outage = "the calculation failed; see the service's log"

    def _versions(self) -> list[tuple[str, int]]:
        return [(served.estimator.id, served.rewrites) for served in self.sensors]

    def _mismatch(self) -> str | None:
        """Why its rows cannot be matched with its sensors', if they cannot."""
        if len({served.clock.utc for served in self.sensors}) > 1:
            return "the times of some of its sensors have a zone, and the others have none"
        if self._counted_until > self.leader.last_sample:
            return f"its history is ahead of that of {self.leader.name}"
        return None

    @property
    def _counted_until(self) -> int:
        return self.latest.time if self.latest else self._since

    def _start(self) -> None:
        """Make the calculator for the sensors that are now in service, and go back to warm it up."""
        versions = self._versions()
        leader = self.leader
        with leader.lock:
            last_sample = leader.last_sample
            redatings = leader.history.fact("redatings", [])
        self.clock = leader.clock
        self.period = leader.period
        self._follow_redatings(redatings)
        self._since: int = min(self.history.fact("since", last_sample), last_sample)
        self.recorder.add_facts(since=self._since, unit=self.unit)
        self._save()
        sensors = {served.name: served.sensor for served in self.sensors}
        try:
            self._calculator = Calculator.of(self.output, sensors)
        except UserError as error:
            raise UserError(error.finding, *error.remedies, place=self.name) from None
        self._state = self._calculator.start()
        self._cleaner = sensors[leader.name].cleaner
        self._cleaner_state = self._cleaner.start()
        self._read_until = self._counted_until - _WARM_UP_ROWS * self.period
        self._started_with = versions

    def _follow_redatings(self, redatings: Sequence[list[int]]) -> None:
        """Where a wrong clock's rows have been moved in the leader's history, move its own alike."""
        followed = self.history.fact("followed", {}).get(self.leader.name, len(redatings))
        for count, fields in enumerate(redatings[followed:], followed + 1):
            move = partial(Misdated(*fields).move, now=self.pace.now())
            self.recorder.commit(rewrite=move, followed={self.leader.name: count})
            self.latest = self.history.latest_row()
            self.watch.reload()
        self.recorder.add_facts(followed={self.leader.name: len(redatings)})

    def _next_samples(self) -> Block | None:
        """The next of the leader's samples, as far as no sensor's row is still to come."""
        leader = self.leader
        until = min(served.next_row for served in self.sensors) - 1
        with leader.lock:
            return leader.recorder.next_samples(self._read_until, until, len(leader.estimator.tags))

    def _select(self, samples: Block, tags: Sequence[str]) -> Block:
        stored = self.leader.estimator.tags
        return Block(samples.times, samples.values[:, [stored.index(find_tag(tag, stored)) for tag in tags]])

    def _flags(self, samples: Block) -> np.ndarray:
        """The leader's flags of the rows that the samples complete, if needed. No history keeps those."""
        rows = None
        if self._calculator.input_flows:
            own = self._select(samples, self._cleaner.wiring.tags)
            self._cleaner_state, rows = self._cleaner.apply(self._cleaner_state, own)
        return np.zeros((0, 0), np.uint8) if rows is None else rows.flags

    def _calculate(self, samples: Block) -> None:
        last = int(samples.times[-1])
        parts = {}
        for served in self.sensors:
            with served.lock:
                stored = served.recorder.rows(self._read_until - served.period, last)
            parts[served.name] = OutputRows.of_records(stored)
        tags = self._select(samples, self.output.tags)
        self._state, rows = self._calculator.step(self._state, tags, parts, self._flags(samples))
        self._read_until = last
        if new := self._add_rows(rows, rows, self._counted_until):
            self.latest = new[-1]
            self._until_expiry -= len(new)

    def _save(self) -> None:
        """What a crash or a full disk loses is calculated again, so nothing waits for the disk."""
        keep = self._to_keep(self.latest.time) if self.latest and self._until_expiry <= 0 else None
        with suppress(NotStored):
            self.recorder.commit(durable=False, keep=keep)
            if keep:
                self._until_expiry = _EXPIRY_ROWS
