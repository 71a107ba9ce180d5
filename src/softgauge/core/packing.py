# MOVED
# ruff: noqa
# fmt: off
from softgauge.core.storage import Arrays as Arrays
from softgauge.core.storage import Plain as Plain
from softgauge.core.storage import Value as Value
from softgauge.core.storage import keep_array as keep_array
from softgauge.core.storage import pack as pack
from softgauge.core.storage import stored_as as stored_as
from softgauge.core.storage import unpack as unpack
__all__ = ['Arrays', 'Plain', 'Value', 'keep_array', 'pack', 'stored_as', 'unpack']
