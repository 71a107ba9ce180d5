# MOVED
# ruff: noqa
# fmt: off
from softgauge.live.links import in_words as in_words
__all__ = ['in_words']
