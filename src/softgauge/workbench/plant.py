# MOVED
# ruff: noqa
# fmt: off
from softgauge.workbench.step_live import OBJECTS as OBJECTS
from softgauge.workbench.step_live import browse as browse
__all__ = ['OBJECTS', 'browse']
