import numpy as np
import pytest

import softgauge
from tests import plants

PLANT_TOML = """
[calculated]
flocculant_gpt = "flocculant_kgh * 1000 / dry_tph"
dry_tph = "dry_tph(density, feed, 2.7)"
dosed = "flocculant_kgh"

[outputs.dry_tph]
unit = "t/h"
total = true
high = 490

[outputs.dosed]
unit = "kg/h"
total = true
"""


def thickener(rows, seed=0):
    """`plants.plant`, with a speed that tells the flow, and a flocculant dose that no sensor reads."""
    frame = plants.plant(rows, seed)
    random = np.random.default_rng(seed + 100)
    return frame.assign(
        speed=frame.flow / 30 + 0.3 * random.standard_normal(rows),
        flocculant_kgh=9 + plants.wander(random, rows),
    )


@pytest.fixture(scope="session")
def sensors():
    """The density every minute, and the flow every three."""
    frame = thickener(900)
    quick = {"recipe": "ridge", "workers": 1}
    return {
        "density": softgauge.fit(frame, "density", inputs=["current", "speed", "level"], **quick),
        "feed": softgauge.fit(frame, "flow", inputs=["speed"], period="3min", **quick),
    }


@pytest.fixture
def folder(sensors, tmp_path):
    for name, sensor in sensors.items():
        sensor.save(tmp_path / "thickener" / name)
    (tmp_path / "thickener/plant.toml").write_text(PLANT_TOML)
    return tmp_path / "thickener"


@pytest.fixture
def frame():
    """Later rows, with a gap, a lost speed and a lost dose."""
    frame = plants.later(thickener(400, seed=1))
    frame.loc[100:130, "speed"] = np.nan
    frame.loc[200:220, "flocculant_kgh"] = np.nan
    return frame.drop(index=range(290, 302)).reset_index(drop=True)
