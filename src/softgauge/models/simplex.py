# MOVED
# ruff: noqa
# fmt: off
from softgauge.models.blend import stacking_weights as simplex_weights
__all__ = ['simplex_weights']
