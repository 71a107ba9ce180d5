# MOVED
# ruff: noqa
# fmt: off
from softgauge.core.codes import MOST_STATES as MOST_STATES
from softgauge.core.codes import NO_STATE as NO_STATE
from softgauge.core.codes import SWITCH_WORDS as SWITCH_WORDS
from softgauge.core.codes import is_named_state as is_named_state
from softgauge.core.codes import state_number as state_number
from softgauge.core.codes import state_of as state_of
__all__ = ['MOST_STATES', 'NO_STATE', 'SWITCH_WORDS', 'is_named_state', 'state_number', 'state_of']
