# MOVED
# ruff: noqa
# fmt: off
from softgauge.clean.grid import FillState as FillState
from softgauge.clean.grid import ForwardFill as ForwardFill
from softgauge.clean.grid import learn_fill as learn_fill
__all__ = ['FillState', 'ForwardFill', 'learn_fill']
