# MOVED
# ruff: noqa
# fmt: off
from softgauge.core.samples import LabResults as LabResults
from softgauge.core.samples import NO_RESULTS as NO_RESULTS
__all__ = ['LabResults', 'NO_RESULTS']
