# MOVED
# ruff: noqa
# fmt: off
from softgauge.clean.flatline import LAG as LAG
from softgauge.clean.flatline import learn_frozen_check as learn_frozen_check
__all__ = ['LAG', 'learn_frozen_check']
