# MOVED
# ruff: noqa
# fmt: off
from softgauge.history.schema import Event as Event
from softgauge.history.reading import History as History
from softgauge.history.reading import StateFolder as StateFolder
from softgauge.history.scoring import results_of as results_of
from softgauge.history.reading import sensor_name as sensor_name
from softgauge.history.scoring import totals_of as totals_of
__all__ = ['Event', 'History', 'StateFolder', 'results_of', 'sensor_name', 'totals_of']
