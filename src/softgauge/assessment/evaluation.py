# MOVED
# ruff: noqa
# fmt: off
from softgauge.assessment.assessment import evaluate_sensor as evaluate_sensor
__all__ = ['evaluate_sensor']
