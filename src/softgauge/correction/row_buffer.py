# MOVED
# ruff: noqa
# fmt: off
from softgauge.correction.features import _BLOCK_ROWS as _BLOCK_ROWS
