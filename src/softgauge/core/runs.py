# MOVED
# ruff: noqa
# fmt: off
from softgauge.core.arrays import forward_fill as latest
from softgauge.core.arrays import rows_since_start as rows_since_start
from softgauge.core.arrays import run_length as run_length
from softgauge.core.arrays import true_runs as true_runs
__all__ = ['latest', 'rows_since_start', 'run_length', 'true_runs']
