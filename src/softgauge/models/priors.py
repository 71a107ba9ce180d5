# MOVED
# ruff: noqa
# fmt: off
from softgauge.models.evidence import FIT_STEPS as FIT_STEPS
from softgauge.models.evidence import FEWEST_RESULTS as SOME_RESULTS
from softgauge.models.evidence import bias_and_gains as bias_and_gains
from softgauge.models.evidence import prior_kernel as prior_kernel
from softgauge.models.evidence import target_variances as target_variances
from softgauge.models.evidence import time_constants as time_constants
__all__ = ['FIT_STEPS', 'SOME_RESULTS', 'bias_and_gains', 'prior_kernel', 'target_variances', 'time_constants']
