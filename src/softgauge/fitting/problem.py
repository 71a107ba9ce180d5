# MOVED
# ruff: noqa
# fmt: off
from softgauge.fitting import PLENTY as PLENTY
from softgauge.fitting.training_set import TrainingSet as Problem
__all__ = ['PLENTY', 'Problem']
