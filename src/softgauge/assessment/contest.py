# MOVED
# ruff: noqa
# fmt: off
from softgauge.assessment.verdict import compare_sensors as compare_sensors
from softgauge.assessment.assessment import learned_until as learned_until
from softgauge.assessment.assessment import unseen_results as unseen_results
__all__ = ['compare_sensors', 'learned_until', 'unseen_results']
