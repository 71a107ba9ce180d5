"""Define's rows of fields, the choices that belong to a target, and files of the wrong shape."""

import re

import pytest

from softgauge.workbench.controls import CHOICES
from tests.report.drawn import charts_in, named


def mistakes(user):
    user.sees("/define")
    return " ".join(re.findall(r'class="mistake"[^>]*>([^<]+)', user.html)).replace("&#39;", "'")


def test_rows_become_settings(user):
    user.posts(
        "/define",
        target="density",
        derived=["ratio", "flow / level", "", ""],
        formula="k * ratio + c",
        constants=["k", "1,3", "0,2", "", "", "", "c", "2,7", ""],
        gains=["ratio", "rises"],
        dead_times=["flow", "1min", "5min"],
        tolerance="0,5",
    )
    assert user.workspace.choices() == {
        "target": "density",
        "tolerance": 0.5,
        "derived": {"ratio": "flow / level"},
        "formula": "k * ratio + c",
        "constants": {"k": [1.3, 0.2], "c": 2.7},
        "gains": {"ratio": "+"},
        "dead_times": {"flow": ["1min", "5min"]},
    }
    assert mistakes(user) == ""
    assert "It would learn density" in user.sees("/define/check")


@pytest.mark.parametrize(
    ("control", "cells", "words"),
    [
        ("derived", ["ratio", ""], "Fill in the calculation."),
        ("derived", ["ratio", "flwo / level"], "Did you mean 'flow'"),
        ("derived", ["ratio", "2,7 * flow"], "write decimals with a point"),
        ("derived", ["Flow", "2 * level"], "There is a tag 'Flow' already."),
        ("derived", ["mode", "flow > 3"], "is the name of a setting"),
        ("constants", ["k", "1,300", ""], "could be 1300 or 1.300"),
        ("constants", ["k", "", "0.1"], "Fill in the value."),
        ("constants", ["k", "1", "-1"], "cannot be below zero"),
        ("gains", ["flow", ""], "Choose rises or falls."),
        ("gains", ["flwo", "rises"], "no tag 'flwo'"),
        ("dead_times", ["flow", "5min", "1min"], "Put the shorter time first."),
        ("pump.curve", ["300", ""], "Fill in the shaft power."),
    ],
)
def test_a_row_keeps_its_mistake_and_says_what_it_is(user, control, cells, words):
    user.posts("/define", target="density", **{control: cells})
    assert words in mistakes(user)
    assert words in user.posts("/fit/start", 422)


@pytest.mark.parametrize(
    ("cells", "bounds"), [(["0", "99,5"], (0, 99.5)), (["", "-1"], (None, -1)), (["", ""], None)]
)
def test_either_bound_may_be_left_out(user, cells, bounds):
    user.posts("/define", target="density", bounds=cells)
    assert user.workspace.settings().bounds == bounds
    assert mistakes(user) == ""
    assert user.html.count('name="bounds"') == 2


def test_a_row_without_a_name_of_its_own_is_refused(user):
    user.posts("/define", derived=["ratio", "flow / level"])
    for name, words in ("", "needs its name"), ("Ratio", "Two rows are for 'Ratio'"):
        assert words in user.posts("/define", 422, derived=["ratio", "flow / level", name, "2 * flow"])
    assert user.workspace.choices() == {"derived": {"ratio": "flow / level"}}


def test_a_derived_tag_can_be_ticked_and_trended(user):
    user.posts("/define", target="density", derived=["one", "flow / flow", "three", "3 * one"])
    user.sees("/define")
    assert 'name="exclude" value="three"' in user.html
    user.sees("/look/trend", tag="three")
    assert set(named(*charts_in(user.html), "")["y"]) == {3}
    user.posts("/define", derived=["ratio", "flow / level"])
    user.sees("/look/relevance")
    assert 'data-trend="ratio"' in user.html


def test_a_targets_own_choices_wait_for_it(user):
    user.posts("/define", target="density", gains=["flow", "falls"], tolerance="0.5", seed="3")
    before = user.workspace.choices()
    user.posts("/define", target="level")
    assert user.workspace.choices() == {"target": "level", "seed": 3}
    assert "Set aside with the target density: Tolerance, Gain signs." in user.sees("/define")
    user.posts("/define", target="density")
    assert user.workspace.choices() == before
    user.posts("/define", target="solids")
    user.posts("/define/bring_back", **{"from": "density"})
    assert user.workspace.choices() == before | {"target": "solids"}


def test_a_page_that_shows_older_choices_changes_none(user):
    user.posts("/define", target="density")
    revision = user.workspace.revision
    user.posts("/define", target="level", revision=revision)
    assert "changed elsewhere" in user.posts("/define", 409, gains=["flow", "falls"], revision=revision)
    assert user.workspace.choices() == {"target": "level"}


@pytest.mark.parametrize("value", ["5", "[{a = {b = 1}}]"])
def test_toml_of_the_wrong_shape_is_no_crash(user, value):
    for key in sorted({"pump", *(control.name for control in CHOICES)} - {"target"}):
        user.workspace.config.path.write_text(f'target = "density"\n{key} = {value}\n')
        assert user.client.get("/define").status_code in (200, 422)
        assert user.client.get("/define/check").status_code in (200, 422)
    user.workspace.config.path.write_text("derived = 5")
    assert "In fit.toml, 'derived' must be a table" in user.sees("/define", 422)
    user.workspace.config.path.unlink()
    for key in "exports", "lab.a.targets", "timezone":
        user.workspace.training.answers.path.write_text(f"{key} = {value}")
        assert user.client.get("/data").status_code in (200, 422)
        assert user.client.get("/data/read").status_code in (200, 422)
