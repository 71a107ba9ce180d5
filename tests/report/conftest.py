import numpy as np
import pandas as pd
import pytest

from softgauge.report.summary import summarise
from tests import plants

TARGET = "</script><b>%{x}</b>"
INPUTS = {"current": "[bold red]电流[/x]", "flow": "<img src=x onerror=alert(1)>"}
UNIT = "<i>%{y}</i>&amp;"


@pytest.fixture(scope="session")
def awkward_fit():
    """Names that look like markup, an off state, a constant tag, and two gaps of months, one in the test."""
    frame = plants.plant().assign(spare=1.0)
    frame.loc[np.arange(len(frame)) % 250 < 30, ["flow", "density"]] = 0.0
    for row in 600, 1400:
        frame.loc[row:, "time"] += pd.Timedelta(days=100)
    frame = frame.rename(columns=INPUTS | {"density": TARGET})
    frame.attrs["units"] = {TARGET: UNIT, "level": UNIT}
    small = {"recipe": "lstm", "network": plants.SMALL_NETWORK}
    return plants.fit(frame, target=TARGET, **small, tolerance=0.5, running="always", valid="always")


@pytest.fixture(scope="session")
def awkward(awkward_fit):
    return summarise(awkward_fit.assessment, awkward_fit)
