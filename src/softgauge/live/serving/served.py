# MOVED
# ruff: noqa
# fmt: off
from softgauge.live.config import Setup as Setup
from softgauge.live.versions import in_service as in_service
__all__ = ['Setup', 'in_service']
