# MOVED
# ruff: noqa
# fmt: off
from softgauge.core.words import fixed as fixed
from softgauge.core.words import signed as signed
from softgauge.core.words import value_text as value_text
from softgauge.core.words import with_unit as with_unit
__all__ = ['fixed', 'signed', 'value_text', 'with_unit']
