import pytest

from tests import plants

TINY = """\
[network]
epochs = 6
windows_per_epoch = 256
learning_rate = 0.01

[search]
population = 4
generations = 3
dropout_sweep = [0.0, 0.4]

[search.ranges]
window = [4, 9]
units = [2, 6]
dense_units = [2, 6]
"""


@pytest.fixture
def run(softgauge_command, tmp_path):
    """The command, in a folder with plant.csv and tiny.toml."""
    plants.plant(500).to_csv("plant.csv", index=False)
    (tmp_path / "tiny.toml").write_text(TINY, encoding="utf-8")
    return softgauge_command
