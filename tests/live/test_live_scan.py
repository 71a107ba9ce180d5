"""The scan loop's rules, on a link that only remembers."""

import asyncio
import datetime as dt

import numpy as np
import pytest

from softgauge.core.times import SECOND
from softgauge.history.schema import EstimateRow
from softgauge.live.entries import LabResult, enter, withdraw
from softgauge.live.links import Link
from softgauge.live.outputs import Ramp
from tests.live.rig import TAGS, TONNAGE, scanning

CONFIG = """
[mqtt]
host = "127.0.0.1"
tags = { pump_current = "pump_current", pump_frequency = "pump_frequency", flow_rate = "flow_rate" }
[sensors.density]
ramp = "100s"
publish = { estimate = "estimate", quality = "quality", heartbeat = "heartbeat" }
"""


class Memory(Link):
    def __init__(self, simulated=None):
        super().__init__("memory")
        self.client = self
        self.values = {} if simulated is None else dict(simulated[TAGS].iloc[1000])
        self.written, self.refused = [], set()

    async def connect(self, stack):
        raise NotImplementedError

    async def _read(self, client):
        return self.values

    async def _write(self, client, values, time):
        taken = [pair for pair in values if pair[0] not in self.refused]
        self.written += taken
        return {address for address, _ in taken}

    def of(self, address):
        return [value for each, value in self.written if each == address]


@pytest.fixture
def link(simulated):
    return Memory(simulated)


def ticks(scanner, count=1):
    return asyncio.run(scanner.tick(count))


@pytest.mark.parametrize("dead", [None, {}])
def test_on_bad_the_value_holds_and_the_heartbeat_goes_on(folder, link, dead):
    with scanning(folder, CONFIG, link) as scanner:
        assert ticks(scanner, 15).quality == "good"
        alive, link.values = link.values, dead
        assert ticks(scanner, 2).quality == "good"
        link.written.clear()
        assert ticks(scanner, 8).quality == "bad"
        assert link.written[0] == ("quality", "bad")
        assert link.of("estimate") == []
        assert np.diff(link.of("heartbeat")).tolist() == [1] * 7
        link.values, link.written = alive, []
        ticks(scanner)
        assert [address for address, _ in link.written] == ["estimate", "quality", "heartbeat"]
        asyncio.run(scanner.sign_off())
        assert link.of("quality")[-1] == "bad"


def test_a_falling_quality_goes_first_and_a_refused_value_is_bad(folder, link):
    with scanning(folder, CONFIG, link) as scanner:
        ticks(scanner, 15)
        link.values["flow_rate"] = "I/O Timeout"
        ticks(scanner, 5)
        link.written.clear()
        ticks(scanner)
        assert link.written[0] == ("quality", "uncertain")
        assert len(link.written) == 3
        link.refused = {"estimate"}
        ticks(scanner)
        assert link.of("quality")[-1] == "bad"


def test_a_source_that_hangs_does_not_stop_the_scans(folder, link):
    async def scenario(scanner):
        await scanner.tick(12)
        link.read, scanner.pace.seconds = asyncio.Event().wait, lambda _: 0.0
        return await scanner.tick(3)

    with scanning(folder, CONFIG, link) as scanner:
        link.connected()
        assert asyncio.run(scenario(scanner)).reason == "memory does not answer"
    assert len(link.of("heartbeat")) == 15


def test_outputs_go_to_a_second_link_whose_loss_is_shown(folder, link, simulated):
    with scanning(folder, CONFIG, link) as scanner:
        scanner.output_link = second = Memory(simulated)
        link.connected()
        second.connected()
        assert ticks(scanner, 15).quality == second.of("quality")[-1] == "good"
        assert (link.written, scanner.degraded) == ([], False)
        second.problem = "no connection"
        assert ticks(scanner, 5).quality == "good"
        assert (scanner.served.output_faults, scanner.degraded) == (["no connection"], True)


def test_a_healthy_tonnage_flow_does_not_hide_the_loss_of_every_input(other_sensor, tmp_path, link):
    other_sensor.save(tmp_path / "density")
    with scanning(tmp_path / "density", CONFIG + TONNAGE, link) as scanner:
        ticks(scanner, 15)
        link.values = {"flow_rate": link.values["flow_rate"]}
        assert ticks(scanner, 3).reason == "memory has no good value for any input"


def test_a_new_bias_ramps_in(folder, link):
    with scanning(folder, CONFIG, link) as scanner:
        before = ticks(scanner, 15)
        enter(
            scanner.served,
            LabResult(sampled_at=scanner.served.clock.text(before.time), value=before.estimate + 2),
        )
        link.written.clear()
        jump = ticks(scanner).estimate - before.estimate
        after = ticks(scanner, 11)
    written = link.of("estimate")
    assert jump > 0.3
    assert written[0] == pytest.approx(before.estimate)
    assert np.abs(np.diff(written)).max() < jump / 5
    assert written[-1] == after.estimate


def test_a_result_on_a_tag_is_taken_once_and_stays_withdrawn(folder, link):
    config = CONFIG + 'lab = { value = "lab", sampled_at = "lab_time" }'
    with scanning(folder, config, link) as scanner:
        first, second = (dt.datetime.fromtimestamp(ticks(scanner, 5).time // SECOND, dt.UTC) for _ in "12")
        link.values |= {"lab": 33.0, "lab_time": first}
        ticks(scanner, 3)
        link.values["lab_time"] = second
        ticks(scanner)
        link.values["lab"] = 34.0
        ticks(scanner, 3)
        withdraw(scanner.served, 2)
    with scanning(folder, config, link) as scanner:
        scanner.pace.time += 600 * SECOND
        ticks(scanner, 3)
        assert [(lab.value, lab.status) for lab in scanner.served.history.labs(withdrawn=True)] == [
            (33.0, "applied"),
            (34.0, "withdrawn"),
        ]


def test_with_a_delay_only_a_change_that_was_seen_is_a_result(folder, link):
    with scanning(folder, CONFIG + 'lab = { value = "lab", delay = "30s" }', link) as scanner:
        for value in 31.0, 31.0, None, 32.0, 0, 32.0, 32.0, 33.0:
            link.values["lab"] = value
            now = ticks(scanner).time
        assert [(lab.value, now - lab.sampled) for lab in scanner.served.history.labs(withdrawn=True)] == [
            (33.0, 30 * SECOND)
        ]


def test_a_lab_tag_may_be_cleared_between_results_and_a_missed_one_is_logged(folder, link, caplog):
    with scanning(folder, CONFIG + 'lab = { value = "lab", delay = "30s" }', link) as scanner:
        for value in 31.0, 0, 31.0, 0, 0, 32.0, None, 32.0, None, 0, 33.0:
            link.values["lab"] = value
            ticks(scanner)
        assert [lab.value for lab in scanner.served.history.labs(withdrawn=True)] == [32.0]
    assert [each.value for each in caplog.records if "not taken" in each.message] == [31.0, 33.0]


def test_a_ramp_never_takes_the_tonnage_below_zero():
    ramp, row = Ramp(100 * SECOND), EstimateRow(0, 30.0, 29.0, 31.0, "good", "ok", 30.0, 150.0)
    ramp.apply(row, 0, 0)
    assert ramp.apply(row._replace(dry_tph=170.0), 1, 10 * SECOND)["dry_tph"] == 150
    assert ramp.apply(row._replace(dry_tph=0.0), 1, 20 * SECOND)["dry_tph"] == 0


def test_the_autumn_clock_change_is_no_gap_and_no_overlap(folder, link):
    with scanning(folder, CONFIG + TONNAGE, link) as scanner:
        scanner.pace.time = int(dt.datetime(2024, 10, 27, 0, 58, tzinfo=dt.UTC).timestamp()) * SECOND
        text = scanner.served.clock.text
        assert text(ticks(scanner, 11).time) == "2024-10-27T02:59:50+02:00"
        row = ticks(scanner)
        assert (text(row.time), row.quality) == ("2024-10-27T02:00:00+01:00", "good")
        assert sum(slot[3] for slot in scanner.served.history.slots(0)) == 120 * SECOND


def test_a_lab_time_may_be_an_epoch_and_one_that_is_no_time_is_shown(folder, link):
    with scanning(folder, CONFIG + 'lab = { value = "lab", sampled_at = "lab_time" }', link) as scanner:
        sampled = ticks(scanner, 5).time
        link.values |= {"lab": "33.1", "lab_time": "yesterday"}
        ticks(scanner, 2)
        assert "33.1 was refused: 'yesterday' is not a time" in scanner.served.lab_tag_problem
        link.values["lab_time"] = sampled // 10**6
        ticks(scanner, 2)
        assert [(lab.sampled, lab.value) for lab in scanner.served.history.labs()] == [(sampled, 33.1)]
        assert scanner.served.lab_tag_problem is None
