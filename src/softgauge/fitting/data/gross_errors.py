# MOVED
# ruff: noqa
# fmt: off
from softgauge.fitting.data.results import gross_errors as gross_errors
__all__ = ['gross_errors']
