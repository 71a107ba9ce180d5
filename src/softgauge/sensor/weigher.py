# MOVED
# ruff: noqa
# fmt: off
from softgauge.sensor.dry_tonnes import TonnageCalculator as Weigher
from softgauge.sensor.dry_tonnes import TonnageState as WeigherState
from softgauge.sensor.dry_tonnes import dry_rates as weigh
from softgauge.sensor.dry_tonnes import tonnage_calculator as weigher_for
__all__ = ['Weigher', 'WeigherState', 'weigh', 'weigher_for']
