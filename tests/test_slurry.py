import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from softgauge.clean.expression import Expression
from softgauge.slurry import Slurry, dry_tph, percent_solids, pulp_sg

SETTINGS = {"density_unit": "percent_solids", "flow_unit": "m3/h", "solids_sg": 2.7}
THIRTY_PERCENT = {"percent_solids": 30.0, "pulp_sg": 1.232877, "kg/m3": 1232.877}


def test_check_values():
    assert pulp_sg(30, 2.7) == pytest.approx(1.2329, abs=5e-5)
    assert dry_tph(30, 100, 2.7) == pytest.approx(36.99, abs=5e-3)


def test_one_percent_of_density_is_five_percent_of_tonnage():
    solids = percent_solids(1.01 * pulp_sg(30, 2.7), 2.7)
    assert solids - 30 == pytest.approx(1.3, abs=0.05)
    assert dry_tph(solids, 100, 2.7) / dry_tph(30, 100, 2.7) == pytest.approx(1.053, abs=5e-4)


@given(st.floats(0, 100), st.floats(1.3, 8), st.floats(0.8, 1.25))
def test_conversions_undo_each_other_and_volumes_add_up(solids, solids_sg, liquid_sg):
    sg = pulp_sg(solids, solids_sg, liquid_sg)
    assert percent_solids(sg, solids_sg, liquid_sg) == pytest.approx(solids, abs=1e-9)
    dry = dry_tph(solids, 100, solids_sg, liquid_sg)
    assert dry / solids_sg + (100 * sg - dry) / liquid_sg == pytest.approx(100)


def test_impossible_readings_give_nan():
    assert np.isnan(pulp_sg([-1, 101, np.nan, np.inf], 2.7)).all()
    assert np.isnan(percent_solids([0, 0.99, 2.71, 1233, np.inf], 2.7)).all()
    np.testing.assert_allclose(
        Slurry(**SETTINGS).dry_tph([310, 0, 30, 0], [100, np.inf, np.nan, 100]), [np.nan, np.nan, np.nan, 0]
    )


@pytest.mark.parametrize("own", THIRTY_PERCENT)
@pytest.mark.parametrize("other", THIRTY_PERCENT)
def test_every_density_unit(own, other):
    slurry = Slurry(**SETTINGS | {"density_unit": own})
    density = slurry.convert(THIRTY_PERCENT[other], other)
    assert isinstance(density, float)
    assert density == pytest.approx(THIRTY_PERCENT[own], rel=1e-5)
    assert slurry.dry_tph(density, 100) == pytest.approx(36.99, abs=5e-3)
    formula = Expression(slurry.formula("density", "flow"))
    assert formula.evaluate({"density": density, "flow": 100}) == slurry.dry_tph(density, 100)
    assert np.isnan(slurry.convert(-5, other))


@pytest.mark.parametrize(
    ("unit", "flow"),
    [("m3/min", 1.66667), ("m3/s", 0.0277778), ("L/s", 27.7778), ("L/min", 1666.67), ("usgpm", 440.287)],
)
def test_every_flow_unit(unit, flow):
    assert Slurry(**SETTINGS | {"flow_unit": unit}).dry_tph(30, flow) == pytest.approx(36.99, abs=5e-3)


@pytest.mark.parametrize("key", SETTINGS)
def test_nothing_is_guessed(key):
    with pytest.raises(ValidationError, match=key):
        Slurry(**{name: value for name, value in SETTINGS.items() if name != key})


@pytest.mark.parametrize(
    "mistake",
    [{"solids_sg": 1}, {"solids_sg": 2700}, {"liquid_sg": np.nan}, {"flow_unit": "gpm"}, {"ore_sg": 3}],
)
def test_mistaken_settings_are_refused_by_name(mistake):
    with pytest.raises(ValidationError, match=next(iter(mistake))):
        Slurry(**SETTINGS | mistake)
