import sys

import pytest

from softgauge.cli.main import main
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
def run(tmp_path, monkeypatch, capsys):
    """Runs the command in a folder with plant.csv and tiny.toml. Gives its output, or its error."""
    monkeypatch.chdir(tmp_path)
    plants.plant(500).to_csv("plant.csv", index=False)
    (tmp_path / "tiny.toml").write_text(TINY, encoding="utf-8")

    def run(*arguments, code=0):
        monkeypatch.setattr(sys, "argv", ["softgauge", *arguments])
        with pytest.raises(SystemExit) as stopped:
            main()
        printed = capsys.readouterr()
        assert stopped.value.code == code, printed.err
        return printed.err if code else printed.out

    return run
