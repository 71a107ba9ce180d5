"""How the terminal spells the settings that messages mark."""

import pytest

from softgauge.core.errors import UserError
from softgauge.core.settings import validated, with_flags
from softgauge.fitting.settings import Settings
from softgauge.historian import options  # noqa: F401  It declares the flags for dates.


@pytest.mark.parametrize(
    ("marked", "spelled"),
    [
        ("`lab_delay=` `recipe=equation` `day_first=False`", "--lab-delay --recipe equation --month-first"),
        ("`pump=` `opcua.tags=` `tonnage=`", "[pump] [opcua.tags] [sensors.NAME.tonnage]"),
        ('`pump.head=` `opcua.security="sign"`', '[pump] head [opcua] security = "sign"'),
        ("`opcua.plain_password=True` `.timezone=`", "[opcua] plain_password = true timezone"),
    ],
)
def test_a_setting_without_a_flag_is_spelled_as_its_file_has_it(marked, spelled):
    assert with_flags(marked) == spelled


@pytest.mark.parametrize(
    ("values", "settings"),
    [
        ({"pump": {"current": "amps"}}, ("pump.speed", "pump.flow")),
        ({"dead_times": {"FIT-101": "soon"}}, ("dead_times",)),
    ],
)
def test_a_mistake_in_a_table_marks_its_setting(values, settings):
    with pytest.raises(UserError) as raised:
        validated(Settings, {"target": "density"} | values)
    assert raised.value.settings == settings
