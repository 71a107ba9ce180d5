# MOVED
# ruff: noqa
# fmt: off
from softgauge.fitting.data.lines import looks_interpolated as looks_interpolated
from softgauge.fitting.data.results import real_results as real_results
__all__ = ['looks_interpolated', 'real_results']
