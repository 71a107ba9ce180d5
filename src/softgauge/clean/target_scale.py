# MOVED
# ruff: noqa
# fmt: off
from softgauge.clean.scale import TargetScale as TargetScale
from softgauge.clean.scale import Warp as Warp
from softgauge.clean.scale import learn_target_scale as learn_target_scale
__all__ = ['TargetScale', 'Warp', 'learn_target_scale']
