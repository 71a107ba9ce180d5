# MOVED
# ruff: noqa
# fmt: off
from softgauge.sensor.origin import TargetProfile as TargetProfile
from softgauge.sensor.origin import learn_profile as learn_profile
__all__ = ['TargetProfile', 'learn_profile']
