# MOVED
# ruff: noqa
# fmt: off
from softgauge.fitting.data.results import one_per_row as one_per_row
from softgauge.fitting.data.results import target_column as target_column
__all__ = ['one_per_row', 'target_column']
