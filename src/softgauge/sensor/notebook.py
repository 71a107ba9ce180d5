"""The summary that a notebook shows for a sensor."""

from importlib.resources import files
from typing import TYPE_CHECKING

from jinja2 import StrictUndefined, Template

from softgauge.signals import format_duration

if TYPE_CHECKING:
    from softgauge.sensor.sensor import Sensor

_SHOWN_INPUTS = 10


def summary_html(sensor: "Sensor") -> str:
    markup = files("softgauge.sensor").joinpath("notebook.html").read_text(encoding="utf-8")
    shares = sorted(zip(sensor.inputs, sensor.influence.importance, strict=True), key=lambda pair: -pair[1])
    return Template(markup, autoescape=True, undefined=StrictUndefined).render(
        sensor=sensor,
        period=format_duration(sensor.period),
        members=[member for member in sensor.blend.members if member.weight],
        shares=shares[:_SHOWN_INPUTS],
        others=len(shares[_SHOWN_INPUTS:]),
    )
