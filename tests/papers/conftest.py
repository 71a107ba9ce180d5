import json
from pathlib import Path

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


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def as_released(folder, finished):
    """Version 0.1.0 did not write down its version."""
    path = Path(folder, "run.json")
    record = json.loads(path.read_bytes()) | {"finished": finished}
    del record["version"]
    path.write_text(json.dumps(record), encoding="utf-8")


@pytest.fixture
def run(softgauge_command, tmp_path):
    """The command, in a folder with plant.csv and tiny.toml."""
    plants.plant(500).to_csv("plant.csv", index=False)
    (tmp_path / "tiny.toml").write_text(TINY, encoding="utf-8")
    return softgauge_command
