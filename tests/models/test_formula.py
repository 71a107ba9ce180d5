import numpy as np
import pytest

from softgauge.clean.expression import parse_expression
from softgauge.clean.scale import Scale
from softgauge.models.formula import Constant, Formula


@pytest.mark.parametrize("name", ["k", "rows", "inputs"])
def test_a_slope_is_the_change_for_one_spread_whatever_the_constant_is_called(name):
    unscaled = Scale(np.zeros(1), np.ones(1))
    constants = {name: Constant(value=3, spread=0.5)}
    expression = parse_expression(f"{name} * flow", [name, "flow"])
    formula = Formula(expression, constants, {"flow": 0}, unscaled, unscaled, 0.0)
    np.testing.assert_allclose(formula.with_slopes(np.float32([[2], [4]])), [[6, 1], [12, 2]])
