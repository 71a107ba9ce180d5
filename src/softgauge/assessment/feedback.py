# MOVED
# ruff: noqa
# fmt: off
from softgauge.assessment.gains import following_sentence as following_sentence
__all__ = ['following_sentence']
