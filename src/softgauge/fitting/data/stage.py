# MOVED
# ruff: noqa
# fmt: off
from softgauge.fitting.learning import Past as Stage
__all__ = ['Stage']
