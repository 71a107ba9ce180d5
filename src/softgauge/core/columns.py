# MOVED
# ruff: noqa
# fmt: off
from softgauge.core.arrays import Columns as Columns
__all__ = ['Columns']
