import html
import re
import tomllib
from contextlib import suppress

import pytest
import tomlkit
from hypothesis import given
from hypothesis import strategies as st

from softgauge.core.errors import UserError
from softgauge.workbench.controls import CHOICES, RowsControl, enter, offered_message, read_number
from softgauge.workbench.pages import with_links

TYPED = st.lists(st.text(st.sampled_from("ab1 .,=\"'\\#[]\né-"), max_size=6), min_size=6, max_size=6)


@given(st.lists(st.tuples(st.sampled_from(CHOICES), TYPED), min_size=10, max_size=30))
def test_the_file_holds_what_was_typed_last_in_each_control(edits):
    text, expected = "", {}
    for control, typed in edits:
        with suppress(UserError):  # A row without a name of its own.
            enter(document := tomlkit.parse(text), CHOICES, {control.name: typed})
            text = tomlkit.dumps(document)
            enter(expected, CHOICES, {control.name: typed})
    assert tomllib.loads(text) == expected
    for control in CHOICES:
        shown = [control.text(expected)]
        if isinstance(control, RowsControl):
            shown = [cell for row in control.cells(expected) for cell in row]
        assert control.value(shown) == control.stored(expected)


@pytest.mark.parametrize(("text", "number"), [("2,7", 2.7), ("0,125", 0.125), ("−3", -3), ("1e-3", 0.001)])
def test_a_number_is_read_as_it_is_typed(text, number):
    assert read_number(text) == number


@pytest.mark.parametrize("text", ["1,300", "1.300,5", "nan", "2.7 t/m3", "9" * 400])
def test_no_number_is_guessed(text):
    with pytest.raises(UserError):
        read_number(text)


@pytest.mark.parametrize(
    ("sentences", "shown"),
    [
        (["Cannot write: it is full.", "Give another `out=`."], "Cannot write: it is full."),
        (["It is in use.", "Let it end.", "Or give another `out=`."], "It is in use. Let it end."),
        (
            ["`pump=` has no level.", "Add `pump.usual_density=`."],
            "<Pump> has no level. Add <Usual density>.",
        ),
        (['Set `opcua.security="sign"`.', "Or `opcua.plain_password=True`."], "Set <Security> = sign."),
        (["Which?", "Set `day_first=False`."], "Which? Set <Date order> = month first."),
        (["No tag 'solids_sg' or `a [pump]`, --mode."], "No tag 'solids_sg' or `a [pump]`, --mode."),
        (["`network=` leaves nothing to search."], "[network] leaves nothing to search."),
    ],
)
def test_a_message_names_controls_and_offers_nothing_that_the_pages_lack(sentences, shown):
    linked = re.sub("<a .*?>(.*?)</a>", r"<\1>", str(with_links(offered_message(UserError(*sentences)))))
    assert html.unescape(re.sub("</?code>", "", linked)) == shown
