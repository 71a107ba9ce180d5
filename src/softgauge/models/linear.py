# MOVED
# ruff: noqa
# fmt: off
from softgauge.models.windows import Linear as Linear
from softgauge.models.windows import constant as constant
__all__ = ['Linear', 'constant']
