import pandas as pd
import pytest

from softgauge.historian.options import ReadOptions
from softgauge.historian.read import read_samples


@pytest.fixture
def save(tmp_path):
    """Write text to a file, and give its path."""

    def write(text, name="plant.csv", encoding="utf-8"):
        path = tmp_path / name
        path.write_bytes(text.encode(encoding))
        return path

    return write


@pytest.fixture
def read(save):
    return lambda text, **options: read_samples(save(text), ReadOptions(**options))


@pytest.fixture
def shown():
    """Nanoseconds as ISO text."""
    return lambda times: [str(pd.Timestamp(int(each))) for each in times]
