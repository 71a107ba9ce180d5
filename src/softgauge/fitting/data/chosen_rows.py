# MOVED
# ruff: noqa
# fmt: off
from softgauge.fitting.data.dataset import keep_rows as keep_rows
from softgauge.fitting.data.dataset import span_of as span_of
from softgauge.fitting.data.dataset import span_times as span_times
from softgauge.fitting.data.dataset import strays as strays
__all__ = ['keep_rows', 'span_of', 'span_times', 'strays']
