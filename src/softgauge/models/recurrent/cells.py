# MOVED
# ruff: noqa
# fmt: off
from softgauge.models.recurrent.network import Cell as Cell
from softgauge.models.recurrent.network import CellWeights as CellWeights
__all__ = ['Cell', 'CellWeights']
