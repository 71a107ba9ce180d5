"""A block's inputs, scan by scan, from plant data and lab results."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from softgauge.clean.wiring import Wiring, fill_inputs
from softgauge.core.labs import LabResults
from softgauge.core.signals import Floats, Ints, Samples
from softgauge.exporting.block.calculation import Columns
from softgauge.exporting.block.describe import OTHER_STATE, Block
from softgauge.sensor.sensor import Sensor


def tag_inputs(block: Block, columns: Mapping[str, Floats]) -> Columns:
    """From each tag's values, in which NaN is a bad reading."""
    inputs: Columns = {}
    for tag, stem in block.stems.items():
        values, known = columns[tag], np.isfinite(columns[tag])
        if tag in block.codes:
            values = np.array(
                [block.codes[tag].get(each, each if each in (0, 1) else OTHER_STATE) for each in values]
            )
        inputs |= {f"PV_{stem}": np.where(known, values, 0), f"OK_{stem}": known}
    return inputs


def recorded_scans(sensor: Sensor, block: Block, samples: Samples, lab: LabResults) -> tuple[Ints, Columns]:
    """The times and the inputs of a scan for each of the sensor's rows. A gap in the data is a restart."""
    cleaner, tags = sensor.suited_to(samples).cleaner, sensor.tags
    rows, first = cleaner.grid.rows_of(samples.select(tags))
    # A controller has each tag's present value, and bridges bad ones for itself.
    fill = replace(cleaner.fill, bridge=0)
    values = fill_inputs(Wiring(tags, {}, tags, None), fill, fill.start(), rows, first)[1].values
    inputs = tag_inputs(block, dict(zip(tags, values.T, strict=True)))
    entered, results, ages = np.zeros((3, len(rows)))
    sampled = rows.times.searchsorted(cleaner.grid.result_time(lab.middles))
    scan = -1
    for place in np.argsort(lab.available, kind="stable"):
        if (scan := max(scan + 1, int(rows.times.searchsorted(lab.available[place])))) < len(rows):
            entered[scan], results[scan], ages[scan] = 1, lab.values[place], scan - sampled[place]
    return rows.times, inputs | {
        "Restart": first,
        "LabCount": entered.cumsum(),
        "LabValue": results,
        "LabAge": ages,
    }
