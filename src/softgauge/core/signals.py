# MOVED
# ruff: noqa
# fmt: off
from softgauge.core.samples import BAD as BAD
from softgauge.core.samples import Block as Block
from softgauge.core.arrays import Bools as Bools
from softgauge.core.arrays import Floats as Floats
from softgauge.core.arrays import Floats16 as Floats16
from softgauge.core.arrays import Floats32 as Floats32
from softgauge.core.arrays import Ints as Ints
from softgauge.core.samples import Quality as Quality
from softgauge.core.samples import Samples as Samples
from softgauge.core.arrays import Texts as Words
from softgauge.core.samples import find_tag as find_tag
from softgauge.core.samples import fold_tag as fold_tag
from softgauge.core.samples import match_tag as match_tag
from softgauge.core.samples import require_times as require_times
from softgauge.core.samples import same_unit as same_unit
from softgauge.core.samples import sample_interval as sample_interval
__all__ = ['BAD', 'Block', 'Bools', 'Floats', 'Floats16', 'Floats32', 'Ints', 'Quality', 'Samples', 'Words', 'find_tag', 'fold_tag', 'match_tag', 'require_times', 'same_unit', 'sample_interval']
