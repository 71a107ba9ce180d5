# MOVED
# ruff: noqa
# fmt: off
from softgauge.fitting.methods.equation import Structure as Design
from softgauge.fitting.methods.equation import fit_equations as fit_equations
__all__ = ['Design', 'fit_equations']
