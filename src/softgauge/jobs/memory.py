"""What lab results have taught, kept in a file from one `predict` to the next.

The file holds each result as an `Observation`, as a live history does. A run learns again from those that had
arrived before its first row, so running a month twice, or the months out of order, never sees the future.
"""

import hashlib
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.numpy

from softgauge.core.errors import UserError
from softgauge.core.samples import LabResults, Samples
from softgauge.core.storage import pack, unpack, write_atomically
from softgauge.correction.features import Observation
from softgauge.sensor.estimates import Estimates
from softgauge.sensor.sensor import Sensor

_RECALLED_RESULTS = 1000
"""Several times what the correction holds. Older results would cost time, and hardly move it."""


@dataclass(frozen=True)
class KeptResult:
    """An observation, and the time up to which the plant ran on after it without a stop or a gap."""

    observation: Observation
    ran_until: int


@dataclass(frozen=True)
class SensorMemory:
    """One sensor's results in order of sampling, and its times of maintenance."""

    results: tuple[KeptResult, ...] = ()
    maintenance: tuple[int, ...] = ()


@dataclass(frozen=True)
class Memory:
    """The memories of any number of sensors, each under a hash of its fitted numbers."""

    sensors: dict[str, SensorMemory] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path | None) -> Self:
        """The memory in that file. It is empty if there is no file yet."""
        if not (path and path.exists()):
            return cls()
        try:
            arrays = safetensors.numpy.load(path.read_bytes())
            return unpack(cls, json.loads(arrays["memory"].tobytes()), arrays)
        except (OSError, ValueError, KeyError, safetensors.SafetensorError):
            raise UserError(
                f"{path} is not a memory that predict wrote, and would be lost.", "Give another `memory=`."
            ) from None

    def write(self, path: Path) -> None:
        data, arrays = pack(self)
        arrays["memory"] = np.frombuffer(json.dumps(data).encode(), np.uint8)
        write_atomically(path, safetensors.numpy.save(arrays))

    def replay(
        self,
        sensor: Sensor,
        samples: Samples,
        lab: LabResults,
        on_rows: Callable[[int], object],
        confirmed: Iterable[int],
        with_flags: bool,
    ) -> tuple[Estimates, int]:
        """`Sensor.replay` from the remembered results, and their count. This run's results are then added."""
        grid = sensor.cleaner.grid
        longest_step = (grid.max_gap + 1) * grid.period
        first, last = grid.row_time(samples.block.times[[0, -1]]).tolist()
        key = _key(sensor)
        known = self.sensors.get(key, SensorMemory())
        sensor = sensor.maintained_at(known.maintenance)
        recalled = [
            # Where the plant ran on into this data, its first row is no new start.
            _in_run(kept.observation, first) if kept.ran_until + longest_step >= first else kept.observation
            for kept in known.results
            if kept.observation.sampled + kept.observation.delay < first
        ][-_RECALLED_RESULTS:]
        estimates = sensor.replay(samples, lab, on_rows, confirmed, with_flags, recalled)

        # A sheet replaces what was known of its rows, since it may have been corrected.
        results = {
            kept.observation.sampled: kept
            for kept in known.results
            if not (len(lab) and first <= kept.observation.sampled <= last)
        }
        ends_a_run = np.append(np.diff(estimates.times) > longest_step, True) | np.isnan(estimates.estimate)
        run_ends = estimates.times[ends_a_run]
        ran_on = [observation for observation in recalled if observation.features.run.item() == first]
        for observation in [*ran_on, *filter(None, (outcome.observation for outcome in estimates.outcomes))]:
            ran_until = run_ends[run_ends.searchsorted(observation.features.times)].item()
            results[observation.sampled] = KeptResult(observation, ran_until)
        self.sensors[key] = SensorMemory(tuple(map(results.__getitem__, sorted(results))), sensor.maintenance)
        return estimates, len(recalled)


def _in_run(observation: Observation, started: int) -> Observation:
    return replace(observation, features=replace(observation.features, run=np.array([started])))


def _key(sensor: Sensor) -> str:
    """An observation's features suit only the cleaner and the blend that made them."""
    arrays = [*pack(sensor.cleaner)[1].values(), *pack(sensor.blend)[1].values()]
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:12]
