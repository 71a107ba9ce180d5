# MOVED
# ruff: noqa
# fmt: off
from softgauge.fitting.families import Chosen as Chosen
from softgauge.fitting.families import Fits as Fits
from softgauge.fitting.training_set import folds_and_whole as folds_and_whole
from softgauge.fitting.families import joined_folds as joined_folds
__all__ = ['Chosen', 'Fits', 'folds_and_whole', 'joined_folds']
