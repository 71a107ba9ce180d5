# MOVED
# ruff: noqa
# fmt: off
from softgauge.historian.words import escape_formula as not_formula
__all__ = ['not_formula']
