# MOVED
# ruff: noqa
# fmt: off
from softgauge.fitting.methods.auto import FAMILIES as FAMILIES
__all__ = ['FAMILIES']
