"""Calls for a function block, and the block itself in the tests' own interpreter."""

import numpy as np
import pandas as pd

from softgauge.core.samples import NO_RESULTS
from softgauge.core.times import NEVER
from softgauge.exporting.block_export import BlockExport
from softgauge.exporting.calls import recorded_calls
from softgauge.historian.options import ReadOptions
from softgauge.historian.read import read_samples
from tests.structured_text import Unit

OUTPUTS = "Estimate", "Bias", "LabRejected", "Quality", "InputFault", "OutOfRange", "RawEstimate", "Stopped"


def calls_of(block, frame, lab=NO_RESULTS):
    """A table with a call for each row of plant data."""
    samples = read_samples(frame, ReadOptions(states=tuple({"state"} & {*frame})))
    return pd.DataFrame(recorded_calls(block, samples, lab, -NEVER)[1]).ffill().fillna(0)


def block_of(sensor):
    return BlockExport(sensor, "test").block


def run(source, calls, names=OUTPUTS, **options):
    unit = Unit(source, **options) if isinstance(source, str) else source
    return pd.DataFrame(unit.run(calls.to_dict("records"), *names))


def with_faults(calls, seed):
    random, calls = np.random.default_rng(seed), calls.copy()
    for name in calls.filter(regex="^PV_"):
        for value in np.nan, np.inf, 0.0, -9999.0, 1e30, calls[name][3]:
            start = random.integers(len(calls))
            calls.loc[start : start + random.integers(12), name] = value
        start = random.integers(len(calls))
        calls.loc[start : start + 9, f"OK{name[2:]}"] = False
    events = random.random((3, len(calls)))
    return calls.assign(
        ElapsedMs=random.choice([60_000, 25_000, 85_000, 0], len(calls), p=[0.7, 0.25, 0.04, 0.01]),
        Restart=events[0] < 0.01,
        UseLab=events[1] > 0.01,
        LabCount=np.cumsum(events[2] < 0.3),
        LabAge=random.choice([-1, 0, 1, 5, 30, 10**6], len(calls)),
        LabValue=random.choice([np.nan, 4.1, 38.0, 41.0, 44.0, 410.0], len(calls)),
    )
