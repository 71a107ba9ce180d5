"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

from softgauge.cli.command import app

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def test_the_tutorial_runs_from_top_to_bottom(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for kind, text in blocks(ROOT / "docs/tutorial.md"):
        if kind == "toml":
            Path(text.split()[1]).write_text(text, encoding="utf-8")
        elif kind == "python":
            exec(text, {})
        elif kind == "console":
            for line in text.splitlines():
                result = CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False)
                assert result.exit_code == 0, result.output
    estimates = pd.read_csv("estimates.csv")
    assert len(estimates) == 20_000
    assert (estimates["quality"] == "good").mean() > 0.8


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_flags_exist(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
    lines = [line for _, text in blocks(page) for line in text.replace("\\\n", " ").splitlines()]
    for command, rest in (
        found.groups() for line in lines if (found := re.match(r"softgauge (\w+)(.*)", line))
    ):
        known = CliRunner().invoke(app, [command, "--help-all"]).output
        assert [flag for flag in re.findall(r" (--[\w-]+)", rest) if flag not in known] == []
