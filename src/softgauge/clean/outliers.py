# MOVED
# ruff: noqa
# fmt: off
from softgauge.clean.transients import LONGEST_SPIKE as LONGEST_SPIKE
from softgauge.clean.transients import MovingMedian as MovingMedian
from softgauge.clean.transients import OutlierRule as OutlierRule
from softgauge.clean.transients import learn_spike_filter as learn_spike_filter
__all__ = ['LONGEST_SPIKE', 'MovingMedian', 'OutlierRule', 'learn_spike_filter']
