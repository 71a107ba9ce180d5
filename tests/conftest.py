import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def plant_fit():
    """The default recipe on `tests.plants.plant()`."""
    from tests import plants

    return plants.fit(plants.plant())
