import re
from pathlib import Path

from softgauge.live.config import read_config


def test_the_manuals_configurations_are_valid(tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "live.md").read_text(encoding="utf-8")
    links = []
    for example in re.findall(r"```toml\n(.*?)```", manual, re.DOTALL):
        (tmp_path / "plant.toml").write_text(example, encoding="utf-8")
        links.append(type(read_config(tmp_path / "plant.toml").link).__name__)
    assert links == ["OpcUa", "Mqtt"]
