import pytest

from tests import plants


@pytest.fixture(scope="session")
def metered_fit():
    """The plant's current leads its density by six minutes, so much of the next five is settled."""
    return plants.fit(plants.plant(2000), ahead="5min", running="flow > 1070")


@pytest.fixture(scope="session")
def lab_fit():
    frame = plants.plant(2400)
    lab = frame[["time", "density"]][::8]
    return plants.fit(frame.drop(columns="density"), lab, test_only=True, ahead="5min", lab_delay="10min")


@pytest.fixture(params=["metered_fit", "lab_fit"], scope="session")
def forecast(request):
    return request.getfixturevalue(request.param).sensor
