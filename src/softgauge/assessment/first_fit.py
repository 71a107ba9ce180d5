# MOVED
# ruff: noqa
# fmt: off
from softgauge.assessment.tested_fit import first_fit as first_fit
__all__ = ['first_fit']
