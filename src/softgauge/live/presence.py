# MOVED
# ruff: noqa
# fmt: off
from softgauge.history.reading import Presence as Presence
from softgauge.history.reading import running_process as running_process
__all__ = ['Presence', 'running_process']
