# MOVED
# ruff: noqa
# fmt: off
from softgauge.core.storage import LOCK as LOCK
from softgauge.core.storage import file_contains as holding
from softgauge.core.storage import locked as locked
from softgauge.core.storage import refuse_to_replace as refuse_to_replace
from softgauge.core.storage import atomic_writer as replacing
from softgauge.core.storage import write_atomically as write_atomically
__all__ = ['LOCK', 'holding', 'locked', 'refuse_to_replace', 'replacing', 'write_atomically']
