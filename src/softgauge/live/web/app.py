# MOVED
# ruff: noqa
# fmt: off
from softgauge.live.app import page_files as page_files
__all__ = ['page_files']
