import numpy as np
import pytest

import softgauge
from softgauge.simulate.pump import simulate_pump

_SMALL = {"recipe": "lstm", "workers": 1, "network": {"units": [12], "dense": [], "epochs": 15}}


@pytest.fixture(scope="session")
def simulated():
    return simulate_pump(6000).ffill()


@pytest.fixture
def plant(simulated):
    """The rows after those that the sensors learned from."""
    return simulated[3000:].reset_index(drop=True)


@pytest.fixture(scope="session")
def live_sensor(simulated):
    return softgauge.fit(simulated[:3000], "feed_density", **_SMALL)


@pytest.fixture(scope="session")
def other_sensor(simulated):
    return softgauge.fit(simulated[:3000], "feed_density", exclude="flow_rate", seed=1, **_SMALL)


@pytest.fixture(scope="session")
def wandering_sensor(simulated):
    """Its history shows that the current's gain can move."""
    frame = simulated[:3000]
    moved = 0.3 * np.sin(np.arange(3000) / 200) * (frame.pump_current - frame.pump_current.mean())
    return softgauge.fit(frame.assign(feed_density=frame.feed_density + moved), "feed_density", **_SMALL)


@pytest.fixture
def folder(live_sensor, tmp_path):
    live_sensor.save(tmp_path / "density")
    return tmp_path / "density"
