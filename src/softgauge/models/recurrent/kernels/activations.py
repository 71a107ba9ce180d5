"""tanh and the sigmoid as ratios of polynomials, which vectorise where the C library's do not."""

from softgauge.models.recurrent.kernels.lanes import Lanes, at_least, at_most, inlined

# A minimax fit of tanh(x) / x in powers of x * x, for |x| up to the limit. The numerator's last factor is 1.
_LIMIT = 7.0
_A0, _A1, _A2 = 250396.007, 30853.0195, 574.073122
_B0, _B1, _B2, _B3 = 250396.007, 114316.674, 5295.82932, 36.0407908


@inlined
def tanh(x: Lanes) -> Lanes:
    """Within 1.5e-6 of the true value everywhere."""
    return _scaled_tanh(x, 1.0)


@inlined
def sigmoid(x: Lanes) -> Lanes:
    return 0.5 + _scaled_tanh(x, 2.0)


@inlined
def _scaled_tanh(x: Lanes, scale: float) -> Lanes:
    """tanh(x / scale) / scale. The scale costs nothing, since the compiler folds it into the constants."""
    x = at_least(at_most(x, _LIMIT * scale), -_LIMIT * scale)
    s, k = x * x, scale * scale
    above = ((s + _A2 * k) * s + _A1 * k * k) * s + _A0 * k * k * k
    below = ((_B3 * k * s + _B2 * k * k) * s + _B1 * k * k * k) * s + _B0 * k * k * k * k
    return x * (above / below)
