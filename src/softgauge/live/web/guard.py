# MOVED
# ruff: noqa
# fmt: off
from softgauge.live.guard import Guard as Guard
from softgauge.live.guard import Token as Token
from softgauge.live.guard import read_tokens as read_tokens
__all__ = ['Guard', 'Token', 'read_tokens']
