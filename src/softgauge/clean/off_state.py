# MOVED
# ruff: noqa
# fmt: off
from softgauge.clean.flatline import NEAR_ZERO as NEAR_ZERO
from softgauge.clean.flatline import meter_off as meter_off
from softgauge.clean.flatline import off_limit as off_limit
from softgauge.clean.flatline import off_rows as off_rows
from softgauge.clean.flatline import typical_size as typical_size
__all__ = ['NEAR_ZERO', 'meter_off', 'off_limit', 'off_rows', 'typical_size']
