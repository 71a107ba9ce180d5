# MOVED
# ruff: noqa
# fmt: off
from softgauge.historian.opening import is_file as is_file
from softgauge.historian.opening import list_sources as list_sources
__all__ = ['is_file', 'list_sources']
